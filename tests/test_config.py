import os
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from lazarus.config import load
from lazarus.data import paths
from lazarus.data.errors import UsageError
from lazarus.data.settings import McpServer, Settings
from scripts import reference

SAMPLE = (Path(__file__).parent / "samples/config-v1.toml").read_text()
EXPECTED = Settings(
    provider="anthropic",
    model="claude-opus-5",
    thinking_effort="high",
    loop_token_limit=120_000,
    max_cost=2.5,
    max_time=5400,
    approve=True,
    sandbox="read-only",
    hide=("/srv/keys",),
    mcp={
        "git": McpServer(command="uvx", args=("mcp-server-git",), env={"LANG": "C"}),
        "tracker": McpServer(url="https://mcp.example.com/mcp", headers={"X-Team": "core"}, timeout=120),
    },
)


@pytest.fixture
def file(home):
    paths.config_dir().mkdir(parents=True)
    return paths.config_dir() / "config.toml"


def test_nothing_given_means_the_defaults():
    assert load({"model": None}) == Settings()


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_the_version_1_sample_reads_the_same_however_it_is_saved(file, encoding, newline):
    file.write_text("# Réglages\n" + SAMPLE, encoding=encoding, newline=newline)
    assert load({}) == EXPECTED


def test_no_break_spaces_count_as_spaces_except_in_a_value(file):
    file.write_text('\xa0check\xa0=\xa0"a\xa0b"\nmax_steps =\xa03\xa0', encoding="utf-8")
    assert load({}) == Settings(check="a\xa0b", max_steps=3)


def test_a_value_is_never_read_by_guessing_the_encoding(file):
    file.write_text('hide = ["~/ключи"]', encoding="cp1251")
    with pytest.raises(UsageError, match="Save it as UTF-8"):
        load({})


def test_each_layer_wins_over_the_weaker_ones(file, monkeypatch):
    keys = ["max_steps", "loop_token_limit", "tool_output_limit_kib", "idle_timeout"]
    file.write_text("".join(f"{key} = 1\n" for key in keys))
    for key in keys[1:]:
        monkeypatch.setenv(f"LAZARUS_{key.upper()}", "2")
    monkeypatch.setenv("LAZARUS_MAX_STEPS", "")
    settings = load({keys[0]: None, keys[3]: "4"}, dict.fromkeys(keys[2:], 3))
    assert [getattr(settings, key) for key in keys] == [1, 2, 3, 4]


def test_settings_can_be_stored_and_given_back():
    assert load({}, msgspec.to_builtins(EXPECTED)) == EXPECTED
    assert load(msgspec.structs.asdict(EXPECTED)) == EXPECTED


def test_a_model_does_not_follow_to_another_provider():
    stored = {"provider": "kimi", "model": "kimi-k3"}
    assert load({"provider": "google"}, stored).model is None
    assert load({"provider": "kimi"}, stored).model == "kimi-k3"
    assert load({"provider": "google", "model": "other"}, stored).model == "other"


def test_a_model_given_without_a_provider_goes_with_any(monkeypatch):
    monkeypatch.setenv("LAZARUS_MODEL", "qwen")
    assert load({"provider": "openai-legacy"}).model == "qwen"


def test_paths_and_servers_add_up(file, home, project):
    file.write_text(SAMPLE)
    settings = load(
        {"hide": ["~/a", Path("b"), "/srv/keys/"], "mcp": {"git": McpServer(command="other")}}, {"hide": "/c"}
    )
    assert settings.hide == ("/srv/keys", "/c", f"{home}/a", f"{project}/b")
    assert settings.mcp == EXPECTED.mcp | {"git": McpServer(command="other")}


def test_case_dashes_and_spaces_are_forgiven(file, monkeypatch):
    file.write_text(
        'Provider = " OpenAI_Legacy "\n"Thinking Effort" = "HIGH"\nMAX-STEPS = "7"\nmodel = "Qwen "'
    )
    monkeypatch.setenv("LAZARUS_VERBOSE", " Yes")
    expected = Settings(
        provider="openai-legacy", thinking_effort="high", max_steps=7, model="Qwen", verbose=True
    )
    assert load({}) == expected


@pytest.mark.parametrize(
    ("given", "seconds"),
    [(90, 90), ("0.5", 0.5), ("90s", 90), ("10M", 600), ("1h 30m", 5400), ("1.5h", 5400), ("2d 1h", 176400)],
)
def test_durations(given, seconds):
    assert load({"max_time": given}).max_time == seconds


