import json
import stat

import pytest

from lazarus import UsageError, commands, rpc
from lazarus.frontends.opening import open_agent
from lazarus.journal import presence
from lazarus.server import client, protocol
from tests.support.driving import play, results
from tests.support.sandboxing import needs_sandbox


@pytest.fixture
def host(model, project):
    with open_agent(prices=False) as agent:
        yield agent


def test_only_the_owner_can_open_the_socket(host):
    path = presence.socket_path(host.status.directory)
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path, path.parent)] == [0o600, 0o700]


def test_a_bad_request_is_refused_with_the_cause_and_does_no_harm(host, model, monkeypatch):
    monkeypatch.setattr(rpc, "LONGEST_MESSAGE", 100_000)
    for request, cause in [
        (b"\xff{", "malformed"),
        (b'{"id": 1, "method": "stop", "arguments": ' + b"[" * 50_000, "malformed"),
        (b'{"id": 1, "method": "close", "arguments": {}}', "no request 'close'"),
        (b'{"id": 1, "method": "accept", "arguments": {}}', "malformed"),
        (
            b'{"id": 1, "method": "accept", "arguments": {"command": {"type": "task", "text": 1}}}',
            "malformed",
        ),
        (b'{"id": 1, "method": "follow", "arguments": {"other": 1}}', "malformed"),
        (b"x" * 100_001, "at most"),
    ]:
        with protocol.connect(host.status.directory, 60) as connection, connection.makefile("rb") as reader:
            assert json.loads(reader.readline())["state"] == "idle"
            connection.sendall(request + b"\n")
            assert cause in json.loads(reader.readline())["error"]["message"]
    assert results(play(host, model, "6 * 7")) == ["42"]


def test_a_client_refuses_a_host_of_another_version(host, monkeypatch):
    monkeypatch.setattr(protocol, "VERSION", 3)
    with pytest.raises(UsageError, match="speaks control protocol 2"):
        client.send(host.status.directory, commands.Steer("Hello?"))


def test_a_script_takes_no_work_that_it_would_end_without_doing(host):
    host.lifetime = "script"
    with pytest.raises(UsageError, match="only follow-ups"):
        client.send(host.status.directory, commands.Steer("Too late."))


@needs_sandbox
def test_the_sandbox_cannot_reach_the_socket_even_if_it_may_write_to_the_home(model, project, home):
    allowed = {"allow_network": True, "allow_write": [str(home)]}
    with open_agent(prices=False, sandbox="workspace", **allowed) as agent:
        path = presence.socket_path(agent.status.directory)
        connect = f"socket.socket(socket.AF_UNIX).connect({path.name!r})"
        cells = f"import os, socket; os.listdir({str(home)!r})", f"os.chdir({str(path.parent)!r}); {connect}"
        listed, refused = results(play(agent, model, *cells))
        assert ".local" in listed and "FileNotFoundError" in refused
        assert client.has_host(agent.status.directory)
