"""`lazarus doctor`, against models that work and models that do not."""

import sys

import pytest

from lazarus import cli, config
from lazarus.subcommands.doctor.checks import check_model
from tests.support import mcp_sdk_server
from tests.support.driving import lazarus
from tests.support.model_server import KEY, PROVIDERS, call, cell, fail, refusal, say, stall

CALL = say(call("python", code="open('ran', 'w')"), thinking="Hm.")
WORD = say("It printed marmalade.", cached_tokens=1000)
HANDOFF = say(call("start_new_loop", code="# marmalade"))


def findings(**chosen):
    return {each.check: each for each in check_model(config.load(chosen))}


def verdicts(**chosen):
    return {name: each.verdict for name, each in findings(**chosen).items()}


@pytest.mark.parametrize("name", PROVIDERS)
def test_a_good_model_passes_on_every_wire(model, monkeypatch, name):
    for variable, value in model.env(name).items():
        monkeypatch.setenv(variable, value)
    model.script(CALL, WORD, say("Purple."), HANDOFF, WORD)
    found = verdicts()
    assert {
        found[check] for check in ("tool call", "tool result", "reasoning", "image", "reset", "cache")
    } == {"ok"}
    assert model.requests[1].messages[1].thinking == "Hm." and model.requests[2].images
    assert len(model.requests[4].messages) == 1


@pytest.mark.slow
def test_the_command_checks_the_set_up_runs_no_code_of_the_model_and_shows_no_secret(
    model, project, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    good = {"command": sys.executable, "args": [mcp_sdk_server.__file__]}
    config.save({"mcp": {"good": good, "bad": {"command": "~/no-such-program"}}})
    model.script(CALL, WORD, refusal(f"No image input for the key {KEY}."), HANDOFF, WORD)
    done = lazarus("doctor")
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert done.returncode == 0, done.stdout + done.stderr
    for start in ("ok git", "ok interpreter", "ok mcp good offers", "warn mcp", "warn image", "ok reset"):
        assert any(line.startswith(start) for line in lines), start
    assert KEY not in done.stdout and "~/no-such-program" in done.stdout
    assert [path.name for path in project.iterdir()] == [".git"]


@pytest.mark.parametrize(
    ("step", "check", "words"),
    [
        (say("I would print it."), "tool call", "made no call"),
        (say('<tool_call>{"name": "python", "arguments": {}}'), "tool call", "as text"),
        (say(call("python", cod="1")), "tool call", "no code"),
        (stall("word " * 9000), "tool call", "was stopped"),
        (fail("auth"), "tool call", "No key was sent"),
        (cell("1"), "tool result", "did not repeat"),
    ],
)
def test_a_model_that_cannot_work_fails_and_is_asked_no_more(model, step, check, words):
    model.default = step
    *_, last = findings().values()
    assert (last.verdict, last.check) == ("FAIL", check) and words in last.detail
    assert len(model.requests) <= 3


def test_what_the_model_lacks_is_a_warning(model, monkeypatch):
    for variable, value in model.env("anthropic").items():
        monkeypatch.setenv(variable, value)
    model.script(
        CALL, refusal("Invalid signature in thinking block"), say("marmalade"), say("Red."), say("No.")
    )
    found = verdicts()
    assert {found[check] for check in ("reasoning", "image", "reset", "cache")} == {"warn"}
    assert "adapted" in found


def test_a_model_that_gives_no_reasoning_is_not_said_to_have_it_accepted(model, monkeypatch):
    for variable, value in model.env("openai").items():
        monkeypatch.setenv(variable, value)
    model.script(cell("1"))
    model.default = WORD
    assert verdicts()["reasoning"] == "skip"


def test_the_checks_stop_spending_at_ten_cents(model):
    model.script(say(call("python", code="1"), input_tokens=200_000), WORD)
    found = verdicts(providers={"openai-legacy": {"prices": {"input": 1, "output": 1}}})
    assert (found["image"], found["reset"], len(model.requests)) == ("skip", "skip", 2)


def test_a_mistake_in_the_settings_or_a_missing_key_is_a_failure(project, capsys):
    assert cli.main(["doctor", "--thinking-effort", "most"]) == 1
    assert "FAIL  config" in capsys.readouterr().out
    assert cli.main(["doctor", "--python", "/no/python"]) == 1
    said = capsys.readouterr().out
    assert "FAIL  interpreter" in said and "FAIL  provider" in said
