"""What programs written against a release rely on. Entries are added here, and never changed or removed.

The tables hold what the user docs of the first release show. Those named `SECOND_...` hold what the docs of
the second release show besides.
"""

import inspect
import json
import re
import typing

import msgspec
import pytest

import lazarus
from lazarus import Agent, cli, commands, events
from tests.support.driving import lazarus as command
from tests.support.driving import of, play, results
from tests.support.model_server import cell, fail, say

EXPORTS = "Agent Image LazarusError Status UndoPlan Usage UsageError events"
METHODS = {
    "open": "cwd=None, *, session_dir=None, prices=True, **settings",
    "resume": "session, *, fork=False, session_dir=None, prices=True, **settings",
    "run": "task, images=()",
    "steer": "text",
    "cancel": "",
    "answer": "allow, reason='', *, always=False",
    "execute": "code",
    "hand_off": "",
    "switch": "*, provider=None, model=None, thinking_effort=None, allow_download=None",
    "variables": "",
    "diff": "",
    "plan_undo": "*, redo=False",
    "undo": "plan, *, overwrite=False",
    "history": "",
    "notices": "",
    "close": "",
}
HELPERS = {
    "sh": "command, timeout=None, background=False, *, quiet=False, cwd=None",
    "edit": "path, old, new",
    "show_image": "x",
    "recall": "pattern",
    "revive": "*names",
}
STRUCTS = {
    "Status": "session_id directory root provider model thinking_effort sandbox approve verbose context limit"
    " totals jobs",
    "UndoPlan": "action task files conflicts remark",
    "Image": "data media_type path",
    "Usage": "input_other input_cache_read input_cache_creation output",
}
EVENTS = {
    "Totals": (None, "usage cost steps loops_started"),
    "FileChange": (None, "path kind added removed"),
    "TurnStarted": ("turn", "task session_id directory provider model"),
    "Steered": ("steered", "text"),
    "RequestStarted": ("request", ""),
    "ThinkingDelta": ("thinking", "text"),
    "TextDelta": ("text", "text"),
    "Retrying": ("retry", "reason attempt delay"),
    "Replied": ("reply", "text thinking usage context totals stop"),
    "CallStarted": ("call", "id tool code arguments"),
    "ApprovalRequested": ("approval", "id code"),
    "Output": ("output", "id text"),
    "CallFinished": ("call_result", "id text is_error job state seconds images"),
    "ContextReset": ("reset", "reason"),
    "Notice": ("notice", "text level"),
    "Progress": ("progress", "text"),
    "TurnFinished": ("result", "outcome text error files totals seconds"),
}
SETTINGS = """
    provider model thinking_effort account idle_timeout allow_download loop_token_limit tool_output_limit_kib
    verbose max_steps max_cost max_time check approve sandbox allow_network allow_write hide python pass_env
    mcp
"""
SETTING_FLAGS = """
    --provider --model --thinking-effort --account --allow-download --idle-timeout --loop-token-limit
    --tool-output-limit-kib --max-steps --max-cost --max-time --check --sandbox --allow-network --allow-write
    --hide --approve --python
"""
FLAGS = {
    "": f"--version -p --prompt --json --verbose -c --continue --resume --fork --session-dir {SETTING_FLAGS}",
    "acp": SETTING_FLAGS,
    "auth": "login status models logout --account --no-browser",
    "sessions": "list prune --all --older-than --yes",
    "undo": "--yes --overwrite --redo",
    "export": "--format ipynb atif --output",
}

