"""The real program on a pseudo-terminal. A launch is dear, so each test checks several things."""

import json
import os
import re
import shutil
import signal
import sys
import threading
from pathlib import Path

import psutil
import pytest

from tests.providers.chatgpt.plan_server import PlanServer
from tests.support.driving import alive, eventually
from tests.support.issuer import Issuer
from tests.support.model_server import KEY, call, cell, fail, say, stall
from tests.support.screen import ENTER, ESCAPE, TAB, UP, ctrl
from tests.support.wire import Mangle

WAIT_FOR_GO = "import os, time\nprint('wait' + 'ing')\nwhile not os.path.exists('go'): time.sleep(0.01)"


def history(home):
    path = home / ".local/state/lazarus/history.jsonl"
    return [json.loads(line)["text"] for line in path.read_text().splitlines()]


def asked(model):
    return model.requests[-1].messages[-1].text


@pytest.mark.slow
def test_whatever_is_typed_or_pasted_arrives_as_one_whole_message(launch, model, project, home):
    model.default = say("Got it.")
    (project / "src").mkdir()
    (project / "src/parser.py").touch()
    terminal = launch(EDITOR='sh -c \'echo " and edited" >> "$0"\'', OPENAI_API_KEY=KEY)

    terminal.paste("   ")
    terminal.type(ENTER)
    pasted = "first\n\n\t" + "x" * 6000 + "\n" + "日本語 line\n" * 20_000 + "last"
    terminal.paste(pasted.replace("\n", "\r"))
    terminal.see("[paste 1: 20,004 lines]")
    terminal.type("\x7f")
    terminal.until(lambda: terminal.draft == "")
    terminal.type(f"{ctrl('_')}{ctrl('t')}{ENTER}")
    terminal.see("Only a part of [paste 1: 20,004 lines] is left")
    terminal.type(ctrl("t"))
    terminal.enter(" ok?", "Got it.")
    assert [request.messages[-1].text for request in model.requests] == [pasted + " ok?"]

    terminal.paste("! a comment\n" * 20)
    terminal.enter("", "Got it.")
    assert asked(model).strip().endswith("! a comment")

    terminal.enter("unmarked\rpaste", "Got it.")
    assert asked(model) == "unmarked\npaste"
    terminal.enter(f"one{ctrl('j')}two{ESCAPE}{ENTER}three", "Got it.")
    assert asked(model) == "one\ntwo\nthree"

    terminal.type("read @pars")
    terminal.see("src/parser.py")
    terminal.type(TAB)
    terminal.see("read @src/parser.py")
    terminal.type(ctrl("g"))
    terminal.see("and edited")
    terminal.enter("", "Got it.")
    assert asked(model) == "read @src/parser.py and edited"

    terminal.type(f"my key is {KEY}{ctrl('c')}")
    terminal.see("↑ brings that back")
    terminal.type(UP)
    terminal.until(lambda: terminal.draft.startswith("my key is"))
    terminal.type(f"{ctrl('u')}{ctrl('r')}unmar")
    terminal.until(lambda: terminal.draft == "unmarked")
    terminal.type(ENTER)
    terminal.until(lambda: terminal.idle)
    terminal.enter("", "Got it.")
    assert asked(model) == "unmarked\npaste"

    terminal.type(ctrl("d"))
    assert terminal.wait() == 0
    assert terminal.is_sane
    assert "To go on: lazarus --resume " in terminal.text
    assert "my key is [masked]" in history(home)


