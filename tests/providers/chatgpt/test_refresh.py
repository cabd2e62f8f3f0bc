import signal
import socket
import subprocess
import sys
import threading
import time

import pytest

from lazarus.data import masking
from lazarus.data.errors import InterruptError, LazarusError, NoCredentialsError, ProviderError
from lazarus.providers import chatgpt
from lazarus.providers.chatgpt import credentials, oauth, refresh
from lazarus.subcommands import auth
from tests.support.issuer import LOSE_REPLY, Issuer


def token(retries=None, cancelled=bool):
    return refresh.access("default", lambda retry: retries.append(retry), cancelled)[1]


def stored():
    return credentials.read().accounts["default"].tokens


def test_fresh_token_is_used_without_any_request(issuer, signed_in):
    issuer.requests.clear()
    assert token() == issuer.access_tokens[0]
    assert not issuer.requests


@pytest.mark.parametrize(
    ("earliest", "lead"), [(None, 180), (3240, 180), ("3500", 100), (9000, 10), ("soon", 180), ([], 180)]
)
def test_refresh_is_due_shortly_before_expiry_and_not_before_the_issuer_allows(earliest, lead, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 0)
    tokens = oauth.Grant("access", expires_in=3600, earliest_refresh_at=earliest).tokens()
    assert tokens.expires_at - tokens.refresh_at == lead


def test_expired_token_is_rotated_once_stored_and_masked(issuer, expired):
    assert token() == token() == issuer.access_tokens[1]
    assert issuer.rotations == 1
    assert list(issuer.refresh_tokens) == [stored().refresh_token]
    assert {masking.mask(secret) for secret in issuer.secrets[-3:]} == {"[masked]"}


def test_sparse_reply_keeps_the_old_scopes(issuer, expired):
    issuer.reply = {"scope": None, "id_token": None, "expires_in": "3600", "earliest_refresh_at": None}
    assert token() == issuer.access_tokens[1]
    assert chatgpt.signed_in("default")


def test_plan_scope_withdrawn_at_a_refresh_keeps_the_rotated_token(issuer, expired):
    issuer.scope = "openid offline_access"
    with pytest.raises(NoCredentialsError, match="without permission"):
        token()
    assert list(issuer.refresh_tokens) == [stored().refresh_token]


@pytest.mark.parametrize(
    "code",
    [
        "invalid_grant",
        "invalid_refresh_token",
        "token_expired",
        "refresh_token_expired",
        "refresh_token_invalidated",
        "refresh_token_reused",
    ],
)
@pytest.mark.parametrize("nested", [False, True])
def test_terminal_error_clears_the_tokens_and_keeps_the_registration(issuer, expired, code, nested):
    issuer.script["token"].append((401, {"error": {"code": code}}) if nested else (400, {"error": code}))
    with pytest.raises(NoCredentialsError, match=f"{code}.*lazarus auth login"):
        token()
    assert (stored(), len(issuer.requests["token"])) == (None, 1)
    assert credentials.read().accounts["default"].client_id == issuer.clients[0]


def test_refusal_to_serve_is_retried_twice_with_notices_that_hold_no_body(issuer, expired):
    body = {"error": "temporarily_unavailable", "error_description": f"BODY {stored().refresh_token}"}
    issuer.script["token"].extend([(503, body), (429, body)] * 2)
    before, retries = stored(), []
    with pytest.raises(ProviderError, match="credentials are kept") as caught:
        token(retries)
    assert (stored(), len(issuer.requests["token"])) == (before, 3)
    assert [retry.attempt for retry in retries] == [1, 2]
    assert "HTTP 503, temporarily_unavailable, request req_issuer" in retries[0].reason
    assert "BODY" not in f"{retries}{caught.value}"
    assert token(retries) == issuer.access_tokens[1]


def test_unreachable_issuer_is_retried_twice_and_clears_nothing(issuer, expired, monkeypatch):
    retries, before = [], stored()
    with socket.socket() as ours:  # Bound but not listening: connections are refused.
        ours.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{ours.getsockname()[1]}"
        monkeypatch.setenv("LAZARUS_CHATGPT_ISSUER", url)
        monkeypatch.setattr(oauth, "TIMEOUT", 0.2)
        with credentials.locked() as file:
            file.accounts["default"].service = credentials.service()
            credentials.write(file)
        with pytest.raises(ProviderError, match="credentials are kept"):
            token(retries)
    assert (stored(), len(retries)) == (before, 2)


@pytest.mark.parametrize(
    "step",
    [
        LOSE_REPLY,
        (502, b"<html>"),
        (500, {"error": "invalid_grant"}),
        (200, b'{"access_tok'),
        (401, {"error": "invalid_client"}),
        (400, {"error": "something_new"}),
    ],
)
def test_refresh_that_may_have_been_acted_on_is_not_retried_and_clears_nothing(issuer, expired, step):
    issuer.script["token"].append(step)
    before = stored()
    with pytest.raises(ProviderError, match="Could not renew"):
        token()
    assert (stored(), len(issuer.requests["token"])) == (before, 1)


