from pathlib import Path

import pytest

from lazarus import events
from lazarus.data.diff import Diff, FilePatch
from lazarus.data.messages import Usage
from lazarus.data.results import CommandResult, Cut, Edit, Report
from lazarus.data.text import plain
from lazarus.frontends.terminal.view import View
from tests.support.driving import play

LINES = "\n".join(f"line{n}" for n in range(40))


def show(*stream, **options):
    view = View(60, **options)
    for event in stream:
        view.show(event)
    return view.frame()


def text(rows):
    return plain("\n".join(rows))


def finished(seconds, outcome="done"):
    return events.TurnFinished(outcome, "", "", (), events.Totals(), seconds)


def result(state="done", seconds=1.0, images=(), **fields):
    report = Report(1, state, seconds, **fields)
    return events.CallFinished("1", "words for the model", report.is_error, 1, state, seconds, images, report)


def test_only_a_long_turn_that_the_user_did_not_stop_rings_the_bell():
    assert show(finished(75)).bell
    assert "Worked for 1m15s" in text(show(finished(75)).finished)
    assert not show(finished(2)).bell
    assert not show(finished(75, "interrupted")).bell


def test_cells_output_and_thinking_are_short_unless_verbose():
    stream = [
        events.ThinkingDelta(LINES),
        events.CallStarted("1", "python", LINES, ""),
        result("failed", 2.0, output=LINES),
    ]
    short = text(show(*stream).finished)
    assert "line20" not in short
    assert short.endswith("│ line39\n✗ failed after 2.0s")
    assert "… 36 more lines of thinking" in short
    assert text(show(*stream, verbose=True).finished).count("line20") == 3


def test_running_output_is_a_short_tail_with_the_last_frame_of_a_progress_bar():
    frame = show(events.CallStarted("1", "python", "x", ""), events.Output("1", f"{LINES}\n10%\r20%\r30%"))
    assert text(frame.live) == "│ line36\n│ line37\n│ line38\n│ line39\n│ 30%"


def test_a_reply_that_starts_again_says_so_and_is_not_shown_a_third_time():
    frame = show(
        events.TextDelta("Hel"),
        events.Retrying("The stream broke.", 2, 1),
        events.TextDelta("Hello"),
        events.Replied("Hello", "", Usage(), 0, events.Totals()),
    )
    assert text(frame.finished) == "\nHel\n\nThe stream broke. The reply starts again.\n\nHello"


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        (CommandResult("make", 2), "exit status 2"),
        (CommandResult("make", -9), "killed by SIGKILL"),
        (CommandResult("make", 124, timed_out=True), "timed out"),
    ],
)
def test_a_cell_with_a_failing_command_is_no_success(command, ending):
    def shown(**fields):
        return text(show(result(**fields)).finished)

    assert shown(output="oops\n", commands=(command,)) == f"│ oops\n✗ {ending} · 1.0s"
    assert shown(commands=(command, CommandResult("ls", 0))) == f"✗ {ending} (make) · 1.0s"
    assert shown(output=f"[{ending}]\n") == f"│ [{ending}]\n✓ 1.0s"


def test_output_that_was_cut_names_its_log_and_is_not_counted():
    shown = text(show(result(output=LINES, cut=Cut(300, 9000, f"{LINES}\nend"), log="/s/1.log")).finished)
    assert "│ line1\n│ … too long to show · /show 1\n│ line36\n" in shown
    assert "│ end\n│ cut; all of it is in /s/1.log\n" in shown
    assert "more lines" not in shown


def test_an_image_is_one_line():
    shown = text(show(result(images=("/s/jobs/3.images/1.png",))).finished)
    assert shown == "│ image: jobs/3.images/1.png\n✓ 1.0s"


def test_a_wrapped_line_of_code_cannot_pass_for_two():
    frame = show(events.CallStarted("1", "python", f"x = '{'a' * 48} # '; run()", ""))
    assert text(frame.finished).split("\n")[1:] == [f"┃ x = '{'a' * 48} #", "┃ ↪ '; run()"]


def test_edits_stand_in_where_there_is_no_patch_and_are_not_shown_twice_where_there_is():
    edited = result(edits=(Edit("/shop/a b.sql", 7, 1, 1, "--- a\n+++ a\n@@ -7 +7 @@\n--- old\n+new"),))
    by_git = "diff --git a/a b.sql b/a b.sql\n--- a/a b.sql\n+++ b/a b.sql\n@@ -7 +7 @@\n--- old\n+new\n"
    patch = Diff((FilePatch("a b.sql", by_git),))
    lines = "  M a b.sql  +1 -1\n    7 --- old\n    7 +new"
    for patches, expected in [
        ([Diff()], f"✓ 1.0s\n{lines}"),
        ([patch], f"✓ 1.0s\n{lines}"),
        ([None, patch], f"✓ 1.0s\n✓ 1.0s\n  The last 2 calls changed:\n{lines}"),
    ]:
        view = View(60)
        view.begin(Path("/shop"))
        for each in patches:
            view.show(edited, each)
        assert text(view.frame().finished) == expected


def test_odd_names_show_once_and_what_a_diff_leaves_out_is_said(agent, model, project):
    code = r"""
write('café"e.txt', "one\r\n")
write("z.txt", "line\n" * 200_000)
open("b", "w").write("\0")
"""
    stream = play(agent, model, code)
    view = View(60)
    view.begin(project)
    finished = next(each for each in stream if isinstance(each, events.CallFinished))
    view.show(finished, agent.cell_changes(finished.id))
    shown = text(view.frame().finished)
    assert "to keep within 512 KiB.\n  A b\n      a binary file\n" in shown
    assert shown.count("e.txt  +1 -0") == 1 and "\\" not in shown
