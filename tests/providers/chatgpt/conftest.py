import webbrowser

import pytest
from msgspec.structs import replace

from lazarus.providers import retry
from lazarus.providers.chatgpt import credentials, redirect
from lazarus.subcommands import auth
from tests.providers.chatgpt.plan_server import PlanServer
from tests.support.issuer import Issuer, fetch


@pytest.fixture
def plan():
    with PlanServer() as server:
        yield server
    assert not server.refusals


@pytest.fixture(autouse=True)
def issuer(home, plan, monkeypatch, capsys):
    """The issuer of every test, with a browser in which the user approves at once."""
    with Issuer(f"{plan.url}/v1") as server:
        plan.tokens = server.access_tokens
        monkeypatch.setenv("LAZARUS_CHATGPT_ISSUER", server.url)
        monkeypatch.setenv("LAZARUS_CHATGPT_BASE_URL", server.resource)
        monkeypatch.setenv("BROWSER", "true")
        monkeypatch.setattr(webbrowser, "open", lambda url: fetch(server.approve(url)))
        monkeypatch.setattr(retry, "FIRST_DELAY", 0.001)
        monkeypatch.setattr(redirect, "_POLL", 0.002)
        yield server
    printed = "".join(capsys.readouterr())
    assert not [secret for secret in server.secrets if secret in printed]


@pytest.fixture
def signed_in(issuer):
    assert auth.run("login", "default") == 0


@pytest.fixture
def make_due():
    """Brings the time for a refresh forward, while the access token is still good."""

    def change():
        with credentials.locked() as stored:
            account = stored.accounts["default"]
            account.tokens = replace(account.tokens, refresh_at=0)
            credentials.write(stored)

    return change


@pytest.fixture
def expired(issuer):
    """Signed in, with an access token that has run out."""
    issuer.reply = {"expires_in": 0}
    assert auth.run("login", "default") == 0
    issuer.reply = {}
    issuer.requests.clear()
