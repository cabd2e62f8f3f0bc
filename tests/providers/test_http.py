"""Connections, waits, proxies and certificates, and servers that misbehave."""

import contextlib
import datetime
import ipaddress
import itertools
import json
import select
import socket
import ssl
import threading
import time
import urllib.request
from email.utils import formatdate

import psutil
import pytest

from lazarus.data.errors import InterruptError, ProviderError, UsageError
from lazarus.data.messages import Image
from lazarus.providers import http_provider, retry, urls
from lazarus.providers.urls import Url, proxy_for
from lazarus.providers.wires import draft
from tests.support.driving import eventually
from tests.support.model_server import KEY, ModelServer, fail, say, stall
from tests.support.wire import Raw, event


@pytest.fixture
def chat(open_chat):
    return open_chat("kimi")


@pytest.fixture
def listener():
    """A socket that accepts connections only when the test does."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        yield listener


def at(port, scheme="http", host="127.0.0.1"):
    return {"KIMI_BASE_URL": f"{scheme}://{host}:{port}/v1"}


def in_background(work):
    threading.Thread(target=work, daemon=True).start()


def test_a_connection_is_kept_alive_and_quietly_replaced_when_the_server_drops_it(model, chat):
    model.default = say("Hello.")
    for _ in range(20):
        chat.ask()
    assert len({seen.connection for seen in model.requests}) < 10
    model.hang_up()
    assert chat.ask().text == "Hello."
    assert not chat.retries


def test_failures_and_interrupts_leave_no_thread_or_descriptor(model, chat):
    before = threading.active_count(), psutil.Process().num_fds()
    for _ in range(5):
        model.script(fail("server"), Raw([b"data: {"], hang_up=True), say("Hello."), stall("So far"))
        chat.ask()
        with pytest.raises(InterruptError):
            chat.ask(cancelled=lambda: chat.shown()[0] == "So far")
    chat.provider.close()
    eventually(lambda: threading.active_count() <= before[0] and psutil.Process().num_fds() <= before[1])


def test_a_silent_stream_is_dropped_and_retried(model, open_chat):
    model.script(stall("So far"))
    model.default = say("Hello.")
    chat = open_chat("kimi", idle_timeout=0.5)
    assert chat.ask().text == "Hello."
    assert "silent for 0.5 s" in chat.retries[0].reason
    assert model.requests[0].left.wait(60)


def test_an_interrupt_ends_a_name_lookup_that_hangs(chat, monkeypatch):
    looking, over = threading.Event(), threading.Event()

    def hang(*_):
        looking.set()
        over.wait()
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", hang)
    with pytest.raises(InterruptError):
        chat.ask(cancelled=looking.is_set)
    over.set()


@pytest.mark.parametrize("scheme", ["http", "https"], ids=["headers", "handshake"])
def test_an_interrupt_hangs_up_on_a_server_that_has_not_answered(open_chat, listener, scheme):
    chat = open_chat("kimi", env=at(listener.getsockname()[1], scheme))
    with pytest.raises(InterruptError):
        chat.ask(cancelled=lambda: bool(select.select([listener], [], [], 0)[0]))
    with listener.accept()[0] as connection:
        connection.settimeout(60)
        while connection.recv(65536):
            pass
        assert connection.recv(1) == b""


@pytest.mark.parametrize(
    ("headers", "body", "low", "high"),
    [
        ({"Retry-After": "100"}, {}, 100, 100),
        ({"Retry-After": "100", "retry-after-ms": "90500"}, {}, 90.5, 90.5),
        ({"Retry-After": "a date"}, {}, 1, 110),
        ({}, {"error": {"details": [{"retryDelay": "47s"}]}}, 47, 47),
        ({"Retry-After": "nan"}, {}, 15, 20),
        ({}, {"error": {"details": [{"retryDelay": "0s"}]}}, 15, 20),
    ],
)
def test_the_advised_wait_is_kept_to_and_can_be_interrupted(
    model, chat, monkeypatch, headers, body, low, high
):
    monkeypatch.setattr(retry, "FIRST_DELAY", 20)
    if headers.get("Retry-After") == "a date":
        headers = {"Retry-After": formatdate(time.time() + 110, usegmt=True)}
    model.script(Raw([json.dumps(body).encode()], 429, headers))
    with pytest.raises(InterruptError):
        chat.ask(cancelled=lambda: bool(chat.retries))
    assert low <= chat.retries[0].delay <= high


@pytest.mark.parametrize("advice", [None, "1"])
def test_an_outage_is_waited_out_for_ten_minutes_however_short_the_advised_wait(
    model, chat, monkeypatch, advice
):
    monkeypatch.setattr(retry, "FIRST_DELAY", 0.5)
    monkeypatch.setattr(retry, "pause", lambda *_: None)
    model.default = fail("rate_limit", retry_after=advice)
    with pytest.raises(ProviderError):
        chat.ask()
    assert 600 < sum(each.delay for each in chat.retries) < 900


@pytest.mark.parametrize("ending", [b"", event({"error": {"message": "Overloaded"}})], ids=["cut", "error"])
def test_a_long_reply_that_keeps_breaking_off_is_paid_for_four_times_at_most(model, chat, ending):
    model.default = Raw([event({"choices": [{"delta": {"content": "x" * 5000}}]}), ending])
    with pytest.raises(ProviderError, match="tried 4 times"):
        chat.ask()


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (fail("rate_limit", retry_after="3600"), "asks for a wait of 3600 s"),
        (Raw([b"{}"], 500, {"x-should-retry": "false"}), "HTTP 500"),
        (fail("not_found"), "no such model. Check the model's name"),
        (Raw([], 307, {"Location": "/elsewhere"}), "HTTP 307.*redirects to /elsewhere"),
        (Raw([], 302, {"Location": "https://me:pw@a.test/v2?key=k"}), r"redirects to https://a.test/v2\. "),
        (Raw([b"<html>Blocked</html>"], 403), "a web page.*base URL"),
        (Raw([b"\x1f\x8b"], headers={"Content-Encoding": "gzip"}), "compressed"),
        (Raw([b"<!doctype html><title>Sign in</title>"]), "a web page"),
        (Raw(itertools.repeat(b"x" * 9999), 404), "HTTP 404: xxx"),
    ],
)
def test_what_no_retry_could_mend_fails_at_once(model, chat, step, message):
    model.script(step)
    with pytest.raises(ProviderError, match=message):
        chat.ask()
    assert len(model.requests) == 1


PORTALS = [
    Raw([b"<!doctype html><title>Sign in</title>"]),
    Raw([], 302, {"Location": "/login"}),
    Raw([b"<html>Blocked</html>"], 403),
]


@pytest.mark.parametrize("portal", PORTALS, ids=["page", "redirect", "forbidden"])
@pytest.mark.parametrize("is_resumed", [False, True])
def test_a_captive_portal_is_an_outage_once_the_server_has_answered(
    model, chat, open_chat, portal, is_resumed
):
    model.script(say("Hello."), portal, portal, say("Back."))
    chat.ask()
    assert (open_chat("kimi", chat.history) if is_resumed else chat).ask().text == "Back."


def test_a_portals_own_answer_does_not_count_as_the_servers(model, chat):
    model.default = PORTALS[0]
    for _ in range(2):
        with pytest.raises(ProviderError) as raised:
            chat.ask()
    assert not raised.value.transient


def test_error_text_is_short_plain_and_without_the_key(model, chat):
    model.script(Raw([b"<html><h1>Bad\n Gateway</h1></html>"], 502))
    model.script(Raw([f"\x1b[2J{'x' * 385} {KEY} {'y' * 9999}".encode() + b"\xff"], 401))
    with pytest.raises(ProviderError) as raised:
        chat.ask()
    assert chat.retries[0].reason == "HTTP 502: Bad Gateway"
    assert str(raised.value).startswith(f"kimi: HTTP 401: {'x' * 385} [masked] yyyyy. Check KIMI_API_KEY.")


@pytest.mark.parametrize(
    ("chunk", "message"),
    [
        (event({"choices": [{"delta": {"content": "x" * 999}}]}), "the reply grew past"),
        (
            event({"choices": [{"delta": {"tool_calls": [{"function": {"name": "x"}}] * 9}}]}),
            "the reply grew past",
        ),
        (b": ping\n\n" * 999, "without ending its reply"),
    ],
    ids=["text", "calls", "comments"],
)
def test_an_endless_stream_is_given_up(model, chat, monkeypatch, chunk, message):
    monkeypatch.setattr(draft, "REPLY_LIMIT", 50_000)
    monkeypatch.setattr(http_provider, "STREAM_LIMIT", 200_000)
    model.script(Raw(itertools.repeat(chunk)))
    with pytest.raises(ProviderError, match=message):
        chat.ask()
    assert model.requests[0].left.wait(60)


def test_a_stream_of_nothing_but_keep_alives_is_retried(model, chat, monkeypatch):
    monkeypatch.setattr(http_provider, "_KEEP_ALIVE_TIMEOUTS", 0)
    model.script(Raw(itertools.repeat(b": ping\n\n")), say("Hello."))
    assert chat.ask().text == "Hello."
    assert "without replying" in chat.retries[0].reason


def test_an_address_where_nobody_listens_fails_soon(open_chat):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        chat = open_chat("kimi", env=at(reserved.getsockname()[1]))
        with pytest.raises(ProviderError, match=r"127\.0\.0\.1:\d+ failed.*tried 3 times.*base URL"):
            chat.ask()


def test_a_refusal_that_comes_before_the_body_is_sent_is_still_read(open_chat, listener):
    def refuse():
        with listener.accept()[0] as connection:
            connection.recv(100)
            connection.sendall(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
            connection.shutdown(socket.SHUT_WR)

    in_background(refuse)
    with pytest.raises(ProviderError, match="HTTP 413") as raised:
        open_chat("kimi", env=at(listener.getsockname()[1])).ask(images=(Image(bytes(12_000_000)),))
    assert raised.value.kind == "rejected"


def test_a_base_urls_query_and_trailing_slash_are_respected(model, open_chat):
    model.script(say("Hello."))
    open_chat("kimi", env={"KIMI_BASE_URL": f"{model.url}/v1/?api-version=1"}).ask()
    assert model.requests[0].path == "/v1/chat/completions?api-version=1"


@pytest.fixture
def secure(tmp_path, monkeypatch):
    """A scripted model behind TLS, whose own certificate is `tmp_path/ca.pem`."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name.from_rfc4514_string("CN=model.test")
    names = [x509.DNSName("model.test"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(x509.SubjectAlternativeName(names), False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    (tmp_path / "ca.pem").write_bytes(certificate.public_bytes(pem))
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (tmp_path / "key.pem").write_bytes(private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    with ModelServer(context) as server:
        server.default = say("Hello.")
        yield server


def test_a_private_ca_is_refused_until_it_is_named(open_chat, secure, tmp_path):
    with pytest.raises(ProviderError, match=r"not trusted.*SSL_CERT_FILE"):
        open_chat("kimi", env=at(secure.port, "https")).ask()
    with pytest.raises(ProviderError, match="SSL_CERT_FILE or SSL_CERT_DIR cannot be used"):
        open_chat("kimi", env=at(secure.port, "https") | {"SSL_CERT_FILE": str(tmp_path / "none")}).ask()
    assert not secure.requests
    chat = open_chat("kimi", env=at(secure.port, "https") | {"SSL_CERT_FILE": str(tmp_path / "ca.pem")})
    assert chat.ask().text == "Hello."
    secure.hang_up()
    assert chat.ask().text == "Hello."
    assert not chat.retries


def test_a_certificate_that_turns_untrusted_is_an_outage_and_gets_no_request(
    open_chat, secure, tmp_path, monkeypatch
):
    chat = open_chat("kimi", env=at(secure.port, "https") | {"SSL_CERT_FILE": str(tmp_path / "ca.pem")})
    chat.ask()
    chat.provider.close()
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(ProviderError, match="not trusted") as raised:
        chat.ask()
    assert raised.value.transient
    assert len(secure.requests) == 1


def relay(near, port):
    with socket.create_connection(("127.0.0.1", port)) as far, contextlib.suppress(OSError):
        while data := (source := select.select([near, far], [], [])[0][0]).recv(65536):
            (far if source is near else near).sendall(data)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_https_is_tunnelled_through_a_proxy(open_chat, secure, listener, tmp_path, scheme):
    asked = []

    def tunnel():
        near = listener.accept()[0]
        if scheme == "https":
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")
            near = context.wrap_socket(near, server_side=True)
        with near:
            with near.makefile("rb") as head:
                asked.extend(iter(head.readline, b"\r\n"))
            near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            relay(near, secure.port)

    in_background(tunnel)
    proxy = {"HTTPS_PROXY": f"{scheme}://me:p%40ss@127.0.0.1:{listener.getsockname()[1]}"}
    trust = {"SSL_CERT_FILE": str(tmp_path / "ca.pem")}
    assert open_chat("kimi", env=at(443, "https", "model.test") | proxy | trust).ask().text == "Hello."
    assert asked[0].startswith(b"CONNECT model.test:443 ")
    assert b"Proxy-Authorization: Basic bWU6cEBzcw==\r\n" in asked
    assert KEY not in str(asked)
    assert secure.requests[0].headers["host"] == "model.test"
    assert "proxy-authorization" not in secure.requests[0].headers


@pytest.mark.parametrize("scheme", ["socks5", "socks5h"])
def test_a_socks_proxy_gets_the_login_and_the_unresolved_name(open_chat, secure, listener, tmp_path, scheme):
    asked = []

    def tunnel():
        with listener.accept()[0] as near:
            for answer in (b"\5\2", b"\1\0", b"\5\0\0\1" + bytes(6)):
                asked.append(near.recv(512))
                near.sendall(answer)
            relay(near, secure.port)

    in_background(tunnel)
    proxy = {"ALL_PROXY": f"{scheme}://me:p%40ss@127.0.0.1:{listener.getsockname()[1]}"}
    trust = {"SSL_CERT_FILE": str(tmp_path / "ca.pem")}
    assert open_chat("kimi", env=at(443, "https", "model.test") | proxy | trust).ask().text == "Hello."
    assert asked[1:] == [b"\1\2me\4p@ss", b"\5\1\0\3\x0amodel.test" + (443).to_bytes(2)]


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
def test_an_interrupt_hangs_up_on_a_proxy_that_has_not_answered(open_chat, listener, scheme):
    proxy = {"HTTPS_PROXY": f"{scheme}://127.0.0.1:{listener.getsockname()[1]}"}
    chat = open_chat("kimi", env=at(443, "https", "model.test") | proxy)
    with listener.dup() as same, contextlib.ExitStack() as stack:
        accepted = []
        in_background(lambda: accepted.append(stack.enter_context(same.accept()[0])))
        with pytest.raises(InterruptError):
            chat.ask(cancelled=lambda: bool(select.select(accepted, [], [], 0)[0]))
        read_to_the_end(accepted[0])


def test_an_interrupt_ends_an_upload_that_the_server_does_not_read(open_chat, listener):
    chat = open_chat("kimi", env=at(listener.getsockname()[1]))
    with contextlib.ExitStack() as stack:
        accepted = []
        in_background(lambda: accepted.append(stack.enter_context(listener.accept()[0])))
        with pytest.raises(InterruptError):
            chat.ask(
                images=(Image(bytes(24_000_000)),),
                cancelled=lambda: bool(select.select(accepted, [], [], 0)[0]),
            )
        assert 0 < read_to_the_end(accepted[0]) < 24_000_000


def read_to_the_end(connection):
    """Counts the bytes that come before the other side hangs up, and fails if it never does."""
    connection.settimeout(60)
    size = 0
    with contextlib.suppress(ConnectionResetError):
        while chunk := connection.recv(65536):
            size += len(chunk)
    return size


def test_a_proxy_that_refuses_the_tunnel_is_named_with_its_reason(open_chat, listener):
    def refuse():
        for _ in range(3):
            with listener.accept()[0] as near:
                near.recv(4096)
                near.sendall(b"HTTP/1.1 407 Login Needed\r\nContent-Length: 0\r\n\r\n")

    in_background(refuse)
    proxy = {"HTTPS_PROXY": f"http://127.0.0.1:{listener.getsockname()[1]}"}
    with pytest.raises(ProviderError, match=r"through the proxy 127.0.0.1:\d+ failed.*407 Login Needed"):
        open_chat("kimi", env=at(443, "https", "model.test") | proxy).ask()


def test_connections_have_tcp_keep_alive(model, chat, monkeypatch):
    opened, connect = [], socket.create_connection
    monkeypatch.setattr(
        socket, "create_connection", lambda *a, **k: opened.append(connect(*a, **k)) or opened[-1]
    )
    model.script(say("Hello."))
    chat.ask()
    assert opened[0].getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)


@pytest.mark.parametrize(
    ("status", "headers", "error", "kind", "transient", "wait"),
    [
        (503, {}, {"message": "Down."}, "unavailable", True, None),
        (429, {"Retry-After": "3600"}, {"message": "Slow down."}, "unavailable", True, 3600),
        (429, {"Retry-After": "7200"}, {"message": "Tokens per day (TPD) reached."}, "quota", True, 7200),
        (429, {"Retry-After": "20"}, {"code": "insufficient_quota"}, "quota", False, None),
        (401, {}, {"message": "Wrong key."}, "auth", False, None),
        (404, {}, {"message": "No such model."}, "unavailable", False, None),
    ],
)
def test_a_failure_says_whether_waiting_could_help_and_until_when(
    model, chat, status, headers, error, kind, transient, wait
):
    model.default = Raw([json.dumps({"error": error}).encode()], status, headers)
    started = time.time()
    with pytest.raises(ProviderError) as raised:
        chat.ask()
    assert (raised.value.kind, raised.value.transient) == (kind, transient)
    if wait is None:
        assert raised.value.retry_at is None
    else:
        assert started <= raised.value.retry_at - wait <= time.time()


def test_plain_http_goes_to_a_proxy_with_the_whole_url(model, open_chat):
    model.script(say("Hello."))
    open_chat("kimi", env=at(8000, host="model.test") | {"http_proxy": f"127.0.0.1:{model.port}"}).ask()
    assert model.requests[0].path == "http://model.test:8000/v1/chat/completions"


@pytest.mark.parametrize(
    ("url", "exempt", "proxied"),
    [
        ("https://api.model.test", "", True),
        ("http://localhost:8080", "", False),
        ("https://api.model.test", "other.test, .model.test", False),
        ("https://api.model.test", "api.model.test:443", False),
        ("https://api.model.test", "*", False),
        ("https://api.model.test", "el.test", True),
    ],
)
def test_no_proxy_and_loopback_are_exempt_from_the_proxy(monkeypatch, url, exempt, proxied):
    monkeypatch.setenv("ALL_PROXY", "http://proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", exempt)
    assert proxy_for(Url.parse(url)) == (Url("http", "proxy.test", 3128) if proxied else None)


@pytest.mark.parametrize(
    ("host", "proxy"), [("model.test", Url("http", "mac.test", 8080)), ("near.test", None)]
)
def test_on_a_mac_the_systems_proxy_and_its_exceptions_apply(monkeypatch, host, proxy):
    monkeypatch.setattr(urls.sys, "platform", "darwin")
    monkeypatch.setattr(urllib.request, "getproxies", lambda: {"https": "http://mac.test:8080"})
    monkeypatch.setattr(urllib.request, "proxy_bypass", lambda host: host == "near.test")
    assert proxy_for(Url.parse(f"https://{host}")) == proxy


def test_a_kind_of_proxy_that_cannot_be_used_is_refused_and_not_passed_by(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks4://proxy.test")
    with pytest.raises(UsageError, match="ALL_PROXY"):
        proxy_for(Url.parse("https://model.test"))