SECOND_METHODS = {
    "send": "command",
    "subscribe": "after=None",
    "diff": "*, whole_session=False",
    "cell_diff": "call_id",
}
SECOND_COMMANDS = {
    "Task": "text, images=()",
    "Steer": "text, images=()",
    "Continue": "",
    "Cell": "code, between_steps=False",
    "HandOff": "",
    "Cancel": "job=None",
    "Answer": "allow, reason='', always=False, id=''",
    "SetGoal": "until=None, score=None, minimize=False, target=None, protect=(), patience=None",
}
SECOND_HELPERS = {
    "sh": "command, timeout=None, background=False, *, quiet=False, cwd=None, tail=None, input=None,"
    " tty=False",
    "read": "path, start=None, end=None, match=None, *, encoding=None",
    "edit": "path, old, new, *, all=False, encoding=None",
    "write": "path, text, *, encoding=None",
    "score": "note='', *, withdraw=None",
    "restore_best": "",
    "run_rest": "",
}
SECOND_EVENTS = {
    "CallDelta": ("call_delta", "tool code"),
    "Waiting": ("waiting", "reason kind seconds until"),
    "Answered": ("answered", "id allow"),
    "CallFinished": ("call_result", "id text is_error job state seconds images report refusal"),
    "Unsent": ("unsent", "commands"),
    "Measured": ("score", "attempt note score best passed problem checkpoint again"),
    "TurnFinished": (
        "result",
        "outcome text error files totals seconds error_kind retry_at score best_score",
    ),
}
SECOND_ERROR_KINDS = """
    auth quota unavailable rejected refusal overflow length no_model no_progress usage journal internal other
"""
SECOND_SETTINGS = "save_limit_mib wait notify until score minimize target protect patience no_goal providers"
SECOND_SETTING_FLAGS = """
    --save-limit-mib --wait --notify --until --score --minimize --target --protect --patience --no-goal
"""
SECOND_FLAGS = {
    "": f"--completion --file -q --quiet --detach --worktree {SECOND_SETTING_FLAGS}",
    "acp": f"--login {SECOND_SETTING_FLAGS}",
    "auth": "--provider",
    "sessions": "--json",
    "export": "html",
    "attach": "--json",
    "send": "",
    "stop": "",
    "wait": "",
    "restore": "--yes --overwrite",
    "models": "--provider --account",
    "doctor": "--provider --model",
}


