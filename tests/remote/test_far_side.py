"""What is particular to `--on`: the start, what crosses the link, and what each side may know."""

import json
import shlex
import subprocess

import pytest

from lazarus import LazarusError, cli, events
from lazarus.data.results import Report
from lazarus.machine.remote import stand_ins
from tests.support.driving import lazarus, of, play, results
from tests.support.model_server import cell, say
from tests.support.sandboxing import needs_sandbox


def test_cells_run_over_there_and_the_session_remembers_where(start, model, far, project, capsys):
    code = "import os; print(os.getcwd(), os.environ['HOME']); kept = 7; write('made', '')"
    with start() as agent:
        assert results(play(agent, model, code))[0].startswith(f"{far.project} {far.home}")
    assert (project / "made").exists()
    assert not list(agent.status.directory.glob("jobs/*.log"))
    for fork in (True, False):
        with start(agent.status.directory, fork=fork) as later:
            assert results(play(later, model, "revive(); kept"))[-1].endswith("\n7")
    cli.main(["sessions", "--json"])
    row = json.loads(capsys.readouterr().out.splitlines()[0])
    assert (row["on"], row["root"]) == (far.on, str(far.project))


def test_no_key_crosses_the_link(start, model, far, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-home-0123456789abcdefghij")
    monkeypatch.setenv("COPY_OF_IT", key)
    agent = start(on=far.through_link(), pass_env=["OPENAI_API_KEY"])
    play(agent, model, "sh('env > env.txt'); recall('Use')", task=f"Use {key}.")
    assert key.encode() not in far.sent
    assert not [each for each in far.processes() if key in str(each.environ())]


def test_a_step_takes_at_most_three_round_trips(start, model, far):
    """The poll that waits for the cell is under way before the cell starts, and costs no trip of its own."""
    agent, marks = start(on=far.through_link()), []

    def step(_):
        marks.append(len(far.sent))
        return cell("1")

    play(agent, model, *[step] * 8)
    requests = [json.loads(line)["method"] for line in far.sent[marks[2] : marks[7]].splitlines()]
    assert len([name for name in requests if name not in ("ping", "machine.poll")]) <= 3 * 5


def test_an_image_the_users_own_instructions_and_both_kinds_of_skills_reach_the_model(
    start, model, project, home
):
    (home / ".config/lazarus").mkdir(parents=True)
    (home / ".config/lazarus/AGENTS.md").write_text("Be brief.")
    for place, name in ((home, "mine"), (project, "theirs")):
        (folder := place / ".agents/skills" / name).mkdir(parents=True)
        (folder / "SKILL.md").write_text(f"---\ndescription: Does {name}.\n---\nThe text of {name}.")
    agent = start()
    play(agent, model, "import PIL.Image; show_image(PIL.Image.new('RGB', (3, 2)))")
    assert all(text in model.requests[0].system for text in ("Be brief.", "Does mine.", "Does theirs."))
    assert len(model.requests[1].messages[-1].images) == 1
    skills, _ = agent.browser.skills(agent.status.cwd)
    assert sorted(agent.browser.read_skill(skill.path)[-7:] for skill in skills) == ["f mine.", "theirs."]
    assert agent.browser.paths(".ag", agent.status.cwd)[0] == ".agents/"


@needs_sandbox
def test_the_sandbox_holds_over_there(start, model, far):
    stream = play(start(sandbox="workspace"), model, "sh('touch inside ~/outside; ls inside')")
    assert "inside" in results(stream)[0]
    assert not (far.home / "outside").exists()


def test_a_noisy_profile_does_no_harm_and_a_worktree_is_made_over_there(model, far, project):
    subprocess.run("git commit -q --allow-empty -m first", shell=True, check=True)
    noisy = shlex.join(["sh", "-c", """echo 'Welcome {"state": "ready"}'; printf no-newline; "$@" """, "sh"])
    model.script(cell("write('made', '')"), say("Done."))
    done = lazarus("--on", f"{far.on} {noisy}", "-C", far.project, "--worktree", "one", "-p", "Make it.")
    assert done.returncode == 0, done.stderr
    assert far.project.with_name(f"{far.project.name}.worktrees").joinpath("one/made").exists()


@pytest.mark.parametrize(
    ("on", "folder", "cause"),
    [
        ("telnet:host", "", "--on takes ssh:HOST"),
        ("ssh:-oProxyCommand=x", "", "--on takes ssh:HOST"),
        ("cmd:no-such-program", "", "cannot run no-such-program"),
        ("cmd:sh -c 'echo Error: No such container: dev >&2; exit 1'", "", "No such container: dev"),
        ("cmd:sh -c 'printf \"Password: \" >&2; sleep 100'", "", "cannot answer a prompt"),
        (None, "missing", "Cannot work in missing"),
    ],
)
def test_a_far_side_that_cannot_be_used_is_refused_before_any_model_call(
    model, far, capsys, on, folder, cause
):
    assert cli.main(["--on", on or far.on, "-C", folder, "-p", "Go."]) == 2
    assert cause in capsys.readouterr().err
    assert not model.requests


def test_a_session_cannot_change_sides(start, model):
    with start() as agent:
        play(agent, model)
    with pytest.raises(LazarusError, match="cannot move"):
        start(agent.status.directory, on="local")


def test_a_report_past_the_limits_is_not_used():
    with pytest.raises(LazarusError, match="outside the limits"):
        stand_ins._checked(Report(1, "done", output="x" * 5000), 1000)


def test_doctor_checks_the_far_side(model, far):
    model.default = say("No calls.")
    done = lazarus("doctor", "--on", far.on, "-C", far.project)
    assert f"answers, and has {far.project}" in done.stdout
    assert "ok    interpreter" in done.stdout


def test_a_command_outlives_its_cell_and_ends_with_the_session(start, model, far):
    agent = start()
    stream = play(agent, model, "sh('sleep 1000', background=True)")
    assert of(events.CallFinished, stream)[0].state == "done"
    assert far.processes("sleep 1000")
    agent.close()
    assert not far.processes("sleep 1000")