@pytest.mark.slow
def test_a_turn_can_be_steered_and_stopped_and_nothing_typed_is_lost(launch, model, project):
    terminal = launch()
    model.script(cell(f"kept = 42\n{WAIT_FOR_GO}", yield_after=60), say("Steered."))
    terminal.enter("Start.")
    terminal.see("│ waiting", "Running")
    terminal.enter("Use tabs.")
    terminal.see("↳ next step: Use tabs.")
    terminal.enter("/vars")
    terminal.see("↳ queued: /vars")
    (project / "go").touch()
    terminal.see("› Use tabs.", "Steered.", "kept: 42")
    assert "Use tabs." in model.requests[1].news
    terminal.until(lambda: "↳" not in terminal.text)

    (project / "go").unlink()
    model.script(cell(WAIT_FOR_GO, yield_after=0), say(call("job", wait=600)), stall("Half a rep"))
    terminal.enter("Wait long.")
    terminal.see("wait for the jobs")
    terminal.enter("Stop waiting.")
    terminal.see("Half a rep")
    assert "Stop waiting." in model.requests[-1].news
    terminal.enter("!git status")
    terminal.see("↳ queued: !git status")
    terminal.enter("touch up")
    terminal.see("↳ queued: touch up")
    terminal.type(f"a draft{ctrl('c')}")
    terminal.until(lambda: terminal.idle and "Interrupted." in terminal.text)
    terminal.see("\nHalf a rep\n", "› touch up\n  a draft\n")
    terminal.see("kept in the history (↑): !git status")
    terminal.type(UP * 2)
    terminal.until(lambda: terminal.draft == "!git status")
    terminal.type(ctrl("c"))

    model.script(cell("print('sleep' + 'ing'); time.sleep(600)", yield_after=60))
    terminal.enter("Sleep.")
    terminal.see("│ sleeping")
    terminal.type(ctrl("c"))
    terminal.until(lambda: terminal.idle and terminal.text.count("Interrupted.") == 2)
    terminal.enter("/py kept + 1", "│ 43")
    terminal.enter("!false", "✗ exit status 1")
    terminal.enter("/py print('[exit status 2]')", "│ [exit status 2]\n✓")
    terminal.enter("/py sh('exit 3'); print('af' + 'ter')", "│ after\n✗ exit status 3")

    # A user's cell cannot be steered, so a message sent meanwhile starts the next turn.
    model.script(fail("quota"))
    terminal.enter("!echo hel''lo; until test -e go; do sleep 0.01; done")
    terminal.see("│ hello")
    terminal.enter("Too late.")
    terminal.see("↳ queued: Too late.")
    (project / "go").touch()
    terminal.until(lambda: terminal.idle and "/model PROVIDER does that" in terminal.text)
    assert asked(model).endswith("Too late.")
    assert "hello" in model.requests[-1].text
    terminal.type(UP)
    terminal.until(lambda: terminal.draft == "Too late.")


@pytest.mark.slow
def test_each_command_works_and_a_resume_shows_how_the_session_ended(launch, model, project):
    notes, skill = project / "notes.txt", project / ".agents/skills/tidy/SKILL.md"
    notes.write_text("old\n")
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: tidy\ndescription: Tidies up.\n---\n")
    terminal = launch()
    model.script(cell("n = 7; edit('notes.txt', 'old', 'new')"), say("Edited.", cached_tokens=100))
    terminal.enter("Edit.", "Edited.", "M notes.txt  +1 -1", "% cached")
    terminal.enter("/diff", "diff --git")
    assert (terminal.style_of("-old").fg, terminal.style_of("+new").fg) == ("red", "green")
    terminal.type("/sk")
    terminal.see("the skills that are installed")
    terminal.type(TAB)
    terminal.until(lambda: terminal.draft == "/skills")
    terminal.enter("", "tidy    Tidies up.")
    terminal.enter("/jobs", "[job 1 done")
    terminal.enter("/cost", "100 read", "2, with 0 resets")
    terminal.enter("/help", "/handoff", "Ctrl-G")
    terminal.enter("/udno", "Did you mean /undo?")
    terminal.enter("/tmp is full", "start with a space")
    assert terminal.draft == "/tmp is full"
    terminal.type(ctrl("u"))

    def answer(question, word, *expected):
        terminal.see(f"{question}\n?")
        terminal.enter(word)
        terminal.see(*expected)

    notes.write_text("mine\n")
    terminal.enter("/undo")
    answer("Undo?", "y", "(conflict)")
    answer("conflicts too?", "y", "Undone.")
    assert notes.read_text() == "old\n"
    terminal.enter("/vars", "no variables")
    terminal.enter("/redo")
    answer("Redo?", "y", "Redone.")
    assert notes.read_text() == "mine\n"

    model.script(say(call("start_new_loop", code="plan = 'go on'")), say("After."))
    terminal.enter("/handoff", "# handoff", "fresh context")
    terminal.enter("/model other high")
    terminal.see("as typed")
    terminal.enter("", "openai-legacy · other · high effort")
    terminal.enter("Next.", "After.")
    terminal.enter("/new", "To go back:")
    model.script(say("Fresh."))
    terminal.enter("Again.", "Fresh.")
    assert (model.requests[-1].body["model"], model.requests[-1].text) == ("other", "Again.")
    terminal.enter("/quit")
    assert terminal.wait() == 0

    resumed = launch("--resume", re.search(r"To go back: lazarus --resume (\w+)", terminal.text)[1])
    resumed.see("› Edit.", "Edited.", "› Next.", "After.", "Resumed", "other high")


