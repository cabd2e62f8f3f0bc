"""A session as one page of HTML that needs no network: how it ended, what it tried, and every step."""

import base64
import hashlib
from importlib import resources
from pathlib import Path

from lazarus.data.clock import duration
from lazarus.data.errors import LazarusError
from lazarus.data.text import count
from lazarus.subcommands.export.report import changes, markup
from lazarus.subcommands.export.report.markup import Content, Html, tag
from lazarus.subcommands.export.report.plot import plot
from lazarus.subcommands.export.report.story import Row, Story
from lazarus.subcommands.export.stored import StoredSession
from lazarus.subcommands.export.summary import Summary, moment
from lazarus.subcommands.export.work import headline

_FILES_AT_THE_TOP = 6


def page(stored: StoredSession) -> str:
    story = Story()
    for record in stored.priced_records():
        story.add(record)
    summary, goals = Summary(stored, story.timeline), story.timeline.goals
    for run in goals:
        for attempt, when in zip(run.attempts.measurements, run.moments, strict=True):
            if attempt.kind != "start":
                story.row_at[when.position].verdict = changes.badge(attempt)
    title = headline(summary.turn.task, 140) if summary.turn else "A session with no task"
    sections = {
        "Progress": plot(story),
        "Attempts": [changes.attempts_of(stored, story, run) for run in reversed(goals)],
        "Changes": _changes(stored, summary),
        "Reply": _reply(summary),
        "Tasks": _tasks(story, summary, title),
        "Handoffs": _handoffs(story),
        "Steps": _steps(story),
    }
    sections = {name: content for name, content in sections.items() if content}
    style, script = (
        resources.files(__name__).joinpath(f"page.{end}").read_text("utf-8") for end in ("css", "js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="generator", content="Lazarus"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{title} · Lazarus"),
        tag("style", Html(style)),
    )
    body = tag(
        "body",
        _header(story, summary, title),
        (tag("p.notice", problem) for problem in stored.problems),
        _answers(summary),
        tag("nav", (tag("a", name, href=f"#{name.lower()}") for name in sections)),
        (tag("section", tag("h2", name), content, id=name.lower()) for name, content in sections.items()),
        tag("script", Html(script)),
    )
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def _header(story: Story, summary: Summary, title: str) -> Html:
    timeline, (tone, status) = story.timeline, summary.status(summary.turn)
    header = timeline.state.header
    facts = [str(timeline.state.settings.get("model") or "")]
    facts += [f"began {moment(header.time)}"] if header else []
    facts.append(f"last active {moment(timeline.last_active)}")
    place = f"Lazarus · {Path(header.root).name} · {header.id}" if header else "Lazarus"
    line = tag("p.facts", tag(f"span.status.{tone}", status), (tag("span", fact) for fact in facts if fact))
    return tag("header", tag("p.dim", place), tag("h1", title), line)


def _answers(summary: Summary) -> Html:
    def answer(name: str, question: str, *content: Content) -> Html:
        return tag("section.card.padded", tag("h2", question), content, id=name)

    steps = (tag("li", tag("span.dim", what), tag("code", command)) for what, command in summary.next_steps())
    return tag(
        "div.answers",
        answer("outcome", "Did it work?", _outcome(summary)),
        answer("certainty", "How sure is that?", _certainty(summary)),
        answer("files", "What changed?", _changed_files(summary)),
        answer("next", "What do I do next?", tag("ul.commands", steps)),
    )


def _outcome(summary: Summary) -> Content:
    figures = (
        tag("div", tag("dt", each.name), tag("dd.value", each.value), tag("dd.dim", each.remark))
        for each in summary.figures()
    )
    parts: list[Content] = [tag("p.written", line) for line in summary.outcome()]
    parts.append(
        tag("p.facts", (tag("span", f"{demand} ", tag("code", text)) for demand, text in summary.aim()))
    )
    if failure := summary.failure():
        parts += [tag("p.bad", tag("code", failure[0]), " still fails"), markup.output(failure[1])]
    return parts, tag("dl.figures", figures)


def _certainty(summary: Summary) -> Content:
    parts: list[Content] = [tag("p", " ".join(summary.certainty()))] if summary.certainty() else []
    for heading, name, holds in (
        ("Verified on the final files", "holds", True),
        ("Not verified", "open", False),
    ):
        found = [each for each in summary.verifications() if each.holds == holds]
        items = (
            tag("li", each.what, " ", tag("code", each.command) if each.command else "") for each in found
        )
        parts += [tag("h3", heading), tag(f"ul.{name}", items)] if found else []
    warnings = [tag("p.notice.written", text) for text in summary.warnings]
    return parts, markup.folded(
        "warnings", count(len(warnings), "warning"), warnings[-50:]
    ) if warnings else ""


