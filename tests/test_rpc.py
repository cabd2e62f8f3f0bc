import json
import math
import random
import socket
import threading
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

import pytest
from msgspec import Struct

from lazarus import rpc
from lazarus.data.errors import DownloadNeededError, LazarusError, NoCredentialsError, UsageError


class Parcel(Struct, frozen=True):
    data: bytes
    sizes: dict[int, float]
    place: Path


class Shelf(Protocol):
    def put(self, *names: str, on_top: bool = False, **labels: object) -> set[str]: ...


class Shop(Protocol):
    @property
    def shelf(self) -> Shelf: ...

    @property
    def name(self) -> str: ...

    def echo(self, parcel: Parcel, tags: Collection[str] = ()) -> Parcel: ...

    def count(self, number: int) -> int: ...

    def wait(self) -> None: ...

    def fail(self, how: str) -> int: ...


class RealShop:
    name = "corner"

    def __init__(self):
        self.shelf = self
        self.counted = []
        self.waiting, self.may_return = threading.Event(), threading.Event()

    def put(self, *names, on_top=False, **labels):
        return {*names, str(on_top), *labels}

    def echo(self, parcel, tags=()):
        return parcel

    def count(self, number):
        self.counted.append(number)
        return number

    def wait(self):
        self.waiting.set()
        self.may_return.wait()

    def fail(self, how):
        if how == "usage":
            raise UsageError("Not like that.", "auth")
        if how == "credentials":
            raise NoCredentialsError("No key. Log in.", "No key.")
        if how == "download":
            raise DownloadNeededError("No model. Allow the download.", "No model.")
        return {"type": "seven", "size": "x" * rpc.LONGEST_MESSAGE}[how]

    def undeclared(self):
        self.counted.append("undeclared")


@pytest.fixture
def real():
    shop = RealShop()
    yield shop
    shop.may_return.set()


@pytest.fixture
def link(real):
    server = rpc.Server(Shop, real)

    def serve(connection):
        with connection:
            server.serve(connection)

    def link():
        ours, theirs = socket.socketpair()
        threading.Thread(target=serve, args=(theirs,), daemon=True).start()
        return ours

    return link


@pytest.fixture
def client(link):
    with rpc.Client(link()) as client:
        yield client


def test_values_arrive_with_their_declared_types(client):
    parcel = Parcel(b"\x00\xff", {1: math.inf}, Path("/not utf-8 \udcff"))
    assert client.proxy(Shop).echo(parcel, {"a"}) == parcel


def test_a_property_is_read_on_the_other_side(client):
    assert client.proxy(Shop).name == "corner"


def test_a_property_that_is_a_protocol_has_its_own_methods(client):
    assert client.proxy(Shop).shelf.put("a", "b", on_top=True, red=1) == {"a", "b", "True", "red"}


def test_a_call_is_answered_while_another_waits(client, real):
    shop = client.proxy(Shop)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(shop.wait)
        real.waiting.wait()
        assert shop.count(1) == 1
        assert not waiting.done()
        real.may_return.set()


def test_an_expected_error_keeps_its_class_and_kind(client):
    with pytest.raises(UsageError, match="Not like that") as raised:
        client.proxy(Shop).fail("usage")
    assert raised.value.kind == "auth"


@pytest.mark.parametrize(
    ("how", "kind", "cause"),
    [("credentials", NoCredentialsError, "No key."), ("download", DownloadNeededError, "No model.")],
)
def test_an_error_that_a_terminal_can_offer_to_mend_keeps_its_cause(client, how, kind, cause):
    with pytest.raises(kind) as raised:
        client.proxy(Shop).fail(how)
    assert raised.value.cause == cause


@pytest.mark.parametrize(
    ("how", "message"), [("type", "reply to fail is malformed"), ("size", "MiB at most"), ("bug", "KeyError")]
)
def test_a_reply_that_cannot_be_given_fails_only_its_own_call(client, how, message, monkeypatch):
    monkeypatch.setattr(rpc, "LONGEST_MESSAGE", 1000)
    with pytest.raises(LazarusError, match=message):
        client.proxy(Shop).fail(how)
    assert client.proxy(Shop).count(1) == 1


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("undeclared", {}),
        ("__init__", {}),
        ("name.upper", {}),
        ("shelf.count", {"number": 1}),
        ("count", {}),
        ("count", {"number": "1"}),
        ("count", {"number": 1, "more": 2}),
    ],
)
def test_a_request_outside_the_protocol_is_refused(client, real, method, arguments):
    with pytest.raises(UsageError):
        client.call(method, arguments, object)
    assert real.counted == []


@pytest.mark.parametrize("line", [b"{]\n", b"[]\n", b"[" * 5000 + b"\n", b"x" * 10_000], ids=len)
def test_a_line_that_is_no_request_gets_an_error_and_ends_the_link(link, line, monkeypatch):
    monkeypatch.setattr(rpc, "LONGEST_MESSAGE", 10_000)
    with link() as connection, connection.makefile("rb") as reader:
        connection.sendall(line)
        (reply,) = reader
    assert "message between processes" in json.loads(reply)["error"]["message"]


def test_closing_fails_the_calls_that_wait(client, real):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.proxy(Shop).wait)
        real.waiting.wait()
        client.close()
        assert isinstance(waiting.exception(), rpc.DisconnectedError)


def test_calls_fail_with_the_reason_that_reconnecting_gave_up(link):
    def reconnect():
        raise LazarusError("It is gone.")

    connection = link()
    with rpc.Client(connection, reconnect) as client, pytest.raises(LazarusError, match="It is gone"):
        connection.shutdown(socket.SHUT_RDWR)
        client.proxy(Shop).count(1)


def test_a_request_that_an_old_link_delivers_late_is_not_run_again(link, client, real):
    for number in (1, 2):
        client.proxy(Shop).count(number)
    with link() as late, late.makefile("rb") as reader:
        for number in (1, 3):
            request = {"id": number, "method": "count", "arguments": {"number": number}}
            late.sendall(json.dumps(request).encode() + b"\n")
        reader.readline()
    assert real.counted == [1, 2, 3]


def test_every_call_takes_effect_once_however_often_the_link_is_cut(link, real):
    chance, links = random.Random(1), [link()]

    def reconnect():
        links.append(link())
        return links[-1]

    def count(number):
        if chance.random() < 0.2:
            rpc._hang_up(links[-1])
        return client.proxy(Shop).count(number)

    with rpc.Client(links[0], reconnect) as client, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count, range(500))) == list(range(500))
    assert sorted(real.counted) == list(range(500))
    assert len(links) > 10