def test_after_a_lost_reply_the_old_access_token_serves_until_it_ends(issuer, signed_in, make_due):
    make_due()
    issuer.script["token"].append(LOSE_REPLY)
    assert token() == token() == issuer.access_tokens[0]
    assert (issuer.rotations, len(issuer.requests["token"])) == (1, 2)  # The login's, and the lost one.


def test_outage_of_the_keys_loses_no_rotated_token_and_uses_no_unverified_one(issuer, expired):
    issuer.script["keys"].extend([(500, b"")] * 3)
    issuer.claims = {"exp": 1}
    with pytest.raises(ProviderError, match="credentials are kept"):
        token([])
    assert list(issuer.refresh_tokens) == [stored().refresh_token]
    assert token() == issuer.access_tokens[1]
    assert (issuer.rotations, stored().unverified_id_token) == (1, "")


@pytest.mark.parametrize(
    ("attribute", "value"),
    [("subject", "user-2"), ("signing_key", "other"), ("claims", {"aud": "x"}), ("claims", {"iss": "x"})],
)
def test_refresh_that_proves_another_identity_ends_the_sign_in(issuer, expired, attribute, value):
    setattr(issuer, attribute, value)
    with pytest.raises(NoCredentialsError, match="has ended"):
        token()
    assert stored() is None


def test_token_is_not_spent_if_its_successor_could_not_be_stored(issuer, expired):
    credentials.path().with_name("chatgpt.json.new").mkdir()
    with pytest.raises(LazarusError, match="Cannot write"):
        token()
    assert issuer.rotations == 0


def test_tokens_go_to_no_other_issuer(issuer, expired, monkeypatch):
    with Issuer(issuer.resource) as other:
        monkeypatch.setenv("LAZARUS_CHATGPT_ISSUER", other.url)
        with pytest.raises(LazarusError, match="go nowhere else"):
            token()
        with pytest.raises(LazarusError, match="go nowhere else"):
            auth.run("login", "default")
        auth.run("logout", "default")
    assert not other.requests
    assert not issuer.refresh_tokens


def join_refreshes():
    for thread in threading.enumerate():
        if thread.name == "chatgpt-refresh":
            thread.join()


def test_cancelling_returns_at_once_and_the_rotated_token_is_still_stored(issuer, expired):
    arrived, release = threading.Event(), threading.Event()
    issuer.before_token_reply = lambda: (arrived.set(), release.wait())
    with pytest.raises(InterruptError):
        token(cancelled=arrived.is_set)
    release.set()
    assert token() == issuer.access_tokens[1]
    assert issuer.rotations == 1


def test_cancelling_while_another_holds_the_lock_sends_nothing(issuer, expired):
    with credentials.locked():
        with pytest.raises(InterruptError):
            token(cancelled=lambda: True)
        join_refreshes()
    assert not issuer.requests


def test_lock_that_is_never_released_is_reported(expired, monkeypatch):
    monkeypatch.setattr("lazarus.providers.private_file.LOCK_PATIENCE", 0)
    with credentials.locked(), pytest.raises(LazarusError, match="Another Lazarus keeps"):
        token()


def test_ctrl_c_that_ends_the_program_loses_no_rotated_token(issuer, expired):
    program = """
import signal
from lazarus.providers.chatgpt import refresh
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    refresh.access("default", print, bool)
except KeyboardInterrupt:
    print("interrupted", flush=True)
"""
    arrived, release = threading.Event(), threading.Event()
    issuer.before_token_reply = lambda: (arrived.set(), release.wait())
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True) as process:
        assert arrived.wait(60)
        process.send_signal(signal.SIGINT)
        said = process.stdout.readline()
        release.set()
    assert said == "interrupted\n"
    assert list(issuer.refresh_tokens) == [stored().refresh_token]


def test_eight_processes_refreshing_at_once_cause_one_rotation(issuer, expired):
    # Forked after the imports, which cost more than all the rest. Each child says when it has found the
    # token expired and wants the lock, and the issuer holds its reply until all eight have.
    program = """
import os
from lazarus.providers.chatgpt import credentials, identity, refresh
locked = credentials.locked
credentials.locked = lambda cancelled: (os.write(1, b"waiting\\n"), locked(cancelled))[1]
for _ in range(8):
    if os.fork() == 0:
        os.write(1, refresh.access("default", print, bool)[1].encode() + b"\\n")
        os._exit(0)
"""
    release = threading.Event()
    issuer.before_token_reply = release.wait
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True) as process:
        waiting = [process.stdout.readline() for _ in range(8)]
        release.set()
        tokens = process.stdout.read().split()
    assert waiting == ["waiting\n"] * 8
    assert tokens == [issuer.access_tokens[1]] * 8
    assert len(issuer.requests["token"]) == issuer.rotations == 1
