import os
import socket
import sys
import time
import webbrowser
from urllib.parse import urlsplit

import pytest

from lazarus.data import masking
from lazarus.data.errors import LazarusError, NoCredentialsError, UsageError
from lazarus.data.settings import Settings
from lazarus.providers import chatgpt, connect
from lazarus.providers.chatgpt import credentials, sign_in
from lazarus.subcommands import auth
from tests.support.issuer import LOSE_REPLY, SCOPE, fetch


def account(label="default"):
    return credentials.read().accounts[label]


def failed_login(issuer, match):
    with pytest.raises(LazarusError, match=match) as caught:
        auth.run("login", "default")
    assert not [secret for secret in issuer.secrets if secret in str(caught.value)]


def test_first_login_registers_and_stores_tokens_for_the_owner_only(issuer, home, capsys):
    assert not chatgpt.signed_in("default")
    assert auth.run("login", "default") == 0
    assert chatgpt.signed_in("default")
    assert "Signed in as user-1@example.invalid" in capsys.readouterr().out
    assert (account().client_id, account().subject) == (issuer.clients[0], "user-1")
    assert account().tokens.access_token == issuer.access_tokens[0]
    assert {file.stat().st_mode & 0o777 for file in (home / ".config/lazarus").iterdir()} == {0o600}
    code, _, *tokens = issuer.secrets
    assert {masking.mask(secret) for secret in (code, *tokens)} == {"[masked]"}


def test_second_login_reuses_the_registration_with_fresh_randomness(issuer, signed_in):
    auth.run("login", "default")
    first, second = issuer.requests["authorize"]
    assert issuer.clients == [second["client_id"]]
    assert second["ext_agent_host_id"] == first["ext_agent_host_id"]
    assert second["login_hint"] == "user-1@example.invalid"
    assert "prompt" not in second
    assert all(first[name] != second[name] for name in ("state", "nonce", "code_challenge"))
    assert account().tokens.access_token == issuer.access_tokens[1]


def test_each_label_has_its_own_registration_and_tokens(issuer, signed_in, capsys):
    issuer.subject = "user-2"
    auth.run("login", "work")
    assert [account(label).client_id for label in ("default", "work")] == issuer.clients
    auth.run("logout", "default")
    assert (auth.run("status", "default"), auth.run("status", "work")) == (1, 0)
    assert "work: signed in as user-2@example.invalid" in capsys.readouterr().out


def test_stray_requests_are_turned_away_and_the_wait_goes_on(issuer, monkeypatch):
    statuses = []

    def browser(url):
        redirect = issuer.approve(url)
        forged = redirect.replace("state=", "state=%C3%A9").replace("code=", "code=x")
        with socket.create_connection(("127.0.0.1", urlsplit(redirect).port)):  # Opened, and left silent.
            statuses.append(fetch(forged)[0])
            statuses.append(fetch(redirect.partition("?")[0] + "?error=access_denied")[0])
            statuses.append(fetch(redirect.replace("/auth/callback", "/favicon.ico"))[0])
            statuses.append(fetch(redirect, "POST")[0])
            statuses.append(fetch(redirect, headers={"Host": "other.example.invalid"})[0])
            fetch(redirect)

    monkeypatch.setattr(webbrowser, "open", browser)
    assert auth.run("login", "default") == 0
    assert statuses == [400, 400, 404, 404, 404]
    assert len(issuer.requests["token"]) == 1


def test_login_with_only_a_wrong_state_times_out(issuer, monkeypatch):
    monkeypatch.setattr(sign_in, "PATIENCE", 0.05)

    def show(url):
        assert fetch(issuer.approve(url))[0] == 400

    issuer.callback = {"state": "wrong"}
    with pytest.raises(LazarusError, match="timed out"):
        sign_in.login("default", show, print, None)
    assert not issuer.requests["token"]
    assert not credentials.read().accounts


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        ({"error": "access_denied", "code": None}, "declined"),
        ({"error": "server_error"}, r"refused by ChatGPT \(server_error\)"),
        ({"error": "\x1b]0;title\x07"}, "no error code"),
        ({"client_id": None}, "no client id"),
    ],
)
def test_denial_or_no_registration_ends_the_attempt_before_any_exchange(issuer, callback, message):
    issuer.callback = callback
    failed_login(issuer, message)
    assert not issuer.requests["token"]


@pytest.mark.parametrize(
    ("claim", "value"),
    [
        ("nonce", "other"),
        ("nonce", None),
        ("aud", ["oaiapp_other"]),
        ("aud", None),
        ("azp", "oaiapp_other"),
        ("iss", "https://other.example.invalid"),
        ("sub", None),
        ("sub", ""),
        ("exp", 1),
        ("exp", None),
        ("iat", None),
        ("iat", 2**40),
    ],
)
def test_id_token_with_a_wrong_claim_signs_nobody_in(issuer, claim, value):
    issuer.claims = {claim: value}
    failed_login(issuer, f"`{claim}` is wrong or missing")
    assert account().tokens is None


@pytest.mark.parametrize(
    ("attribute", "value", "message"),
    [
        ("signing_key", "other", "signature"),
        ("header", {"alg": "none"}, "signature"),
        ("header", {"alg": "HS256"}, "signature"),
        ("header", {"kid": "k2"}, "not published"),
        ("reply", {"id_token": None}, "signature"),
        ("reply", {"id_token": "a.b.c"}, "signature"),
        ("reply", {"access_token": "two\nlines"}, "unreadable"),
    ],
)
def test_badly_signed_or_malformed_tokens_sign_nobody_in(issuer, attribute, value, message):
    setattr(issuer, attribute, value)
    failed_login(issuer, message)
    assert account().tokens is None


