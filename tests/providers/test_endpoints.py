"""Named endpoints, stored keys, and the list of models."""

import io
import re
import shutil
import sys
import tomllib
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from lazarus import cli, config
from lazarus.data import paths
from lazarus.data.errors import NoCredentialsError, ProviderError, UsageError
from lazarus.data.messages import Usage
from lazarus.data.settings import Endpoint, Prices
from lazarus.frontends.terminal import login
from lazarus.providers import connect, keys, list_models
from tests.support.driving import play, results
from tests.support.model_server import KEY, fail, refusal, say
from tests.support.wire import Raw, event
from tests.support.wire_client import Chat

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture(autouse=True)
def no_provider_is_named(model, monkeypatch):
    monkeypatch.delenv("LAZARUS_PROVIDER")
    monkeypatch.delenv("LAZARUS_MODEL")
    model.default = say("Hello.")


@pytest.fixture
def endpoint(model):
    """Saves a table whose base URL is `path` on the scripted server, and opens a chat with it."""
    with ExitStack() as stack:

        def endpoint(name="mine", path="/v1", **table):
            table = {"api": "chat", "base_url": model.url + path, "model": "m"} | table
            config.save({"providers": {name: {key: value for key, value in table.items() if value}}})
            return Chat(stack.enter_context(closing(connect(config.load({"provider": name})))))

        yield endpoint


@pytest.fixture
def command(monkeypatch, capsys):
    def command(*words, typed=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(typed.encode())))
        monkeypatch.setattr("os.isatty", lambda _: False)
        return cli.main(words), "".join(capsys.readouterr())

    return command


@pytest.mark.parametrize(
    ("api", "path", "asked", "header"),
    [
        ("chat", "/v1/chat/completions", "/v1/chat/completions", "authorization"),
        ("responses", "/openai/v1", "/openai/v1/responses", "authorization"),
        ("anthropic", "/anthropic", "/anthropic/v1/messages", "x-api-key"),
        ("anthropic", "/v1", "/v1/messages", "authorization"),
        ("gemini", "/v1beta", "/v1beta/models/m:streamGenerateContent?alt=sse", "x-goog-api-key"),
    ],
)
def test_an_endpoint_speaks_its_api_with_its_own_key(model, endpoint, monkeypatch, api, path, asked, header):
    monkeypatch.setenv("MY_KEY", KEY)
    assert endpoint(api=api, path=path, key_env="MY_KEY").ask().text == "Hello."
    assert model.requests[0].path == asked and model.requests[0].headers[header].endswith(KEY)


