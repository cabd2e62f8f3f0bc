"""The command as a script sees it."""

import json
import os
import signal
import subprocess
import sys

import pytest

from lazarus import __version__, cli
from tests.support.driving import LAZARUS, journal, lazarus
from tests.support.model_server import call, cell, fail, say, stall

pytestmark = pytest.mark.usefixtures("project")


def usage_lines(stdout):
    return [
        json.loads(line.partition(" ")[2])
        for line in stdout.splitlines()
        if line.startswith("LAZARUS_TOKEN_USAGE ")
    ]


def json_events(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_version_and_help_load_none_of_the_agent():
    for module, flag in [("lazarus", "--version"), ("lazarus.cli", "--help")]:
        done = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", module, flag], capture_output=True, text=True
        )
        assert done.returncode == 0 and "msgspec" not in done.stderr
        assert (__version__ if flag == "--version" else "--loop-token-limit") in done.stdout


def test_a_plain_run_loads_no_library_that_it_does_not_use(model):
    model.script(cell("1"), say("Done."))
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *LAZARUS[1:], "--prompt", "Go."], capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    heavy = {
        "rich",
        "prompt_toolkit",
        "PIL",
        "genai_prices",
        "joserfc",
        "mcp",
        "acp",
        "yaml",
        "IPython",
        "asyncio",
    }
    assert done.returncode == 0 and "msgspec" in loaded and not heavy & loaded


def test_windows_is_pointed_to_wsl(monkeypatch, capsys):
    monkeypatch.setattr(sys, "platform", "win32")
    assert cli.main([]) == 2 and "WSL" in capsys.readouterr().err


def test_stdout_has_replies_and_running_totals_and_nothing_else(model, tmp_path):
    handoff = say(
        "Handing off.", call("start_new_loop", code="print('NOT' + 'ES')"), input_tokens=100, cached_tokens=60
    )
    model.script(
        handoff, say("Done \x1b[2J.\nLAZARUS_TOKEN_USAGE {}", input_tokens=50), say("Again.", input_tokens=7)
    )
    reader, silent = os.pipe()
    done = lazarus("--prompt", "Go.", "--session-dir", tmp_path / "s", stdin=reader)
    os.close(reader), os.close(silent)
    first, second = usage_lines(done.stdout)
    assert done.returncode == 0 and "NOTES" in done.stderr and "--resume" in done.stderr
    assert [line for line in done.stdout.splitlines() if "_USAGE" not in line] == ["Handing off.", "Done ."]
    assert list(first) == [
        "input",
        "input_other",
        "input_cache_read",
        "input_cache_creation",
        "output",
        "total",
        "loops_started",
    ]
    assert (second["input"], second["input_other"], second["input_cache_read"]) == (150, 90, 60)
    assert second["total"] == 150 + second["output"] and (
        first["loops_started"],
        second["loops_started"],
    ) == (0, 1)
    [resumed] = usage_lines(lazarus("--resume", tmp_path / "s", "--prompt", "More.").stdout)
    assert (resumed["input"], resumed["loops_started"]) == (7, 0)


def test_stdin_is_one_task_with_a_dash_and_a_task_a_line_without_a_prompt(model):
    model.default = say("Done.")
    lazarus("--prompt", "-", input="\ufeffOne\r\ntask.")
    lazarus(input="First.\n\nSecond.\n/quit\nNever.\n")
    assert [seen.news for seen in model.requests] == ["One\ntask.", "First.", "Second."]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--prompt", " "], "empty"),
        ([], "No task came"),
        (["-p", "x", "--hide", ".env"], "without a sandbox"),
        (["--prompt", "x", "--provider", "codex"], "auth login"),
        (["--prompt", "x", "--max-steps", "0"], "--max-steps"),
        (["--prompt", "x", "--max-cost", "1"], "price of scripted is unknown"),
        (["--prompt", "x", "--approve"], "needs a terminal"),
        (["--prompt", "x", "--resume", "nowhere"], "nowhere"),
        (["--prompt", "x", "--continue"], "no session"),
        (["--prompt", "x", "--fork"], "--fork needs"),
    ],
)
def test_wrong_usage_is_one_message_and_status_2_and_leaves_no_session(model, home, arguments, message):
    done = lazarus(*arguments)
    assert (done.returncode, done.stdout) == (2, "") and len(done.stderr.splitlines()) == 1
    assert message in done.stderr
    assert not list(home.glob(".local/state/lazarus/sessions/*")) and not model.requests


def test_with_no_credentials_the_ways_to_get_a_model_are_named(home):
    done = lazarus("--prompt", "Go.", "--json")
    assert done.returncode == 2 and all(way in done.stderr for way in ("auth login", "API_KEY", "local"))
    assert [(event["type"], event["outcome"]) for event in json_events(done)] == [("result", "failed")]
    assert not list(home.glob(".local/state/lazarus/sessions/*"))


