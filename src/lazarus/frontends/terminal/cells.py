"""How calls, their output and changes to files look."""

import contextlib
import json
import re
from collections.abc import Sequence
from typing import Any

from rich.text import Text

from lazarus.data.text import one_line, plain
from lazarus.events import CallFinished, CallStarted
from lazarus.frontends.terminal import rows, status
from lazarus.frontends.terminal.rows import duration, styled

_CODE_LINES = 10
_OUTPUT_LINES = 7
_DIFF_LINES = 24
_LIVE_LINES = 5
_CODE, _OUTPUT = styled("┃ ", "blue"), styled("│ ", "dim")
_CONTINUED = styled("↪ ", "dim")
_STATUS = re.compile(r"\[(?:job \d+|check) [a-z ]+ [\d.]+s(?:: (.*))?\](?:\n|$)")
_FAILING = re.compile(r"\[(exit status \d+|killed by SIG\w+|timed out after \S+ s)\]")
_GAP = re.compile(r"^\[\.\.\. \d+ bytes left out, from byte \d+ of (.+) \.\.\.\]$", re.MULTILINE)
_HUNK = re.compile(r"^@@ .*@@", re.MULTILINE)
_LABELS = {"check": "# the check", "start_new_loop": "# handoff"}


def call(event: CallStarted, width: int, *, whole: bool) -> list[str]:
    from lazarus.frontends.terminal.syntax import Highlighter

    if not event.code:
        return rows.wrap(styled(_describe(event)), width, _CODE, _CODE)
    lines = [*filter(None, [_LABELS.get(event.tool)]), *event.code.strip("\n").split("\n")]
    hidden = 0 if whole or len(lines) <= _CODE_LINES + 1 else len(lines) - _CODE_LINES
    python, shell = Highlighter("python"), Highlighter("bash")
    script = event.tool == "check" or event.code.startswith(("%%bash", "%%sh"))
    texts = [
        (shell if script or line.lstrip().startswith("!") else python).line(line)
        for line in lines[: len(lines) - hidden]
    ]
    if hidden:
        texts.append(rows.more_lines(hidden))
    return _gutter(texts, width, _CODE, whole=whole)


def live(output: str, width: int) -> list[str]:
    lines = plain(output).rstrip().split("\n")[-_LIVE_LINES:] if output.strip() else []
    return [rows.paint(_OUTPUT, rows.cut(styled(line, "dim"), width - 2)) for line in lines]


def result(event: CallFinished, width: int, *, whole: bool) -> list[str]:
    text, detail = plain(event.text), ""
    if event.state and (heading := _STATUS.match(text)):
        text, detail = text[heading.end() :], heading[1] or ""
    elif event.is_error and not event.state:
        text, detail = "", text.strip("[]")
    lines = text.strip("\n").rstrip().split("\n") if text.strip() not in ("", "(no output)") else []
    # A command that fails raises nothing, so its cell is done all the same.
    if failing := bool(event.state == "done" and lines and _FAILING.fullmatch(lines[-1])):
        detail = lines.pop().strip("[]")
    is_diff = bool(_HUNK.search(text))
    most = _DIFF_LINES if is_diff else _OUTPUT_LINES
    hidden = 0 if whole or len(lines) <= most + 1 else len(lines) - most
    head = most - 4 if is_diff else 2
    kept, usual = lines[:head] + lines[head + hidden :], "" if whole else "dim"
    texts = [diff_line(line, usual) if is_diff else styled(line, usual) for line in kept]
    # Lines cannot be counted in a text that has a gap already.
    gap = _GAP.search("\n".join(lines[head : head + hidden]))
    texts[head:head] = [
        styled("… too long to show", "dim italic") if gap else rows.more_lines(hidden)
    ] * bool(hidden)
    images = [styled(f"image: {'/'.join(path.split('/')[-3:])}", "dim") for path in event.images]
    done = _gutter(texts + images, width, _OUTPUT, whole=whole)
    if gap:  # The path is neither cut nor wrapped, so that it can be copied.
        done.append(
            rows.paint(_OUTPUT, styled(f"cut; all of it is in {status.short_path(gap[1])}", "dim italic"))
        )
    return done + _verdict(event, detail, width, failing=failing)


def diff_line(line: str, usual: str = "") -> Text:
    if line.startswith(("diff --git", "+++ ", "--- ")):
        return styled(line, usual or "bold")
    return styled(line, {"+": "green", "-": "red", "@": "cyan"}.get(line[:1], usual))


def files(lines: Sequence[str], width: int) -> list[str]:
    """Colour the lines of `wording.file_lines`."""
    done: list[str] = []
    for line in lines:
        text = styled(line.strip())
        text.highlight_regex(r"^[AMD] ", "dim")
        text.highlight_regex(r"(?<=  )\+\d+(?= -\d+)", "green")
        text.highlight_regex(r"(?<=\d )-\d+(?=$|  \()", "red")
        text.highlight_regex(r"\(changed since\)$", "yellow")
        done += rows.wrap(text, width, "  ")
    return done


def _describe(event: CallStarted) -> str:
    if event.tool in ("job", "wait"):
        with contextlib.suppress(ValueError, AttributeError, RecursionError):
            given: Any = json.loads(event.arguments or "{}")
            waits = event.tool == "wait" or given.get("wait")
            verb = "cancel" if given.get("cancel") else "wait for" if waits else "look at"
            job = "the jobs" if given.get("id") is None else f"job {given['id']}"
            return one_line(f"{verb} {job}", 80)
    return one_line(f"{event.tool} {event.arguments}", 200)


def _verdict(event: CallFinished, detail: str, width: int, *, failing: bool) -> list[str]:
    elapsed = duration(event.seconds) if event.seconds >= 0.05 else ""
    if event.state == "running":
        mark, words = styled("… ", "yellow"), styled(f"goes on as job {event.job}", "dim")
    elif failing:
        mark, words = styled("✗ ", "red"), styled(" · ".join(filter(None, (detail, elapsed))), "red")
    elif event.is_error:
        said = ": ".join(filter(None, (" after ".join(filter(None, (event.state, elapsed))), detail)))
        mark, words = styled("✗ ", "red"), styled(said, "red")
    else:
        mark, words = styled("✓ ", "green"), styled(elapsed or "done", "dim")
    return rows.wrap(words, width, mark)


def _gutter(texts: Sequence[Text], width: int, gutter: Text, *, whole: bool) -> list[str]:
    """A row that continues a line is marked, so that it cannot pass for a line of its own."""
    done: list[str] = []
    for text in texts:
        text = text if whole else rows.cut(text, max(width - 2, 110))
        first, *rest = [text] if text.cell_len <= width - 2 else rows.split(text, width - 4)
        done += [rows.paint(gutter, first), *(rows.paint(gutter, _CONTINUED, row) for row in rest)]
    return done