def _changed_files(summary: Summary) -> Content:
    listed, remarks = summary.changes, [tag("p.dim", remark) for remark in summary.remarks]
    if not listed:
        return remarks or tag("p", "No files changed.")
    total = markup.counts(sum(each.added or 0 for each in listed), sum(each.removed or 0 for each in listed))
    largest = sorted(listed, key=lambda each: -(each.added or 0) - (each.removed or 0))[:_FILES_AT_THE_TOP]
    items = (tag("li", markup.path(each.path), markup.counts(each.added, each.removed)) for each in largest)
    link = tag("a", count(len(listed), "file"), href="#changes")
    return tag("p", link, " ", total), tag("ul.paths", items), remarks


def _changes(stored: StoredSession, summary: Summary) -> Content:
    if not (summary.own and summary.changes):
        return ""
    try:
        return tag("div.card", changes.files(stored, summary.own.before, summary.own.after))
    except LazarusError as error:
        return tag("p.notice", f"The changes cannot be shown: {error}")


def _reply(summary: Summary) -> Content:
    text, caveat = summary.reply()
    if not text:
        return ""
    heading = tag("h3", "What the model says. Lazarus has not checked this.")
    return tag("p.notice", caveat) if caveat else "", tag("div.card.padded", heading, markup.prose(text))


def _tasks(story: Story, summary: Summary, title: str) -> Content:
    """Each task with its own status. One that the title has in full needs no section."""
    turns, rows = story.timeline.turns, list[Html]()
    if len(turns) < 2 and all(turn.task.strip() == title and not turn.follow_ups for turn in turns):
        return ""
    for number, turn in enumerate(turns, 1):
        tone, status = summary.status(turn)
        line = tag("span.label", str(number)), tag("span.title", headline(turn.task, 200))
        texts = (tag("p.written", text) for text in (turn.task, *turn.follow_ups))
        link = tag("p", tag("a", "Go to its steps", href=f"#row-{story.row_at[turn.began.position].number}"))
        rows.append(markup.folded("task", [line, tag(f"span.badge.{tone}", status)], texts, link))
    return tag("div.card", rows)


def _handoffs(story: Story) -> Content:
    notes = [
        markup.folded(
            "row",
            [tag("span.title", f"Handoff {number}"), tag("span.at", duration(row.at))],
            story.rows[row.number - 1].body,
            tag("p", tag("a", "Go to this reset", href=f"#row-{row.number}")),
            open="" if reset is story.resets[-1][1] else None,
        )
        for number, (row, reset) in enumerate(story.resets, 1)
        if reset.handoff
    ][::-1]
    earlier = tag("details.card", tag("summary", count(len(notes) - 1, "earlier note")), notes[1:])
    return [tag("div.card", notes[0]), earlier if notes[1:] else ""] if notes else ""


def _steps(story: Story) -> Content:
    """The rows, in a group for each context."""
    starts = [0 if story.rows[0].body else 1, *(row.number for row, _ in story.resets), len(story.rows)]
    groups: list[Html] = []
    for number in range(1, len(starts)):
        rows = story.rows[starts[number - 1] : starts[number]]
        steps = count(sum(row.kind.startswith("step") for row in rows), "step")
        times = f"{duration(rows[0].at)} to {duration(rows[-1].at)}" if rows else ""
        summary = tag("summary", tag("span.title", f"Context {number} · {steps}"), tag("span.at", times))
        is_open = len(story.rows) < 100 or number == len(starts) - 1
        groups.append(tag("details.card.group", summary, map(_row, rows), open="" if is_open else None))
    search = tag(
        "input", type="search", placeholder="Search the steps", aria_label="Search the steps", hidden=""
    )
    return search, tag("output.dim"), groups


def _row(row: Row) -> Html:
    marks = [tag("span.badge.bad", ", ".join(row.failures))] if row.failures else []
    marks += [markup.counts(row.added, row.removed)] if row.added or row.removed else []
    marks += [tag("span.badge", "image")] if row.has_image else []
    line = tag("span.label", row.label), tag("span.title", row.title), marks, row.verdict
    at = tag("span.at", duration(row.at))
    return markup.folded(f"row.{row.kind}", [line, at], row.body or row.title, id=f"row-{row.number}")
