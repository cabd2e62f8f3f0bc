import os

import pytest
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

from lazarus.commands import SetGoal
from lazarus.data.errors import UsageError
from lazarus.data.text import plain
from lazarus.frontends.terminal import goals, slash, typed
from lazarus.frontends.terminal.completion import Completions
from lazarus.frontends.terminal.conversation import Conversation
from lazarus.frontends.terminal.picker import Choice, Picker


def test_an_image_is_a_message_and_a_shell_test_is_not():
    assert all(map(typed.is_message, ["![logo](a.png)", "![](a.png)", "![ a ](a.png)", "![[a.png]]"]))
    assert not any(map(typed.is_message, ["![[ 1 ]]", "![ -e x ] && (ls)", "!ls", "/?"]))


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("/clear", "/new"),
        ("/compact", "/handoff"),
        ("/pyy", "/py"),
    ],
)
def test_an_unknown_command_points_to_what_does_its_work(name, advice):
    with pytest.raises(UsageError, match=f"There is no command {name}\\. .*{advice}"):
        slash.run(None, name)


def test_the_usual_other_names_run_at_once():
    assert set(map(slash.timing, ["/?", "/exit", "/cost", "/status"])) == {"at once"}


@pytest.mark.parametrize(
    ("search", "offered"),
    [
        ("", ["kimi-k3-turbo", "kimi-k3", "anthropic"]),
        ("kimi-k3", ["kimi-k3", "kimi-k3-turbo"]),
        ("K3 fast", ["kimi-k3-turbo"]),
        ("antropic", ["anthropic", "antropic"]),
        ("list", ["list"]),
    ],
)
def test_a_search_offers_an_exact_match_first_and_what_was_typed_last(search, offered):
    choices = [
        Choice(name, name, "fast" * ("turbo" in name)) for name in ("kimi-k3-turbo", "kimi-k3", "anthropic")
    ]
    picker = Picker(choices, lambda: search, open_ended=True)
    assert [plain(row)[2:].split()[0] for row in picker.draw(60)] == offered
    picker.move(99)
    assert picker.chosen.value == offered[-1]


@pytest.mark.parametrize(
    ("argument", "goal"),
    [
        ("./bench -n 3 --minimize --target 1e3", SetGoal(score="./bench -n 3", minimize=True, target=1000)),
        (
            "--protect 'my tests' --target=-2 ./bench",
            SetGoal(score="./bench", protect=("my tests",), target=-2),
        ),
        ("cargo bench --target wasm32", SetGoal(score="cargo bench --target wasm32")),
        ("'./bench --minimize' --patience 9", SetGoal(score="./bench --minimize", patience=9)),
        ('"a b" | grep "c"', SetGoal(score='"a b" | grep "c"')),
    ],
)
def test_the_options_of_a_goal_are_told_from_those_of_its_command(argument, goal):
    assert goals.read("score", argument) == goal


@pytest.mark.parametrize("argument", ["--minimize", "--maximize ./bench", "./bench --patience soon"])
def test_a_goal_with_no_command_or_a_wrong_option_is_refused(argument):
    with pytest.raises(UsageError):
        goals.read("score", argument)


def test_completing_a_path_runs_no_git_that_is_in_the_project(agent, project, home, monkeypatch):
    (planted := project / "bin/git").parent.mkdir()
    planted.write_text(f"#!/bin/sh\ntouch {home}/ran")
    planted.chmod(0o755)
    monkeypatch.setenv("PATH", str(planted.parent), prepend=os.pathsep)
    found = Completions(Conversation(agent)).get_completions(Document("@git"), CompleteEvent())
    assert [each.text for each in found] == ["bin/git"] and not (home / "ran").exists()
