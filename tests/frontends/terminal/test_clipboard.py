"""Ctrl-V. Pillow is real, and a script stands in for the system's clipboard program."""

import os
import sys
from types import SimpleNamespace

import pytest
from PIL import Image

from lazarus.data.errors import UsageError
from lazarus.frontends.terminal import clipboard
from tests.support.model_server import say
from tests.support.screen import ctrl

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Pillow runs xclip only on Linux")


@pytest.fixture
def xclip(tmp_path, monkeypatch):
    def install(script, folder=tmp_path / "bin"):
        folder.mkdir()
        (folder / "xclip").write_text(f"#!/bin/sh\n{script}")
        (folder / "xclip").chmod(0o755)
        monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)

    monkeypatch.setenv("DISPLAY", ":none")
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    return install


def conversation(root, sandbox="off"):
    status = SimpleNamespace(root=root, sandbox=sandbox)
    return SimpleNamespace(agent=SimpleNamespace(status=status, settings={"allow_write": ()}))


def test_enter_waits_for_a_pasted_image_but_not_for_a_paste_that_failed(launch, model, xclip, tmp_path):
    Image.new("RGB", (30, 20)).save(tmp_path / "copied.png")
    os.mkfifo(copied := tmp_path / "clipboard")
    xclip(f"cat {copied}")
    model.script(say("Seen."), say("Read."))
    terminal = launch()
    terminal.type(f"Look{ctrl('v')}")
    terminal.enter("")
    terminal.see("The image has not arrived yet")
    copied.write_bytes((tmp_path / "copied.png").read_bytes())
    terminal.until(lambda: terminal.draft == "Look [paste 1: 30x20 image]")
    terminal.enter("please.", "Seen.")
    assert len(model.requests[0].images) == 1

    terminal.type(ctrl("v"))
    copied.write_text("some text")
    terminal.see("holds no image")
    terminal.enter("Then this.", "Read.")


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo 'Error: target image/png not available' >&2; exit 1", "holds no image"),
        ("echo some text", "holds no image"),
        ("echo Cannot open display >&2; exit 1", "Cannot open display.*type @"),
    ],
)
def test_a_clipboard_with_no_image_says_why(xclip, tmp_path, script, message):
    xclip(script)
    with pytest.raises(UsageError, match=message):
        clipboard.save_image(conversation(tmp_path))


def test_a_missing_clipboard_program_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match="needs xclip"):
        clipboard.save_image(conversation(tmp_path))


def test_a_program_that_a_sandboxed_cell_could_write_is_not_run(xclip, project, home):
    xclip(f"touch {home}/ran", project / "bin")
    with pytest.raises(UsageError, match="a cell could have written"):
        clipboard.save_image(conversation(project, "workspace"))
    assert not (home / "ran").exists()