def test_a_clock_a_few_seconds_behind_is_tolerated(issuer):
    issuer.claims = {"iat": int(time.time()) + 20}
    assert auth.run("login", "default") == 0


@pytest.mark.parametrize("name", ["issuer", "token_endpoint", "jwks_uri", "revocation_endpoint"])
def test_discovery_that_points_elsewhere_is_refused(issuer, name):
    issuer.document = {name: f"{issuer.url}.example.invalid/x"}
    failed_login(issuer, "points to another server")
    assert not issuer.requests["authorize"]


@pytest.mark.parametrize(
    "step", [(400, {"error": "invalid_grant"}), LOSE_REPLY, (307, "/api/accounts/oauth/token")]
)
def test_failed_exchange_is_sent_once_and_registers_no_second_app(issuer, step):
    issuer.script["token"].append(step)
    failed_login(issuer, "Sign-in failed")
    assert len(issuer.requests["token"]) == 1
    assert auth.run("login", "default") == 0
    assert len(issuer.clients) == 1


def test_missing_plan_scope_keeps_the_login_and_the_next_one_asks_for_consent(issuer):
    issuer.scope = "openid profile email offline_access"
    failed_login(issuer, "without permission to use your ChatGPT plan")
    assert account().tokens is not None
    assert (chatgpt.signed_in("default"), auth.run("status", "default")) == (False, 1)
    with pytest.raises(NoCredentialsError, match="lazarus auth login"):
        connect(
            Settings(
                provider="chatgpt",
            )
        )
    issuer.scope = SCOPE
    auth.run("login", "default")
    assert issuer.requests["authorize"][1]["prompt"] == "consent"
    assert chatgpt.signed_in("default")


@pytest.mark.parametrize("signed_out", [False, True])
@pytest.mark.parametrize(
    ("attribute", "value"), [("subject", "user-2"), ("callback", {"client_id": "oaiapp_2"})]
)
def test_label_stays_bound_to_its_account_and_workspace(issuer, signed_in, attribute, value, signed_out):
    if signed_out:
        auth.run("logout", "default")
    before = credentials.path().read_bytes()
    setattr(issuer, attribute, value)
    failed_login(issuer, "bound to another ChatGPT account or workspace")
    assert credentials.path().read_bytes() == before


@pytest.mark.parametrize("ending", ["\nnext task", ""])
def test_pasted_redirect_signs_in_and_later_input_is_left_unread(issuer, ending):
    reader, writer = os.pipe()
    complaints = []

    def paste(url):
        redirect = issuer.approve(url)
        text = f"\nnonsense\n{redirect.replace('state=', 'state=x')}\n '{redirect}' {ending}"
        os.write(writer, text.encode())
        os.close(writer)

    with open(reader) as rest:
        assert sign_in.login("default", paste, complaints.append, reader).subject == "user-1"
        assert rest.read() == ending[1:]
    assert len(complaints) == 2


def test_without_a_browser_and_with_stdin_at_its_end_a_forwarded_port_still_works(issuer, monkeypatch):
    opened = []
    monkeypatch.setattr(webbrowser, "open", opened.append)
    monkeypatch.setattr(
        auth, "_say", lambda text: "\n\n" in text and fetch(issuer.approve(text.split("\n\n")[1]))
    )
    with open(os.devnull) as nothing:
        monkeypatch.setattr(sys, "stdin", nothing)
        assert auth.run("login", "default", no_browser=True) == 0
    assert not opened


def test_the_issuers_text_has_no_power_over_the_terminal(issuer, capsys):
    issuer.claims = {"email": "a\x1b[2J\nb@example.invalid"}
    auth.run("login", "default")
    auth.run("status", "default")
    assert capsys.readouterr().out.count("in as a b@example.invalid") == 2


def test_logout_revokes_and_keeps_the_registration_and_codex_is_left_alone(issuer, signed_in, home, capsys):
    codex = home / ".codex/auth.json"
    codex.parent.mkdir()
    codex.write_text("theirs")
    issuer.script["revoke"].extend([(500, b""), LOSE_REPLY])
    assert auth.run("logout", "default") == 0
    assert not issuer.refresh_tokens
    assert "not confirmed" not in capsys.readouterr().err
    assert not [secret for secret in issuer.secrets if secret in credentials.path().read_text()]
    assert (account().client_id, codex.read_text()) == (issuer.clients[0], "theirs")


def test_logout_clears_the_tokens_and_says_so_when_revocation_fails(issuer, signed_in, capsys):
    issuer.script["revoke"].extend([(503, b"")] * 4)
    assert auth.run("logout", "default") == 0
    assert "revocation was not confirmed" in capsys.readouterr().err
    assert (account().tokens, len(issuer.requests["revoke"])) == (None, 3)


def test_status_and_logout_with_no_login_write_nothing(home, capsys):
    assert (auth.run("status", "work"), auth.run("logout", "work")) == (1, 0)
    assert "`lazarus auth login --account work`" in capsys.readouterr().out
    assert not list(home.iterdir())


@pytest.mark.parametrize("label", ["", "-x", "a b", "a\n", "\x1b[2J", "x" * 65, "\udcff"])
def test_odd_label_is_refused(label):
    with pytest.raises(UsageError, match="no account label"):
        auth.run("login", label)