def test_every_field_of_a_table_takes_effect(model, endpoint, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    monkeypatch.setenv("TEAM", "blue")
    chat = endpoint(
        key_env="MY_KEY",
        auth_header="api-key",
        headers={"X-Team": "${TEAM}"},
        extra_body={"top_k": 20, "stream_options": {"more": True}},
        context_window=64_000,
        max_output_tokens=4000,
        prices={"input": 2, "output": 10, "cache_read": 0.5},
    )
    chat.ask()
    headers, body = model.requests[0].headers, model.requests[0].body
    assert (headers["api-key"], headers["x-team"], "authorization" in headers) == (KEY, "blue", False)
    assert (body["top_k"], body["max_tokens"]) == (20, 4000)
    assert body["stream_options"] == {"include_usage": True, "more": True}
    assert chat.provider.context_window() == 64_000
    assert chat.provider.cost(Usage(*[1_000_000] * 4)) == 2 + 0.5 + 2 + 10


@pytest.mark.parametrize(
    ("name", "path", "header"),
    [
        ("azure", "/openai/v1/responses", "authorization"),
        ("foundry", "/anthropic/v1/messages", "x-api-key"),
        ("bedrock", "/anthropic/v1/messages", "authorization"),
        ("vertex-claude", "/anthropic/models/claude-opus-5:streamRawPredict", "authorization"),
        ("vertex-gemini", "/google/models/gemini-3.8-flash:streamGenerateContent?alt=sse", "authorization"),
    ],
)
def test_each_cloud_recipe_in_the_docs_makes_a_valid_request(
    model, endpoint, monkeypatch, name, path, header
):
    page = (SAMPLES.parents[1] / "docs/reference/providers.md").read_text()
    table = tomllib.loads("".join(re.findall(r"(?s)```toml(.*?)```", page)))["providers"][name]
    table["base_url"] = re.sub("https://[^/]+", model.url, table["base_url"])
    if "key_command" in table:
        table["key_command"] = f"echo {KEY}"
    else:
        monkeypatch.setenv(table["key_env"], KEY)
    assert endpoint(name, **table).ask().text == "Hello."
    [seen] = model.requests
    assert seen.path.endswith(path) and [key for key in seen.headers if KEY in seen.headers[key]] == [header]


def test_a_key_command_runs_once_and_again_when_its_key_is_refused(model, endpoint, tmp_path):
    chat = endpoint(key_command=f"echo >> {tmp_path}/runs; echo token-number-$(grep -c '' {tmp_path}/runs)")
    model.script(say("One."), say("Two."), fail("auth"))
    assert [chat.ask().text for _ in range(3)] == ["One.", "Two.", "Hello."]
    assert [seen.headers["authorization"][-1] for seen in model.requests] == ["1", "1", "1", "2"]
    with pytest.raises(UsageError, match=r"status 3.*Please sign in"):
        endpoint(key_command="echo Please sign in >&2; exit 3").ask()


def test_an_endpoints_key_is_withheld_from_cells_and_masked(model, endpoint, start, monkeypatch, project):
    monkeypatch.setenv("MY_KEY", "my-own-key-0123456789")
    (project / "leak").write_text("my-own-key-0123456789")
    endpoint(key_env="MY_KEY")
    code = "import os; print(os.environ.get('MY_KEY'), open('leak').read())"
    assert "None [masked]" in results(play(start(), model, code))[0]


def test_the_keys_of_an_endpoint_that_is_not_in_use_are_masked_too(model, endpoint, start, monkeypatch):
    monkeypatch.setenv("GATEWAY", "in-a-variable-0123")
    headers = {"Authorization": "Bearer ${GATEWAY}", "X-Token": "in-a-header-0123"}
    url = f"{model.url}/v1?version=in-plain-sight&key=in-a-query-0123"
    config.save({"providers": {"other": {"api": "chat", "base_url": url, "headers": headers}}})
    endpoint()
    code = """import os
print(os.environ.get("GATEWAY"), *(f"in-a-{place}-0123" for place in ("variable", "header", "query")))
print("in-plain-sight")"""
    shown = results(play(start(provider="mine"), model, code))[0]
    assert "None [masked] [masked] [masked]\nin-plain-sight" in shown


def test_a_key_in_place_of_its_variables_name_is_refused_and_not_shown(endpoint):
    with pytest.raises(UsageError, match="must be the name of a variable") as refused:
        endpoint(key_env="gsk_Abcdef1234567890ABCDEFGHIJ")
    assert "gsk_" not in str(refused.value)


def test_login_stores_no_key_that_a_command_would_override(endpoint):
    endpoint(key_command="echo token")
    with pytest.raises(UsageError, match="gets its key from key_command"):
        login.set_up(None, "mine", {})


def test_a_command_after_its_options_gets_advice(command, capsys):
    with pytest.raises(SystemExit):
        command("--provider", "mine", "doctor")
    assert "put the command before its options" in capsys.readouterr().err


def test_a_named_endpoint_never_borrows_another_providers_key(model, endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    model.script(fail("auth"))
    with pytest.raises(ProviderError, match=r"No key was sent.*auth login --provider mine"):
        endpoint().ask()
    assert "authorization" not in model.requests[0].headers


def test_anthropics_variables_add_headers(model, open_chat):
    variables = {"ANTHROPIC_WORKSPACE_ID": "wrkspc_1", "ANTHROPIC_CUSTOM_HEADERS": "A: one\nB: two: three"}
    open_chat("anthropic", env=variables).ask()
    headers = model.requests[0].headers
    assert [headers[name] for name in ("anthropic-workspace-id", "a", "b")] == [
        "wrkspc_1",
        "one",
        "two: three",
    ]


def test_a_key_of_kimi_code_chooses_its_own_host_and_model(monkeypatch):
    monkeypatch.setenv("KIMI_API_KEY", "sk-kimi-0123456789")
    provider = connect(config.load({}))  # Nothing is sent.
    assert (provider.url.host, provider.url.path, provider.model) == ("api.kimi.com", "/coding/v1", "k3")


def test_openrouter_is_asked_for_what_the_balance_affords_and_its_bill_is_the_cost(
    model, endpoint, monkeypatch
):
    monkeypatch.setenv("OPENROUTER_API_KEY", KEY)
    usage = {
        "prompt_tokens": 9,
        "cost": 0.25,
        "is_byok": True,
        "cost_details": {"upstream_inference_cost": 1},
    }
    choice = {"delta": {"content": "Hi."}, "finish_reason": "stop"}
    model.script(refusal("You requested up to 65536 tokens, but can only afford 30104.", 402))
    model.script(Raw([event({"choices": [choice], "usage": usage})]))
    assert endpoint("openrouter", api=None).ask().billed == 1.25
    assert 20_000 < model.requests[1].body["max_tokens"] < 30_104
    assert model.requests[1].headers["x-session-id"] == "conversation-1"


def test_a_model_of_another_provider_is_pointed_out(monkeypatch):
    monkeypatch.setenv("KIMI_API_KEY", KEY)
    with pytest.raises(UsageError, match="claude-opus-5 is a model of anthropic, not of kimi"):
        connect(config.load({"model": "claude-opus-5"}))
    assert config.load({"provider": "Gemini"}).provider == "google"


@pytest.mark.parametrize(
    ("path", "page"),
    [
        ("/v1/models", {"data": [{"id": "other", "max_model_len": 1}, {"id": "m", "max_model_len": 8192}]}),
        ("/props", {"default_generation_settings": {"n_ctx": 8192}}),
        ("/api/ps", {"models": [{"name": "m:latest", "context_length": 8192}]}),
        (
            "/api/v0/models",
            {"data": [{"id": "m", "max_context_length": 99999, "loaded_context_length": 8192}]},
        ),
    ],
    ids=["vLLM", "llama.cpp", "Ollama", "LM Studio"],
)
def test_a_local_server_is_asked_for_its_window(model, endpoint, path, page):
    model.pages[path] = page
    provider = endpoint().provider
    assert [provider.context_window() for _ in range(3)] == [8192] * 3


@pytest.mark.parametrize("typed", [f"{KEY}\n", f'\ufeffexport KIMI_API_KEY="{KEY}"\r\n'])
def test_a_stored_key_serves_later_runs_until_logout_and_the_environment_wins(
    model, command, monkeypatch, typed
):
    def key_sent():
        with closing(connect(config.load({}))) as provider:
            Chat(provider).ask()
        return model.requests[-1].headers["authorization"].removeprefix("Bearer ")

    monkeypatch.setenv("KIMI_BASE_URL", f"{model.url}/v1")
    assert command("auth", "status", "--provider", "kimi")[0] == 1
    status, said = command("auth", "login", "--provider", "kimi", typed=typed)
    assert (status, KEY in said, keys.FILE.path().stat().st_mode & 0o777) == (0, False, 0o600)
    assert key_sent() == KEY
    status, said = command("auth", "status")
    assert status == 0 and "kimi: a key is stored." in said

    monkeypatch.setenv("KIMI_API_KEY", "from-the-environment")
    assert key_sent() == "from-the-environment"
    monkeypatch.delenv("KIMI_API_KEY")
    assert command("auth", "logout", "--provider", "kimi") == (0, "kimi: the stored key is removed.\n")
    with pytest.raises(NoCredentialsError):
        key_sent()


@pytest.mark.parametrize("typed", ["", "two words", "caf\u00e9"])
def test_what_cannot_be_a_key_is_not_stored(command, typed):
    assert command("auth", "login", "--provider", "kimi", typed=typed)[0] == 2
    assert not keys.stored()


def test_the_frozen_samples_of_keys_and_endpoints_still_open():
    paths.config_dir().mkdir(parents=True)
    shutil.copy(SAMPLES / "keys-v1.json", keys.FILE.path())
    shutil.copy(SAMPLES / "config-v2.toml", paths.config_dir() / "config.toml")
    settings = config.load({})
    assert settings.providers["work"] == Endpoint(
        api="responses",
        base_url="http://127.0.0.1:8000/v1",
        model="large",
        auth_header="api-key",
        headers={"X-Team": "blue"},
        extra_body={"service_tier": "flex"},
        context_window=200_000,
        max_output_tokens=32_000,
        prices=Prices(2, 10, 0.2, 2.5),
    )
    assert connect(settings).key.value == "sample-key-of-work"


@pytest.mark.parametrize(
    ("name", "pages"),
    [
        (
            "anthropic",
            {
                "/v1/models": {
                    "data": [{"id": "a", "max_input_tokens": 9}],
                    "has_more": True,
                    "last_id": "a",
                },
                "/v1/models?after_id=a": {"data": [{"id": "b"}], "has_more": False},
            },
        ),
        (
            "google",
            {
                "/v1beta/models": {
                    "models": [{"name": "models/a", "inputTokenLimit": 9}],
                    "nextPageToken": "t",
                },
                "/v1beta/models?pageToken=t": {
                    "models": [{"name": "b"}, {"name": "c", "supportedGenerationMethods": ["embedContent"]}],
                    "nextPageToken": "t",
                },
            },
        ),
    ],
)
def test_models_are_listed_across_pages(model, monkeypatch, name, pages):
    for variable, value in model.env(name).items():
        monkeypatch.setenv(variable, value)
    model.pages = pages
    assert [(each.id, each.window) for each in list_models(config.load({}))] == [("a", 9), ("b", None)]


def test_the_models_command_shows_windows_and_prices_where_they_are_known(model, command, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    priced = {
        "id": "own",
        "context_length": 8192,
        "pricing": {"prompt": "0.000001", "completion": "0.000004"},
    }
    model.pages["/v1/models"] = {"data": [{"id": "gpt-4o"}, priced, {"id": "odd\x1b[2J"}]}
    status, said = command("models")
    assert status == 0 and "\x1b" not in said
    rows = [line.split() for line in said.splitlines()[1:]]
    assert rows[:2] == [["gpt-4o", "128,000", "2.5", "10"], ["own", "8,192", "1", "4"]]
    assert rows[2][1:] == ["-", "-", "-"]
    del model.pages["/v1/models"]
    status, said = command("models")
    assert status == 1 and f"{model.url}/v1/models" in said
