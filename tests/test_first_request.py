"""What a new user does first, in the way that can crash on a Mac.

A process that forked without exec dies there when it looks up a name or reads the keychain. The other tests
use an IP address and no TLS, so they would not show that.
"""

import datetime
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.driving import lazarus
from tests.support.model_server import ModelServer, cell, say
from tests.support.screen import Terminal

PEM = serialization.Encoding.PEM


def certificate(name, key, issuer_key, extension):
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    issuer, subject = (x509.Name.from_rfc4514_string(f"CN={each}") for each in ("Test CA", name))
    builder = x509.CertificateBuilder(issuer, subject, key.public_key(), len(name), now - day, now + day)
    return builder.add_extension(extension, False).sign(issuer_key, hashes.SHA256()).public_bytes(PEM)


@pytest.fixture
def server(tmp_path, project, monkeypatch):
    """A scripted model at https://localhost, with a certificate from the authority in `tmp_path/ca.pem`."""
    authority, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    is_authority, names = x509.BasicConstraints(True, 0), [x509.DNSName("localhost")]
    (tmp_path / "ca.pem").write_bytes(certificate("Test CA", authority, authority, is_authority))
    own = certificate("localhost", key, authority, x509.SubjectAlternativeName(names))
    private = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (tmp_path / "server.pem").write_bytes(own + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem")
    with ModelServer(context) as server:
        monkeypatch.delenv("SSL_CERT_FILE", raising=False)
        monkeypatch.delenv("SSL_CERT_DIR", raising=False)
        monkeypatch.setenv("OPENAI_BASE_URL", f"https://localhost:{server.port}/v1")
        monkeypatch.setenv("LAZARUS_PROVIDER", "openai-legacy")
        monkeypatch.setenv("LAZARUS_MODEL", "scripted")
        yield server


def test_the_terminal_reaches_a_server_by_name_over_https_and_then_starts_programs(server, tmp_path):
    server.script(cell("sh('echo $((6 * 7)) > answer')"), say("All is well."))
    with Terminal("--check", "grep 42 answer", SSL_CERT_FILE=str(tmp_path / "ca.pem")) as terminal:
        terminal.until(lambda: terminal.idle)
        terminal.enter("Go.", "All is well.", "answer")
    assert len(server.requests) == 2


def test_a_detached_run_asks_the_system_about_a_certificate_and_survives_the_answer(server):
    """With no file of authorities named, a Mac uses the keychain, which does not know the test's own."""
    session = lazarus("--detach", "-p", "Go.").stdout.strip()
    assert "not trusted" in lazarus("wait", session).stderr