@pytest.mark.slow
def test_a_cell_waits_for_approval_and_typing_ahead_is_no_answer(launch, model, project):
    terminal, release = launch("--approve"), threading.Event()
    code = "\n".join([*(f"a{n} = {n}" for n in range(30)), "open('ran', 'w')  # \x1b[2K\u202e"])
    model.script(
        lambda _: release.wait(60) and cell(code), cell("1"), cell("2"), cell("3 * 111"), say("End.")
    )
    terminal.enter("Go.")
    model.wait_for(1)
    terminal.type("y")
    terminal.until(lambda: terminal.draft == "y")
    release.set()
    terminal.see("Run this cell (31 lines)?", "a15 = 15", r"# \x1b[2K\u202e")
    terminal.type(ENTER)
    for typed, shown in (("/?", "/handoff"), ("/undo", "Answer first"), ("yes please", "type y alone")):
        terminal.enter(typed)
        terminal.see(shown)
    terminal.enter("n use a scratch folder")
    terminal.see("Run this cell (1 line)?")
    assert "the user said no: use a scratch folder" in model.requests[1].news
    assert not (project / "ran").exists()
    terminal.enter("y")
    terminal.see("┃ 2\n\nRun this cell")
    terminal.enter("a")
    terminal.until(lambda: terminal.idle and "End." in terminal.text)
    assert "│ 333" in terminal.text
    assert terminal.draft == "y"
    terminal.enter(f"{ctrl('u')}/new", "--approve", "asks before each cell")


