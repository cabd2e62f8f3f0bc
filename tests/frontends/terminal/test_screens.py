"""Diffs, pickers, attachments and goals, on a wide and a narrow pseudo-terminal."""

import base64
import threading

import pytest
from PIL import Image

from tests.support.driving import play
from tests.support.model_server import call, cell, fail, say
from tests.support.screen import DOWN, ENTER, ESCAPE, TAB, ctrl
from tests.support.wire import Mangle

pytestmark = pytest.mark.parametrize("columns", [60, pytest.param(120, marks=pytest.mark.slow)])
FOUR_CHANGES = """\
import os, pathlib
edit("a.py", "two = 2", "two = 'deux'")
pathlib.Path("b.txt").write_text("".join(f"row {n}\\n" for n in range(60)))
os.remove("c.txt")
edit("ignored.log", "quiet", "loud")
for n in range(30): print("out", n)
"""


@pytest.mark.slow
def test_all_of_the_work_can_be_seen(launch, model, project, columns):
    files = {"a.py": "one = 1\ntwo = 2\n", "c.txt": "gone\n", "ignored.log": "quiet\n", ".gitignore": "*.log"}
    for name, text in files.items():
        (project / name).write_text(text)
    written = threading.Event()

    def pausing(events):
        yield from events[: len(events) * 3 // 4]
        written.wait(60)
        yield from events[len(events) * 3 // 4 :]

    thoughts = "\n\n".join(f"thought {n}" for n in range(12))
    step = say(call("python", code=FOUR_CHANGES + "# padding\n" * 20), thinking=thoughts)
    model.script(Mangle(step, pausing), say("Changed **four** files."))
    terminal = launch("Change the files.", columns=columns, ready=False, SSH_CONNECTION="elsewhere")
    terminal.see("sandbox off · runs cells unasked", "› Change the files.", "Writing a cell", "┃ ")
    terminal.until(lambda: terminal.screen.title == "working · Lazarus · project")
    written.set()
    terminal.until(lambda: terminal.idle and terminal.screen.title == "done · Lazarus · project")
    terminal.see("M a.py  +1 -1\n    1  one = 1\n    2 -two = 2\n    2 +two = 'deux'\n")
    terminal.see("A b.txt  +60 -0", "… 36 more lines · /show 1", "D c.txt", "M ignored.log", "+loud")
    assert terminal.style_of("+row 0").fg == "green"
    assert not any(hidden in terminal.text for hidden in ("+row 59", "out 15", "thought 11"))

    terminal.type(ctrl("o"))
    terminal.see("+row 59", "out 15")
    terminal.type(ctrl("o"))
    terminal.see("thought 11")
    terminal.type(ctrl("o"))
    terminal.see("Nothing more was shortened")

    terminal.enter("/copy", "clipboard")
    assert b"\x1b]52;c;" + base64.b64encode(b"Changed **four** files.") in terminal.raw
    model.script(cell("import time; print('sleep' + 'ing'); time.sleep(600)"))
    terminal.enter("Sleep.")
    terminal.see("│ sleeping")
    terminal.type(ESCAPE)
    terminal.until(lambda: terminal.idle and "Interrupted." in terminal.text)
    assert "✗ cancelled" in terminal.text or "The cell has not stopped yet." in terminal.text
    assert "Traceback" not in terminal.text
    terminal.until(lambda: terminal.screen.title.startswith("interrupted"))
    model.script(cell("print('serv' + 'ing'); time.sleep(600)"), say("It was stopped."))
    terminal.enter("Serve.")
    terminal.see("│ serving")
    terminal.enter("/cancel 3", "It was stopped.")
    terminal.enter("/show 1", 'os.remove("c.txt")', "out 15", "+row 59")
    terminal.enter("/diff", "/diff all")
    terminal.enter("/diff all", "+++ b/b.txt", "-gone")
    terminal.enter("/status", "sandbox   off", "approval  off")
    terminal.enter("/help", "/skill:NAME", "Ctrl-O")
    terminal.enter("/show 9", "There is no job 9")
    terminal.type(ctrl("u") + ctrl("d"))
    assert terminal.wait() == 0
    assert terminal.raw.count(b"\x1b[22;2t") == terminal.raw.count(b"\x1b[23;2t") == 1


@pytest.mark.slow
def test_a_session_is_chosen_from_a_list(launch, start, model, columns):
    for task in ("Port the parser.", "Mend the lexer.", "Write the docs."):
        with start() as agent:
            play(agent, model, *(["print('from the' + ' lexer')"] if "lexer" in task else []), task=task)
            if "docs" in task:
                model.script(fail("auth"))
                list(agent.run("Now publish them."))
    terminal = launch("--resume", columns=columns, ready=False)
    terminal.see("Resume which session?", "failed  Now publish them.", "done    Port the parser.")
    terminal.type("PARS")
    terminal.until(lambda: "lexer" not in terminal.text)
    terminal.type(ENTER)
    terminal.until(lambda: terminal.idle and "› Port the parser." in terminal.text)

    terminal.enter("/resume")
    terminal.see("Mend the lexer.")
    terminal.until(lambda: terminal.screen.title.startswith("waiting"))
    terminal.type(f"zebra{ENTER}")
    terminal.see("nothing matches")
    terminal.type(ESCAPE)
    terminal.until(lambda: terminal.idle and terminal.draft == "")
    terminal.enter("/resume")
    terminal.see("Mend the lexer.")
    terminal.enter(DOWN, "To go back:", "› Mend the lexer.", "Resumed")
    terminal.enter("/show 1", "┃ print(", "│ from the lexer")


def test_images_and_skills_go_with_a_message(launch, model, project, columns):
    Image.new("RGB", (8, 8)).save(project / "my shot.png")
    (project / "broken.png").write_text("no picture")
    skill = project / ".agents/skills/release/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text(
        "---\ndescription: Ships it.\ndisable-model-invocation: true\n---\nTag $ARGUMENTS now.\n"
    )
    model.default = say("Got it.")
    terminal = launch(columns=columns)

    terminal.paste(str(project / "my\\ shot.png"))
    terminal.enter(" is wrong", "[image:", "Got it.")
    terminal.enter('Compare @"my shot.png", please.', "Got it.")
    terminal.enter("Rename broken.png.", "Got it.")
    assert [len(request.messages[-1].images) for request in model.requests] == [1, 1, 0]
    terminal.enter("See @broken.png ", "Cannot attach broken.png")
    assert terminal.draft == "See @broken.png"

    terminal.enter(f"{ctrl('u')}/skills", "release  (hidden from the model) Ships it.")
    terminal.type("/skill:r")
    terminal.see("/skill:release  Ships it.")
    terminal.type(TAB)
    terminal.until(lambda: terminal.draft == "/skill:release")
    terminal.enter(" v2", "› Follow the skill release: v2\n  … 5 lines of SKILL.md", "Got it.")
    assert "Tag v2 now." in model.requests[-1].messages[-1].text
    terminal.enter("/skill:nothing", "There is no skill 'nothing'")


@pytest.mark.slow
def test_a_goal_is_set_measured_waited_for_and_dropped(launch, model, project, columns):
    (project / "ms").write_text("30\n")
    terminal = launch(columns=columns)
    terminal.enter("/until", "There is no goal")
    terminal.enter(
        "/score cat ms --minimize --target 10", "minimize  cat ms", "next task is scored, target 10"
    )
    model.script(
        cell("sh('echo 20 > ms'); score('a cache'); sh('echo 45 > ms'); score('threads');"),
        fail("rate_limit", retry_after="7200"),
    )
    terminal.enter("Make it faster.")
    terminal.see(
        "◆ Attempt 1: score 20 · better, and the best so far\n  a cache", "45 · worse; the best is 20"
    )
    terminal.see("Trying again in ", "best 20, target 10")
    terminal.until(lambda: terminal.screen.title.startswith("waiting"))
    terminal.enter("/score")
    terminal.see("best      20")
    terminal.type(ctrl("c"))
    terminal.until(lambda: terminal.idle)
    model.script(cell("sh('echo 9 > ms');"), say("Faster."))
    terminal.enter("/continue", "Faster.", "score 9")
    terminal.enter("/continue", "no unfinished work")
    terminal.enter("/until test -e done", "until test -e done")
    terminal.enter("/until off", "dropped")
    terminal.until(lambda: "until" not in terminal.text.rpartition("dropped")[2])


@pytest.mark.slow
def test_a_first_run_takes_ones_own_server_and_a_model_is_chosen_and_saved(
    launch, model, monkeypatch, columns
):
    for name in ("LAZARUS_PROVIDER", "LAZARUS_MODEL", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name)
    listed = [{"id": f"qwen-{size}b", "context_length": 131072} for size in range(1, 13)]
    model.pages["/v1/models"] = {"data": listed}
    model.default = say("Hello.")
    terminal = launch(columns=columns, ready=False)
    terminal.see("8  Use your own server")
    for answer, question in (("8", "its address"), (model.url, "need a key"), ("n", "… 4 more")):
        terminal.enter(answer)
        terminal.see(question)
    terminal.enter("7b")
    terminal.see(f"Saved as the provider 127-0-0-1-{model.port}", "qwen-7b · context")

    terminal.enter("/login")
    terminal.see("How will you reach a model?", "▸ Sign in with ChatGPT")
    terminal.enter("vllm")
    terminal.see("What is its address?\n?")
    terminal.enter("ftp://nowhere", "That address")

    terminal.enter("/model list")
    terminal.see("▸ list  as typed")
    terminal.type(ctrl("u"))
    terminal.see("▸ qwen-1b", "131k context")
    terminal.enter(DOWN * 11, "· qwen-12b ·")
    terminal.enter("/model")
    terminal.see("Which model?")
    terminal.enter("low", "low effort")
    terminal.enter("/model qwen-3b", "· qwen-3b · low effort")
    terminal.enter("/model save", "config.toml")
    launch().enter("Hi.", "Hello.", "qwen-3b low")
    assert model.requests[-1].body["model"] == "qwen-3b"
