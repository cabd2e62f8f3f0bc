"""The task, its files and the other arguments of the command."""

import os
import subprocess

import pytest
from PIL import Image

from lazarus import cli
from lazarus.data.errors import UsageError
from lazarus.frontends import attachments
from tests.support.driving import lazarus
from tests.support.model_server import cell, fail, say

pytestmark = pytest.mark.usefixtures("project")


def test_files_and_stdin_are_attached_and_a_quiet_run_prints_only_the_answer(model, project):
    (project / "notes.txt").write_bytes("café\r\n".encode("utf-16"))
    Image.new("RGB", (8, 8)).save(project / "shot", "JPEG")
    model.script(say("Looking.", *cell("1").calls), say("It is fine."))
    done = lazarus(
        "review this", "-q", "--file", "notes.txt", "--file", "shot", "--file", "-", input="+new\n"
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "It is fine.\n", "")
    message = model.requests[0].messages[-1]
    assert '<attached from="notes.txt">\ncafé\n</attached>' in message.text
    assert '<attached from="stdin">\n+new\n</attached>' in message.text
    assert len(message.images) == 1


def test_a_pipe_is_left_unread_with_a_warning_and_a_quiet_failure_says_why(model):
    model.script(fail("auth"))
    done = lazarus("-p", "review", "--quiet", input="+new\n")
    assert (done.returncode, done.stdout) == (1, "")
    assert "--file -" in done.stderr and "401" in done.stderr
    assert "+new" not in model.requests[0].text


def test_the_previews_show_an_edit(model, project):
    (project / "a.txt").write_text("old\n")
    model.script(cell("edit('a.txt', 'o' + 'ld', 'n' + 'ew')"), say("Done."))
    stderr = lazarus("-p", "Edit.").stderr
    assert "a.txt  +1 -1\n" in stderr and "    -old\n    +new\n" in stderr
    assert "--file -" not in stderr


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.out", b"\x7fELF\x02\x01\x01" + bytes(range(256)) * 4, "not text"),
        ("big.log", b"x" * (600 << 10), "over 512 KiB"),
        ("cut.png", b"\x89PNG\r\n", "no image"),
        ("missing", None, "No such file"),
        (".git", None, "Is a directory"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_attached_is_refused_by_name(project, name, content, reason):
    if content:
        (project / name).write_bytes(content)
    with pytest.raises(UsageError, match=f"Cannot attach {name}: .*{reason}"):
        attachments.task("Look.", [name])


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["sesions"], "Did you mean sessions?"),
        (["auht", "login"], "Did you mean auth?"),
        (["resume"], "Did you mean --resume?"),
        (["fix it", "-p", "this too"], "not allowed"),
        (["--file", "a.txt"], "needs a task"),
    ],
)
def test_a_slip_is_not_taken_for_a_task(capsys, words, advice):
    with pytest.raises(SystemExit, match="2"):
        cli.main(words)
    assert advice in capsys.readouterr().err


def test_with_no_terminal_a_resume_needs_its_id(capsys):
    assert cli.main(["--resume", "-p", "Go on."]) == 2
    assert "--resume needs an id" in capsys.readouterr().err


def test_the_shells_are_given_subcommands_and_flags(capsys):
    scripts = {}
    for shell in ("bash", "zsh", "fish"):
        assert cli.main(["--completion", shell]) == 0
        scripts[shell] = capsys.readouterr().out
    assert all("sessions" in script and "max-cost" in script for script in scripts.values())
    ask = 'COMP_WORDS=(lazarus sess) COMP_CWORD=1; _shtab_lazarus; echo "${COMPREPLY[@]}"'
    bash = subprocess.run(["bash", "-c", f"{scripts['bash']}\n{ask}"], capture_output=True, text=True)
    assert bash.stdout.split() == ["sessions"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.png", "Look at this (@{path})."),
        ("Screenshot\u202fAM.png", "{path} shows it."),
        ("my shot.png", "Look:\n{path}\n"),
        ("a.png", "看看@{path}\uff0c哪里不对"),
        ("a.png", "これ\uff20{path}を見て"),
        ("图.PNG", "看看{path}哪里不对"),
        ("a.png", "Is `@{path}` right? And **@{path}**'s colour?"),
        ("my shot.png", 'Ask @bob about @"{path}"'),
        ("a.png", "A long log.\n" * 5000 + "@{path}"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_an_image_is_found_however_its_path_arrives(tmp_path, name, message):
    (path := tmp_path / name).touch()
    assert attachments.images_in(message.format(path=path)) == [str(path)]


def test_images_with_no_space_between_them_are_all_found(project):
    for name in ("a.png", "b.jpg"):
        (project / name).touch()
    assert attachments.images_in("比较@a.png和@b.jpg。") == ["a.png", "b.jpg"]


@pytest.mark.parametrize("message", ["icon@a.png", "@a.png.bak", "a.png", "open('{path}')", "src{path}"])
def test_an_image_that_is_only_mentioned_is_not_sent(project, message):
    (path := project / "a.png").touch()
    assert attachments.images_in(message.format(path=path)) == []


def test_an_ascii_locale_garbles_nothing(model, project):
    (skill := project / "é/.agents/skills/menu/SKILL.md").parent.mkdir(parents=True)
    skill.write_text("---\ndescription: For the café\n---", encoding="utf-8")
    model.script(say("Voilà."))
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = lazarus("-q", "-p", "Une tâche.", env=ascii_only, cwd=project / "é")
    assert (done.returncode, done.stdout) == (0, "Voilà.\n")
    assert "For the café" in model.requests[0].system
    assert model.requests[0].messages[0].text == "Une tâche."
