import json
import secrets
import subprocess
import sys
from pathlib import Path

import pytest

from lazarus.data import masking
from lazarus.data.errors import NoCredentialsError, UsageError
from lazarus.data.settings import Settings
from lazarus.providers import chatgpt, connect
from lazarus.providers.chatgpt import credentials
from lazarus.subcommands import auth

SAMPLE = Path(__file__).parents[2] / "samples/chatgpt-v1.json"


def put(data):
    credentials.path().parent.mkdir(parents=True)
    credentials.path().write_bytes(data)


def test_version_1_opens_and_is_written_back_unchanged(monkeypatch):
    monkeypatch.setenv("LAZARUS_CHATGPT_ISSUER", "https://issuer.example.invalid")
    monkeypatch.setenv("LAZARUS_CHATGPT_BASE_URL", "https://api.example.invalid/v1")
    put(SAMPLE.read_bytes())
    assert (chatgpt.signed_in("default"), chatgpt.signed_in("work")) == (True, False)
    with credentials.locked() as stored:
        assert stored.accounts["default"].tokens.refresh_token == "sample-refresh-token"
        credentials.write(stored)
    assert json.loads(credentials.path().read_bytes()) == json.loads(SAMPLE.read_bytes())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{"version": 2, "accounts": []}', "format version 2.*Upgrade"),
        (b"", "damaged"),
        (b"[]", "damaged"),
        (b'{"version": 1, "host_id": "\xff"}', "damaged"),
        (b'{"version": 1, "accounts": {"default": 3}}', "damaged"),
    ],
)
def test_newer_or_damaged_file_is_refused_and_never_overwritten(data, message):
    put(data)
    assert not chatgpt.signed_in("default")
    for action in ("login", "status", "models", "logout"):
        with pytest.raises(UsageError, match=message):
            auth.run(action, "default")
    assert credentials.path().read_bytes() == data


def test_stored_tokens_are_masked_even_in_a_damaged_file():
    chatgpt.mask_stored_tokens()
    access, refresh = secrets.token_hex(), secrets.token_hex()
    put(f'{{"access_token": "{access}", "refresh_token":"{refresh}'.encode())
    chatgpt.mask_stored_tokens()
    assert masking.mask(f"{access} {refresh}") == "[masked] [masked]"


def test_connecting_without_a_login_points_to_one():
    with pytest.raises(NoCredentialsError, match="`lazarus auth login --account work`"):
        connect(Settings(provider="chatgpt", account="work"))


def test_xdg_config_home_is_honoured_and_a_linked_file_stays_linked(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "lazarus").mkdir()
    (tmp_path / "lazarus/chatgpt.json").symlink_to(tmp_path / "vault.json")
    auth.run("login", "default")
    assert "default" in json.loads((tmp_path / "vault.json").read_bytes())["accounts"]


@pytest.mark.parametrize("variable", ["LAZARUS_CHATGPT_ISSUER", "LAZARUS_CHATGPT_BASE_URL"])
def test_override_must_be_https_or_loopback(variable, monkeypatch):
    for url in (
        "http://example.invalid",
        "http://127.0.0.1.example.invalid",
        "http://127.0.0.1@example.invalid",
        "ftp://127.0.0.1",
        "https://",
        "https://[",
        "https://example.invalid:port",
    ):
        monkeypatch.setenv(variable, url)
        with pytest.raises(UsageError, match=variable):
            credentials.service()


def test_tokens_of_one_api_are_not_offered_to_another(signed_in, monkeypatch):
    monkeypatch.setenv("LAZARUS_CHATGPT_BASE_URL", "https://other.example.invalid/v1")
    assert not chatgpt.signed_in("default")
    with pytest.raises(UsageError, match="go nowhere else"):
        connect(
            Settings(
                provider="chatgpt",
            )
        )


def test_connecting_loads_nothing_heavy_and_sends_nothing(issuer, expired):
    program = """
import sys
from lazarus.providers import chatgpt, connect
from lazarus.data.settings import Settings
chatgpt.mask_stored_tokens()
assert chatgpt.signed_in("default")
connect(Settings(provider="chatgpt", ))
assert not {"httpx2", "joserfc", "cryptography", "genai_prices"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert not issuer.requests