def incompatibilities(function, released):
    """How a call that suited the `released` parameters could fail on `function`. Optional ones may be new."""
    old = inspect.signature(eval(f"lambda {released}: None")).parameters
    new = inspect.signature(function).parameters
    changed = [
        n for n, p in old.items() if n not in new or (p.kind, p.default) != (new[n].kind, new[n].default)
    ]
    by_position = [name for name, p in old.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
    moved = by_position if list(new)[: len(by_position)] != by_position else []
    return changed + moved + [name for name, p in new.items() if name not in old and p.default is p.empty]


def test_the_comparison_of_parameters_notices_each_kind_of_break():
    assert not incompatibilities(lambda a, b=1, c=2, *, d=3: None, "a, b=1")
    for broken in (lambda a: None, lambda a, b=2: None, lambda a, c=0, b=1: None, lambda a, b=1, *, c: None):
        assert incompatibilities(broken, "a, b=1")


def test_the_package_exports_the_released_names():
    assert all(name in lazarus.__all__ and getattr(lazarus, name) for name in EXPORTS.split())
    assert issubclass(lazarus.UsageError, lazarus.LazarusError)


def test_the_agent_takes_the_released_calls_and_settings(agent):
    for name, released in METHODS.items():
        assert not incompatibilities(getattr(agent, name), released), name
    assert set(SETTINGS.split()) <= set(agent.settings)
    assert isinstance(agent.status, lazarus.Status)
    Agent.open(**agent.settings).close()


def test_the_agent_takes_the_calls_and_settings_of_the_second_release(agent):
    for name, released in SECOND_METHODS.items():
        assert not incompatibilities(getattr(agent, name), released), name
    assert set(SECOND_SETTINGS.split()) <= set(agent.settings)
    assert {"queued", "question", "goal"} <= set(agent.status.__struct_fields__)


@pytest.mark.parametrize("name", SECOND_COMMANDS)
def test_commands_keep_their_arguments(name):
    assert "commands" in lazarus.__all__
    assert not incompatibilities(getattr(commands, name), SECOND_COMMANDS[name])


def test_a_subscription_goes_on_from_its_position(agent, model):
    model.script(say("Done."))
    with agent.subscribe() as reader:
        agent.send(commands.Task("Go."))
        next(event for event in reader if isinstance(event, events.TurnStarted))
        position = reader.position
        result = next(event for event in reader if isinstance(event, events.TurnFinished))
    with agent.subscribe(after=position) as later:
        rest = (event for event in later if isinstance(event, events.TurnStarted | events.TurnFinished))
        assert next(rest) == result


@pytest.mark.parametrize("name", STRUCTS)
def test_exported_types_keep_their_fields_in_order(name):
    fields = STRUCTS[name].split()
    assert list(getattr(lazarus, name).__struct_fields__[: len(fields)]) == fields


@pytest.mark.parametrize(("name", "released"), [*EVENTS.items(), *SECOND_EVENTS.items()])
def test_events_keep_their_type_and_fields_and_new_fields_are_optional(name, released):
    kind, (tag, fields) = getattr(events, name), released
    assert kind.__struct_config__.tag == tag
    assert list(kind.__match_args__[: len(fields.split())]) == fields.split()
    assert {field.name for field in msgspec.structs.fields(kind) if field.required} <= set(fields.split())


def test_outcomes_and_job_states_keep_their_names():
    assert {"done", "failed", "budget", "check_failed", "interrupted"} <= set(typing.get_args(events.Outcome))
    assert {"running", "done", "failed", "cancelled", "timed out", "lost"} <= set(
        typing.get_args(events.JobState)
    )


def test_kinds_of_error_keep_their_names():
    assert set(SECOND_ERROR_KINDS.split()) <= set(typing.get_args(events.ErrorKind))


@pytest.mark.parametrize("subcommand", FLAGS | SECOND_FLAGS)
def test_the_command_line_keeps_its_flags(subcommand, capsys):
    with pytest.raises(SystemExit):
        cli.main([*subcommand.split(), "--help"])
    released = f"{FLAGS.get(subcommand, '')} {SECOND_FLAGS.get(subcommand, '')}"
    shown = capsys.readouterr().out
    assert f"lazarus {subcommand}" in shown.splitlines()[0]
    assert set(released.split()) <= set(re.findall(r"[\w-]+", shown))


@pytest.mark.parametrize(
    ("step", "flags", "status"),
    [
        (say("Done."), [], 0),
        (fail("auth"), [], 1),
        (say("Done."), ["--max-steps", "0"], 2),
        (cell("1"), ["--max-steps", "1"], 3),
        (say("Done."), ["--check", "false"], 4),
    ],
)
def test_exit_statuses_keep_their_meaning(model, project, step, flags, status):
    model.default = step
    assert command("--prompt", "Go.", *flags).returncode == status


def test_cells_keep_their_helpers(agent):
    check = f"import inspect\n{inspect.getsource(incompatibilities)}\n"
    check += f"print([n for n, old in {HELPERS!r}.items() if incompatibilities(eval(n), old)], mcp)"
    assert results(agent.execute(check)) == ["[] mcp"]
    members = """
done, running = sh('echo hi', quiet=True), sh('echo hi', background=True)
hit = recall('echo hi')[0]
print(done.status, done.returncode, done.text == done.stdout, done.stderr == '', bool(done))
print(running.wait(60), running.status, running.text.strip(), running.log.exists(), running.pid > 0)
print(running.kill(), hit.kind, hit.text[hit.start :][:7], hit[:0] == '', hit.line > 0)
"""
    assert results(agent.execute(members)) == [
        "0 0 True True True\n0 0 hi True True\nNone host echo hi True True"
    ]


def test_cells_keep_the_helpers_of_the_second_release(agent):
    check = f"import inspect\n{inspect.getsource(incompatibilities)}\n"
    check += f"print([n for n, old in {SECOND_HELPERS!r}.items() if incompatibilities(eval(n), old)])"
    assert results(agent.execute(check)) == ["[]"]
    handles = """
talk = sh('cat', tty=True)
answer = talk.send('ping')
served = sh('echo port 80; sleep 60', background=True)
[answer.strip(), served.wait(60, until=r'port (\\d+)')[1], served.job > 0]
"""
    assert "['ping', '80', True]" in results(agent.execute(handles))[0]


def test_the_report_of_a_call_keeps_its_fields(agent, model):
    stream = play(agent, model, "write('a.txt', 'a'); failed = sh('echo hi; exit 3')")
    report = msgspec.to_builtins(of(events.CallFinished, stream)[0].report)
    assert {"state", "output", "log", "cut", "commands", "edits"} <= set(events.Report.__struct_fields__)
    assert report["commands"][0]["status"] == 3
    assert "+a" in report["edits"][0]["diff"]


def test_the_list_of_sessions_keeps_its_fields(agent, model, capsys):
    play(agent, model)
    assert cli.main(["sessions", "--json"]) == 0
    released = "id state pid last_activity cost best_score task root directory"
    assert set(released.split()) <= set(json.loads(capsys.readouterr().out))
