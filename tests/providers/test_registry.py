"""Choosing a provider, and what is wrong with a set-up."""

import subprocess
import sys

import pytest

from lazarus.data.errors import NoCredentialsError, UsageError
from lazarus.data.settings import Settings
from lazarus.providers import connect
from tests.support.model_server import say


@pytest.fixture
def with_env(monkeypatch):
    def with_env(variables, **settings):
        for variable, value in variables.items():
            monkeypatch.setenv(variable, value)
        return connect(Settings(**settings))

    return with_env


@pytest.mark.parametrize(
    ("variables", "chosen"),
    [
        ({"OPENAI_API_KEY": "k", "MOONSHOT_API_KEY": "k"}, ("kimi", "kimi-k3")),
        ({"KIMI_API_KEY": " ", "OPENAI_API_KEY": "k", "GEMINI_API_KEY": "k"}, ("openai", "gpt-5.6-sol")),
        ({"ANTHROPIC_AUTH_TOKEN": "k\n", "GOOGLE_API_KEY": "k"}, ("anthropic", "claude-opus-5")),
        ({"GEMINI_API_KEY": "k"}, ("google", "gemini-3.7-flash")),
    ],
)
def test_the_first_provider_with_credentials_is_chosen(with_env, variables, chosen):
    provider = with_env(variables)
    assert (provider.name, provider.model) == chosen


def test_without_credentials_the_ways_to_a_model_are_listed():
    with pytest.raises(NoCredentialsError, match=r"(?s)KIMI_API_KEY.*auth login.*--provider local") as raised:
        connect(Settings())
    assert raised.value.cause == ""
    with pytest.raises(NoCredentialsError, match="needs a key: set ANTHROPIC_API_KEY") as raised:
        connect(Settings(provider="anthropic"))
    assert raised.value.cause == "The provider anthropic needs a key: set ANTHROPIC_API_KEY."


def test_a_compatible_server_needs_a_model_and_off_loopback_a_key(with_env):
    local = {"OPENAI_BASE_URL": "http://localhost:1/v1"}
    with pytest.raises(UsageError, match="--model") as raised:
        with_env(local, provider="openai-legacy")
    assert raised.value.kind == "no_model"
    assert with_env(local, provider="openai-legacy", model="m").model == "m"
    with pytest.raises(NoCredentialsError, match="OPENAI_API_KEY"):
        with_env({"OPENAI_BASE_URL": "http://127.0.0.1.test/v1"}, provider="openai-legacy", model="m")


@pytest.mark.parametrize("key", ["secret one", "secret\nX-Header: 1", "secret\u200b"])
def test_a_malformed_key_is_refused_without_being_shown(with_env, key):
    with pytest.raises(UsageError, match="KIMI_API_KEY") as raised:
        with_env({"KIMI_API_KEY": key})
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    "url",
    ["localhost:8080", "ftp://host.test", "http://", "http://h.test:port", "http://[", "http://h.test/a b"],
)
def test_a_malformed_url_is_refused_by_the_name_of_its_variable(with_env, url):
    with pytest.raises(UsageError, match="KIMI_BASE_URL is not a valid URL"):
        with_env({"KIMI_API_KEY": "k", "KIMI_BASE_URL": url})


def test_a_priced_request_loads_no_heavy_library(model, monkeypatch):
    for variable, value in model.env("kimi").items():
        monkeypatch.setenv(variable, value)
    model.script(say("Hello."))
    code = """
import sys
from lazarus.data.messages import Request, UserMessage
from lazarus.providers import connect
from lazarus.data.settings import Settings
provider = connect(Settings())
reply = provider.complete(Request("c", "", (), (UserMessage("Go."),)), lambda event: None, lambda: False)
print(provider.cost(reply.usage) > 0, {"httpx2", "genai_prices", "pydantic"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "True set()\n"