def test_resizing_repeats_nothing_and_foreign_escapes_do_nothing(launch, model):
    terminal, gates = launch(lines=12, NO_COLOR="1"), [threading.Event(), threading.Event()]
    words = [f"w{n}" for n in range(400)]

    def in_three_parts(events):
        for n, gate in enumerate(gates):
            yield from events[n * len(events) // 3 : (n + 1) * len(events) // 3]
            gate.wait(60)
        yield from events[2 * len(events) // 3 :]

    model.script(Mangle(say(" ".join(words)), in_three_parts))
    terminal.enter("Talk.")
    for gate, word, columns in zip(gates, ("w120", "w250"), (100, 120), strict=True):
        terminal.see(word)
        terminal.resize(columns)
        gate.set()
    terminal.until(lambda: terminal.idle and "w399" in terminal.text)
    assert re.findall(r"\bw\d+", terminal.text.partition("Talk.")[2]) == words
    assert terminal.text.count("context ") == 1

    terminal.resize(40)
    hostile = "\x1b]0;title\x07\x1b[2J\x1b[31m[bold red]text"
    model.script(cell(f"print({hostile!r})"), say(f"{hostile} `code`\n\n{'日本語' * 20}"))
    terminal.enter("Show.", "│ [bold red]text", "↓")
    assert terminal.text.count("日本語") >= 18 and terminal.text.count("語") == 20
    assert (terminal.screen.title, terminal.screen.bells) == ("done · Lazarus · project", 0)
    assert b"\x1b[2J" not in terminal.raw and b"\x1b]0;" not in terminal.raw
    assert {cell.fg for row in terminal.cells for cell in row} == {"default"}
    assert terminal.style_of("Show.").bold


def test_a_dumb_terminal_gets_no_escape_sequence(launch, model):
    terminal = launch("--verbose", ready=False, TERM="dumb")
    terminal.see("\n>")
    model.script(cell("for n in range(30): print('row', n)"), say("**All** done."))
    terminal.enter("y" * 6000)
    terminal.see("│ row 15", "All done.\n>")
    assert model.requests[0].text == "y" * 6000
    terminal.type(ctrl("d"))
    assert terminal.wait() == 0
    assert b"\x1b" not in terminal.raw


@pytest.mark.parametrize("ending", ["SIGTERM", "SIGTERM in the editor", "a closed window"])
def test_an_ending_from_outside_closes_the_agent_and_keeps_the_draft(launch, model, home, ending):
    terminal = launch(EDITOR='sh -c \'echo " and saved" >> "$0"; echo editing; exec sleep 600\'')
    model.script(cell(WAIT_FOR_GO, yield_after=60))
    terminal.enter("Start.")
    terminal.see("│ waiting")
    terminal.type("unsent")
    terminal.see("› unsent")
    if editing := "editor" in ending:
        terminal.type(ctrl("g"))
        terminal.see("editing")
    children = psutil.Process(terminal.process.pid).children(recursive=True)
    if "SIGTERM" in ending:
        terminal.process.kill(signal.SIGTERM)
        assert terminal.wait() == 143
        assert terminal.is_sane
    else:
        terminal.process.ptyproc.fileobj.close()
        assert terminal.process.wait() == 129
    assert children and eventually(lambda: not any(alive(child.pid) for child in children))
    assert history(home) == ["Start.", "unsent" + " and saved" * editing]
    [journal] = home.glob(".local/state/lazarus/sessions/*/journal.jsonl")
    assert '"interrupted"' in journal.read_text()


@pytest.mark.slow
def test_a_first_run_takes_a_key_unseen_and_carries_on(launch, model, home, monkeypatch):
    monkeypatch.delenv("LAZARUS_PROVIDER")
    terminal = launch(ready=False, ANTHROPIC_BASE_URL=model.url, KIMI_BASE_URL=f"{model.url}/v1")
    terminal.see("Sign in with ChatGPT", "on this machine", "Choose 1 to 8")
    terminal.enter("4")
    terminal.see("Paste the key")
    terminal.enter("sk-mistyped-0123456789")
    terminal.see("Store it for later runs?")
    terminal.enter("n")
    terminal.until(lambda: terminal.idle and "set ANTHROPIC_API_KEY" in terminal.text)
    model.script(fail("auth"))
    terminal.enter("Hi.", "/login takes another key")
    assert not (home / ".config/lazarus/keys.json").exists()
    terminal.enter("/login")
    terminal.see("How will you reach a model?")
    terminal.enter("anthro")
    terminal.see("Paste the key for Anthropic.\n?")
    terminal.enter(KEY)
    terminal.see("later runs?\n?")
    terminal.enter("y")
    terminal.until(lambda: terminal.idle and "default effort" in terminal.text)
    model.default = say("Hello.")
    terminal.enter("Hi.", "Hello.")
    assert model.requests[1].wire == "anthropic" and KEY in str(model.requests[1].headers)

    terminal.enter("/model kimi")
    terminal.see("Paste the key for Kimi.\n?")
    terminal.paste("sk-another-0123456789")
    terminal.type(ENTER)
    terminal.see("later runs?\n?")
    terminal.enter("n")
    terminal.until(lambda: terminal.idle and "kimi · kimi-k3" in terminal.text)
    terminal.enter("Hi again.", "Hello.")
    assert model.requests[2].headers["authorization"] == "Bearer sk-another-0123456789"
    assert b"sk-" not in terminal.raw
    assert history(home) == ["Hi.", "/login", "Hi.", "/model kimi", "Hi again."]
    launch(ANTHROPIC_BASE_URL=model.url).enter("The next day.", "Hello.")
    assert KEY in str(model.requests[3].headers)


@pytest.mark.slow
def test_a_first_run_asks_before_a_download_and_can_sign_in_instead(launch, tmp_path):
    with_no_models = tmp_path / "llama-server"
    with_no_models.write_text("#!/bin/sh\n")
    with_no_models.chmod(0o755)
    with PlanServer() as plan, Issuer(f"{plan.url}/v1") as issuer:
        plan.tokens = issuer.access_tokens
        plan.script(say("On the plan."))
        ours = {"LAZARUS_CHATGPT_ISSUER": issuer.url, "LAZARUS_CHATGPT_BASE_URL": issuer.resource}
        terminal = launch(ready=False, BROWSER="true", PATH=f"{tmp_path}:{os.environ['PATH']}", **ours)
        terminal.see("Choose 1 to 8")
        terminal.enter("7")
        terminal.see("[y/N]")
        terminal.enter("n")
        terminal.until(lambda: terminal.text.count("Choose 1 to 8") == 2)
        terminal.enter("1")
        address = re.compile(rf"({re.escape(issuer.url)}\S+)\s".encode())
        terminal.until(lambda: address.search(terminal.raw))
        terminal.enter(issuer.approve(address.search(terminal.raw)[1].decode()))
        terminal.until(lambda: terminal.idle)
        terminal.enter("Hi.", "On the plan.")

        terminal.raw = b""
        terminal.enter("/login chatgpt")
        terminal.until(lambda: address.search(terminal.raw))
        terminal.enter(issuer.approve(address.search(terminal.raw)[1].decode()), "Signed in", "chatgpt · ")

        terminal.enter("/model local")
        terminal.see("y or n")
        terminal.enter("y")
        terminal.see("local · unsloth/")


@pytest.mark.slow
def test_the_tour_plays_in_the_terminal_and_needs_no_python_on_the_path(launch, home, monkeypatch):
    (home / "python").symlink_to(shutil.which("false"))
    monkeypatch.setenv("PATH", str(home), prepend=":")
    tour = Path(__file__).parents[3] / "examples/tour.py"
    terminal = launch("--fast", command=[sys.executable, str(tour)], ready=False)
    terminal.until(lambda: terminal.idle and "That ends the script" in terminal.text)
    terminal.see("the check fails", "revived: ", "better, and the best so far · noise ±", "fresh pairs")
    terminal.enter("/py second.status", "│ 0")
    terminal.type(ctrl("d"))
    terminal.see("faster has 1 new commit", "Measured by Lazarus")
    assert terminal.wait() == 0
