"""How calls and their output look."""

import contextlib
import json
import re
from typing import Any

from rich.text import Text

from lazarus.data.clock import duration
from lazarus.data.results import Cut, Report
from lazarus.data.text import one_line, plain
from lazarus.events import CallFinished, CallStarted
from lazarus.frontends.terminal import diff_rows, rows, status_rows
from lazarus.frontends.terminal.rows import styled
from lazarus.worker.environment import describe_exit

_CODE_LINES = 10
_OUTPUT_LINES, _DIFF_LINES = (2, 5), (20, 4)
"""How many lines are shown from the start and from the end."""
_LIVE_LINES = 5
_CODE, _OUTPUT = styled("┃ ", "blue"), styled("│ ", "dim")
_DONE, _FAILED = styled("✓ ", "green"), styled("✗ ", "red")
_HUNK = re.compile("@@ .*@@")
_INTERRUPTION = re.compile(r"Traceback \(most recent call last\):\n(?: .*\n)*KeyboardInterrupt\s*\Z")
_LABELS = {"check": "# your command", "holdout": "# your hidden check", "start_new_loop": "# handoff"}


def call(event: CallStarted, width: int, *, whole: bool) -> list[str]:
    from lazarus.frontends.terminal.markdown import Highlighter

    if not event.code:
        return rows.wrap(styled(_describe(event)), width, _CODE, _CODE)
    lines = event.code.strip("\n").split("\n")
    if event.tool in _LABELS:
        lines.insert(0, _LABELS[event.tool])
    hidden = 0 if whole or len(lines) <= _CODE_LINES + 1 else len(lines) - _CODE_LINES
    python, shell = Highlighter("python"), Highlighter("bash")
    script = event.tool in ("check", "holdout") or event.code.startswith(("%%bash", "%%sh"))
    texts = [
        (shell if script or line.lstrip().startswith("!") else python).line(line)
        for line in lines[: len(lines) - hidden]
    ]
    if hidden:
        texts.append(rows.more_lines(hidden, "Ctrl-O"))
    return rows.beside(_CODE, texts, width, whole=whole)


def draft(code: str, width: int) -> list[str]:
    """The last lines of a cell that the model is still writing."""
    lines = code.strip("\n").split("\n")[-_CODE_LINES:]
    shown = [rows.paint(_CODE, rows.cut(styled(line, "dim"), width - 2)) for line in lines]
    return ["", *shown] if code else []


def log(output: str, width: int) -> list[str]:
    return rows.beside(
        _OUTPUT, [rows.cut(styled(line), 20_000) for line in _lines(output)], width, whole=True
    )


def live(output: str, width: int) -> list[str]:
    lines = _lines(output)[-_LIVE_LINES:]
    return [rows.paint(_OUTPUT, rows.cut(styled(line, "dim"), width - 2)) for line in lines]


def result(event: CallFinished, width: int, *, whole: bool) -> list[str]:
    report = event.report
    if report is None and event.is_error:
        problem = f"not run: {event.refusal}" if event.refusal else event.text
        return rows.wrap(styled(plain(problem), "red"), width, _FAILED)
    output, cut = (report.output, report.cut) if report else (event.text, None)
    if report and report.state == "cancelled":  # The traceback tells the model where the cell stopped.
        output, cut = _INTERRUPTION.sub("", output), cut and Cut(0, 0, _INTERRUPTION.sub("", cut.tail))
    texts = _output(output, cut, opener(event), whole=whole)
    texts += [styled(f"image: {'/'.join(path.split('/')[-3:])}", "dim") for path in event.images]
    done = rows.beside(_OUTPUT, texts, width, whole=whole)
    if report and report.cut:  # The path is neither cut nor wrapped, so that it can be copied.
        where = styled(f"cut; all of it is in {status_rows.short_path(report.log)}", "dim italic")
        done.append(rows.paint(_OUTPUT, where))
    return done + verdict(report, width)


def verdict(report: Report | None, width: int) -> list[str]:
    mark, words = _verdict(report) if report else (_DONE, styled("done", "dim"))
    return rows.wrap(words, width, mark)


def opener(event: CallFinished) -> str:
    """How to see all of a call."""
    return f"/show {event.job}" if event.job else "Ctrl-O"


def _describe(event: CallStarted) -> str:
    if event.tool in ("job", "wait"):
        with contextlib.suppress(ValueError, AttributeError, RecursionError):
            given: Any = json.loads(event.arguments or "{}")
            waits = event.tool == "wait" or given.get("wait")
            verb = "cancel" if given.get("cancel") else "wait for" if waits else "look at"
            job = "the jobs" if given.get("id") is None else f"job {given['id']}"
            return one_line(f"{verb} {job}", 80)
    return one_line(f"{event.tool} {event.arguments}", 200)


def _output(output: str, cut: Cut | None, opener: str, *, whole: bool) -> list[Text]:
    """The start and end of the output, with a row in place of the rest."""
    head, tail = _lines(output), _lines(cut.tail) if cut else []
    is_diff = any(map(_HUNK.match, head + tail))
    first, last = _DIFF_LINES if is_diff else _OUTPUT_LINES
    gap: list[Text] = []
    if cut:
        gap = [rows.left_out("too long to show", opener)]
        if not whole:
            head, tail = head[:first], tail[-last:]
    elif not whole and len(head) > first + last + 1:
        gap = [rows.more_lines(len(head) - first - last, opener)]
        head, tail = head[:first], head[-last:]
    colour, usual = diff_rows.patch_line if is_diff else styled, "" if whole else "dim"
    return [*(colour(line, usual) for line in head), *gap, *(colour(line, usual) for line in tail)]


def _lines(output: str) -> list[str]:
    text = plain(output).lstrip("\n").rstrip()
    return text.split("\n") if text else []


def _verdict(report: Report) -> tuple[Text, Text]:
    """The mark and the words below a cell. A command that fails raises nothing, but earns a ✗ too."""
    seconds = round(report.seconds, 1)
    elapsed = duration(seconds) if seconds >= 10 else f"{seconds:.1f}s" if seconds else ""
    if report.state == "running":
        return styled("… ", "yellow"), styled(f"goes on as job {report.job}", "dim")
    if report.is_error:
        words = f"{report.state} after {elapsed}" if elapsed else report.state
        return _FAILED, styled(f"{words}: {report.detail}" if report.detail else words, "red")
    if failed := [command for command in report.commands if command.status]:
        words = "timed out" if failed[-1].timed_out else describe_exit(failed[-1].status)
        if len(report.commands) > 1:
            words += f" ({one_line(failed[-1].command, 40)})"
        return _FAILED, styled(f"{words} · {elapsed}" if elapsed else words, "red")
    return _DONE, styled(elapsed or "done", "dim")