def test_json_is_versioned_events_that_end_with_the_result(model):
    model.script(cell("!echo hi | tee new", yield_after=60), say("Done.", thinking="Hm."))
    lines = json_events(lazarus("--json", "--prompt", "Go."))
    kinds = [line["type"] for line in lines if line["type"] != "progress"]
    assert list(dict.fromkeys(kinds)) == [
        "turn",
        "request",
        "call_delta",
        "reply",
        "call",
        "output",
        "call_result",
        "thinking",
        "text",
        "result",
    ]
    assert {line["version"] for line in lines} == {1}
    result = lines[-1]
    assert (result["outcome"], result["text"], result["totals"]["steps"], result["totals"]["cost"]) == (
        "done",
        "Done.",
        2,
        None,
    )
    assert result["files"] == [{"path": "new", "kind": "added", "added": 1, "removed": 0}]


def test_a_failure_is_status_1(model):
    model.script(fail("auth"))
    done = lazarus("--prompt", "Go.")
    assert done.returncode == 1 and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("budget", "requests"), [("--max-steps=2", 2), ("--max-cost=0.5", 2), ("--max-time=2s", None)]
)
@pytest.mark.slow
def test_a_budget_stops_with_status_3_and_the_session_resumes(model, monkeypatch, budget, requests):
    for name, value in model.env("kimi").items():
        monkeypatch.setenv(name, value)
    model.default = say("", call("python", code="1" if requests else "!sleep 100"), input_tokens=100_000)
    done = lazarus("--prompt", "Go.", budget)
    assert done.returncode == 3 and "budget" in done.stderr and requests in (None, len(model.requests))
    model.default = say("Done.")
    assert lazarus("--continue", "--prompt", "Go on.").returncode == 0 and "Go." in model.requests[-1].text


def test_a_failing_check_goes_back_to_the_model(model):
    model.script(
        say("Done, I claim."),
        cell("import os; os.chdir('/'); open(os.environ['PWD_WAS'] + '/fixed', 'w')"),
        say("Done."),
    )
    done = lazarus(
        "--prompt",
        "Go.",
        "--check",
        "echo missing it; test -e fixed",
        env=os.environ | {"PWD_WAS": os.getcwd()},
    )
    assert done.returncode == 0 and len(model.requests) == 3
    assert "missing it" in model.requests[1].news and "exit status 1" in model.requests[1].news


def test_a_check_that_keeps_failing_is_status_4_after_three_more_tries(model):
    model.default = say("Done, I claim.")
    assert lazarus("--prompt", "Go.", "--check", "false").returncode == 4 and len(model.requests) == 4


def test_ctrl_c_is_status_130(model, tmp_path):
    model.script(stall("Thinking"))
    host = subprocess.Popen(
        [*LAZARUS, "--json", "--prompt", "Go."], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    model.wait_for(1)
    host.send_signal(signal.SIGINT)
    stdout, stderr = host.communicate()
    assert host.returncode == 130 and b"Traceback" not in stderr
    assert json.loads(stdout.splitlines()[-1])["outcome"] == "interrupted"


def test_a_closed_pipe_ends_the_run_cleanly(model, tmp_path):
    model.default = cell("1")
    command = [*LAZARUS, "--prompt", "Go.", "--session-dir", tmp_path / "s"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as host:
        host.stdout.close()
        assert b"Traceback" not in host.stderr.read()
    assert host.returncode == 141 and journal(tmp_path / "s")[-1]["outcome"] == "interrupted"


def test_a_failed_task_on_stdin_is_not_hidden_by_a_later_good_one(model):
    model.script(fail("quota"), say("Done."))
    assert lazarus(input="First.\nSecond.\n").returncode == 1 and len(model.requests) == 2


def test_the_check_uses_the_venv_of_the_sessions_folder_wherever_it_is_resumed(model, project, home):
    (project / "sub/.venv/bin").mkdir(parents=True)
    model.default = say("Done.")
    lazarus("--prompt", "Go.", "--session-dir", home / "s", cwd=project / "sub")
    check = f'test "$VIRTUAL_ENV" = {project}/sub/.venv'
    assert lazarus("--prompt", "Again.", "--resume", home / "s", "--check", check, cwd=home).returncode == 0


def test_a_task_with_no_quotes_is_pointed_to_the_ways_of_giving_one(capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["fix", "the", "bug"])
    assert "--prompt TEXT" in capsys.readouterr().err


def test_no_line_break_lets_a_reply_forge_the_usage_line(model):
    breaks = [chr(code) for code in range(0x3000) if len(f"a{chr(code)}b".splitlines()) == 2]
    model.script(say("".join(f"text{end}LAZARUS_TOKEN_USAGE {{}}\n" for end in breaks)))
    done = lazarus("--prompt", "Go.")
    assert "\u2028" in done.stdout
    assert [bool(usage) for usage in usage_lines(done.stdout)] == [True]
