"""A session as the description of a pull request, in Markdown.

What Lazarus measured stands apart from what the model says, and no text of the model's can pass for the rest.
"""

import re
from collections.abc import Iterable

from markdown_it import MarkdownIt

from lazarus.data import masking
from lazarus.data.text import clip, count, plain, visible
from lazarus.frontends.wording import code_block, code_span
from lazarus.goal import wording
from lazarus.subcommands.export import work
from lazarus.subcommands.export.stored import StoredSession
from lazarus.subcommands.export.summary import Summary
from lazarus.subcommands.export.timeline import Timeline

_MOST_ROWS = 50
_MOST_DEAD_ENDS = 15
_LONGEST_QUOTE = 6000
"""Characters. With these limits the text stays within what GitHub takes for a description."""


def description(stored: StoredSession) -> str:
    timeline = stored.timeline
    summary = Summary(stored, timeline)
    sections = {
        "Task": _tasks(summary, timeline),
        "Measured by Lazarus": _measured(summary),
        "Files": _files(summary),
        "What the model tried": _attempts(summary),
        "What the model says": _reply(summary),
    }
    parts = ["<!-- Written by Lazarus -->"]
    for heading, paragraphs in sections.items():
        parts += [f"## {heading}", *filter(None, paragraphs)] if any(paragraphs) else []
    spent = (each for each in summary.figures() if each.name in ("Time", "Cost", "Steps"))
    facts = [f"{each.name}: {each.value}" + (f" ({each.remark})" if each.remark else "") for each in spent]
    facts.append(f"Model: {timeline.state.settings.get('model') or 'unknown'}")
    return masking.mask("\n\n".join([*parts, "---", _text(" · ".join(facts))]) + "\n")


def _tasks(summary: Summary, timeline: Timeline) -> list[str]:
    if len(timeline.turns) > 1:
        lines = (
            f"{_text(work.headline(turn.task, 200))} (**{summary.status(turn)[1]}**)"
            for turn in timeline.turns
        )
        return [_list(lines)]
    return [_quoted(text) for turn in timeline.turns for text in (turn.task, *turn.follow_ups[:5])]


def _measured(summary: Summary) -> list[str]:
    paragraphs = [f"**{summary.status(summary.turn)[1]}.**", _list(map(_text, summary.outcome()))]
    if aim := summary.aim():
        paragraphs += ["The goal:", _list(f"{demand}: {_code(command)}" for demand, command in aim)]
    if failure := summary.failure():
        paragraphs += [
            f"{_code(failure[0])} still fails:",
            code_block(failure[1], "text") if failure[1] else "",
        ]
    paragraphs.append(_text(" ".join(summary.certainty())))
    for heading, holds in (("Verified on the final files:", True), ("Not verified:", False)):
        found = (each for each in summary.verifications() if each.holds == holds)
        lines = _list(f"{_text(each.what)} {_code(each.command)}".strip() for each in found)
        paragraphs += [heading, lines] if lines else []
    if summary.warnings:
        paragraphs += [
            "Warnings, the latest first:",
            _list((_text(clip(each, 300)) for each in summary.warnings[::-1]), 10),
        ]
    return paragraphs


def _files(summary: Summary) -> list[str]:
    lines = (
        f"{_code(each.path)}: {each.kind}"
        + ("" if each.added is None else f", +{each.added} -{each.removed}")
        for each in summary.changes
    )
    nothing = "No files changed." if summary.own or not summary.remarks else ""
    return [_list(lines) or nothing, *map(_text, summary.remarks)]


def _attempts(summary: Summary) -> list[str]:
    if summary.goal is None:
        return []
    attempts, paragraphs = summary.goal.attempts, list[str]()
    kinds = {"Kept:": attempts.gains(), "Dead ends:": summary.dead_ends()}
    for (heading, listed), most in zip(kinds.items(), (_MOST_ROWS, _MOST_DEAD_ENDS), strict=True):
        lines = (
            f"{_text(work.note_of(each, 150))} (attempt {each.attempt}: "
            f"{_text('; '.join(filter(None, [wording.result(each), work.change_of(attempts, each)])))})"
            for each in listed
        )
        paragraphs += [heading, _list(lines, most)] if listed else []
    made = count(len(attempts.measurements) - 1, "attempt")
    preface = f"The model made {made}. The notes are its own, and the figures are measured."
    return [preface, *paragraphs] if paragraphs else []


def _reply(summary: Summary) -> list[str]:
    text, caveat = summary.reply()
    return [caveat and f"**{caveat}**", _quoted(text)] if text else []


def _list(lines: Iterable[str], most: int = _MOST_ROWS) -> str:
    lines = list(lines)
    rest = [f"and {len(lines) - most:,} more"] if len(lines) > most else []
    return "\n".join(f"- {line}" for line in [*lines[:most], *rest])


def _text(text: str) -> str:
    """One line, in which nothing is markup."""
    return re.sub(
        r"[\\`*\[\]<>&~]|(?<!\w)_|_(?!\w)|^[-+#]", r"\\\g<0>", " ".join(visible(clip(text, 2000)).split())
    )


def _code(text: str) -> str:
    return code_span(visible(text)) if text else ""


def _quoted(markdown: str) -> str:
    """Markdown with HTML or an image could hide text or load something, so it is shown as it was written."""
    markdown = clip(visible(plain(markdown)), _LONGEST_QUOTE)
    tokens = [token for block in MarkdownIt().parse(markdown) for token in (block, *(block.children or ()))]
    if any(token.type in ("html_block", "html_inline", "image") for token in tokens):
        return code_block(markdown, "text")
    return "\n".join(f"> {line}".rstrip() for line in markdown.split("\n"))