@pytest.mark.parametrize("key", ["max_time", "max_cost", "max_steps"])
def test_a_budget_is_a_finite_number_above_zero(key):
    for value in ("nan", float("inf"), "1e999", 0, "-1", "", True, "1,5", "1h30", "10ms", [1]):
        with pytest.raises(UsageError, match=f"^--{key.replace('_', '-')} must be"):
            load({key: value})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_step = 1", "Unknown setting 'max_step' in .* Did you mean max_steps"),
        ("zzz = 1", "The settings are provider, model"),
        ('api_key = "secret"', "environment variables"),
        ('provider = "antropic"', "provider in .* Did you mean anthropic"),
        ('provider = "codex"', "lazarus auth login.*chatgpt"),
        ("max_steps = 1.5", "max_steps in .* a whole number"),
        ('approve = "maybe"', "approve in .* true or false"),
        ("model = 4", "model in .* must be text"),
        ('hide = [""]', "Each entry of hide"),
        ('model = "a"\nModel = "b"', "set twice"),
        ("version = 3\nfuture = 1", "format version 3.*Upgrade"),
        ("\nverbose = True", "not valid TOML.*line 2"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("#" * 2**20 + "\n", "larger than 1 MiB"),
        ("[mcp.a]", r"\[mcp.a\].*exactly one of command and url"),
        ('[mcp.a]\ncommand = "a"\nurl = "http://b"', "exactly one"),
        ('[mcp.a]\ncomand = "a"', "Did you mean command"),
        ('[mcp.a]\ncommand = "a"\nmodel = "b"', "above the first"),
        ('[mcp.a]\nurl = "localhost"', "must start with http"),
        ('[mcp.a]\nurl = "http://b"\nheaders = "secret"', "headers in .* a table"),
        ('[mcp]\ncommand = "a"', "must be a table"),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_in_the_file_is_named(file, text, message):
    file.write_text(text)
    with pytest.raises(UsageError, match=message) as caught:
        load({})
    assert str(file) in str(caught.value)
    assert "secret" not in str(caught.value).replace(str(file), "")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("LAZARUS_SANDBOX", "LAZARUS_SANDBOX must be one of off, workspace, read-only"),
        ("LAZARUS_MODLE", "Did you mean LAZARUS_MODEL"),
        ("LAZARUS_HIDE", "set hide in config.toml"),
    ],
)
def test_a_mistake_in_the_environment_is_named(monkeypatch, name, message):
    for own in ("LAZARUS_CI_JOB", "LAZARUS_PROJECT", "LAZARUS_TARGETS"):
        monkeypatch.setenv(own, "somebody else's")
    monkeypatch.setenv(name, "x")
    with pytest.raises(UsageError, match=message):
        load({})


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: os.symlink("missing", path)])
def test_something_else_in_place_of_the_file_is_refused(file, make):
    make(file)
    with pytest.raises(UsageError, match="Cannot use"):
        load({})


def test_without_a_file_no_parser_is_imported():
    script = "import sys, lazarus.config as c; c.load({}); print({'tomllib', 'difflib'} & set(sys.modules))"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LAZARUS_")}
    assert subprocess.check_output([sys.executable, "-c", script], text=True, env=environment) == "set()\n"


@pytest.mark.parametrize("name", ["STORE", "SCORES", "UNIT", "MODE", "PROJECT", "TARGETS"])
def test_a_variable_of_the_users_own_is_ignored(monkeypatch, name):
    monkeypatch.setenv(f"LAZARUS_{name}", "x86")
    assert load({}) == Settings()


@pytest.mark.parametrize(("name", "value"), [("MAX_STEP", "9"), ("SANDBX", "workspace"), ("PATIENC", "2")])
def test_a_misspelt_variable_is_refused(monkeypatch, name, value):
    monkeypatch.setenv(f"LAZARUS_{name}", value)
    with pytest.raises(UsageError, match=f"Unknown variable LAZARUS_{name}. Did you mean"):
        load({})


def test_a_goal_is_read_from_its_variables(monkeypatch):
    monkeypatch.setenv("LAZARUS_SCORE", "make bench")
    monkeypatch.setenv("LAZARUS_TARGET", "-1.5")
    assert load({}) == Settings(score="make bench", target=-1.5)


def test_the_manuals_tables_are_current():
    assert list(reference.stale_pages()) == [], "Run .venv/bin/python scripts/reference.py"
