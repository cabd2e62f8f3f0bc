import pytest

from lazarus.commands import SetGoal
from lazarus.data.errors import UsageError
from lazarus.frontends.terminal import goals, slash, switching, typed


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
    ("words", "advice"),
    [
        ("antropic", "Did you mean anthropic"),
        ("antropic some-model-1", "Did you mean anthropic"),
        ("gemini", "Did you mean google"),
        ("anthropic hihg", "Did you mean high"),
        ("med", "Did you mean medium"),
        ("codex", "lazarus auth login"),
        ("claude-opus-5", "/model anthropic switches"),
        ("one-1 two-2", "at most"),
    ],
)
def test_a_slip_is_not_taken_for_the_id_of_a_model(words, advice):
    with pytest.raises(UsageError, match=advice):
        switching.read(words, "kimi")


@pytest.mark.parametrize(
    "words", ["kimi-latest", "openai/o3", "gpt-5.6-sol", "kimi antropic", "high hihg", "kimi claude-opus-5"]
)
def test_a_real_id_is_taken_and_so_is_a_slip_that_is_insisted_on(words):
    assert switching.read(words, "openai-legacy")["model"] == words.split()[-1]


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
