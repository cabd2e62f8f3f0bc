"""A session as one page of HTML that needs no network: how it ended, what it tried, and every step."""

import base64
import hashlib
import time
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from pathlib import Path

from lazarus.agent.goal import wording
from lazarus.data.clock import duration
from lazarus.data.errors import LazarusError
from lazarus.data.results import FileChange
from lazarus.data.text import count, one_line
from lazarus.journal import records
from lazarus.journal.attempts import Attempts
from lazarus.machine.checkpoints import Checkpoints
from lazarus.subcommands.export.reading import learn_secrets_in
from lazarus.subcommands.export.report import markup
from lazarus.subcommands.export.report.markup import Content, Html, tag
from lazarus.subcommands.export.report.plot import plot
from lazarus.subcommands.export.report.story import Attempt, Row, Story

_OUTCOMES = {
    "done": ("good", "Done"),
    "failed": ("bad", "Failed"),
    "check_failed": ("bad", "Stopped, and still not passing"),
    "budget": ("warn", "Stopped at its budget"),
    "interrupted": ("warn", "Interrupted"),
}
_LISTED = 15
_MOST_FILES = 300


def page(
    stream: Iterable[records.Record], problems: Sequence[str], folder: Path = Path(), *, is_open: bool = False
) -> str:
    """`is_open` says whether a process holds the session, which tells a run in progress from a dead one."""
    story = Story()
    for record in stream:
        story.add(record)
    changes, diffs = _changes(story, folder)
    title = one_line(story.tasks[0], 140) if story.tasks else "A session with no task"
    sections = {
        "Outcome": _outcome(story, problems),
        "Progress": plot(story),
        "Attempts": [_attempts(goal, attempts) for goal, attempts in reversed(story.goals)],
        "Changes": diffs,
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
        _header(story, title, is_open),
        tag("dl.figures", _figures(story, changes)),
        tag("nav", (tag("a", name, href=f"#{name.lower()}") for name in sections)),
        (tag("section", tag("h2", name), content, id=name.lower()) for name, content in sections.items()),
        tag("script", Html(script)),
    )
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def _header(story: Story, title: str, is_open: bool) -> Html:
    header, end = story.state.header, story.state.end
    if end:
        tone, status = _OUTCOMES[end.outcome]
    elif not story.tasks:
        tone, status = "dim", "No task"
    elif not is_open:
        tone, status = "bad", "Cut off before its end"
    elif story.waiting:
        tone, status = "warn", f"Waiting until {_moment(story.waiting.until)}"
    else:
        tone, status = "dim", "Still running"
    facts = [str(story.state.settings.get("model") or "")]
    facts += [f"began {_moment(header.time)}"] if header else []
    facts += [f"last active {_moment(story.latest.time)}"] if story.latest else []
    place = f"Lazarus · {Path(header.root).name} · {header.id}" if header else "Lazarus"
    line = tag("p.facts", tag(f"span.status.{tone}", status), (tag("span", fact) for fact in facts if fact))
    return tag("header", tag("p.dim", place), tag("h1", title), line)


def _figures(story: Story, changes: Sequence[FileChange]) -> Iterator[Html]:
    def figure(name: str, value: str, remark: Content) -> Html:
        return tag("div.card", tag("dt", name), tag("dd.value", value), tag("dd.dim", remark))

    if story.goals and (best := story.goals[-1][0].best_score) is not None:
        first, latest = (story.goals[-1][1][index].record for index in (0, -1))
        remarks = [] if first.score is None else [f"from {wording.number(first.score)}"]
        remarks += [] if latest.score == best else [f"latest: {wording.result(latest)}"]
        yield figure("Best score", wording.number(best), "; ".join(remarks))
    waited = sum(length for _, length in story.waits)
    yield figure("Time", duration(story.seconds), f"{duration(waited)} of it waiting" if waited else "")
    known = [cost for cost in story.costs if cost is not None]
    cost = f"{'' if known == story.costs else '≥ '}${sum(known):,.2f}" if known else "Unknown"
    yield figure("Cost", cost, count(story.usage.total, "token"))
    yield figure("Steps", f"{story.state.ledger.steps:,}", count(len(story.resets), "reset"))
    if changes:
        lines = markup.counts(sum(c.added or 0 for c in changes), sum(c.removed or 0 for c in changes))
        yield figure("Files changed", f"{len(changes):,}", lines)


def _outcome(story: Story, problems: Sequence[str]) -> Content:
    state = story.state
    parts: list[Content] = [tag("p.notice", problem) for problem in problems]
    if state.end and state.end.error:
        parts.append(tag("p.notice.written", state.end.error))
    if state.request and (len(story.tasks) > 1 or len(story.tasks[0]) > 140):
        asked = [tag("p.written", message.text) for message in state.request]
        parts.append(
            markup.folded("card", ["The latest task: ", one_line(state.request[0].text, 200)], asked)
        )
    if state.last_text.strip():
        parts.append(
            tag("div.card.padded", tag("h3", "The model's last reply"), markup.prose(state.last_text))
        )
    return parts


def _attempts(goal: Attempts, attempts: Sequence[Attempt]) -> Content:
    # Of equal attempts the goal keeps the latest, but the first is the one that made the gain.
    best = max(goal.measurements, key=goal.rank, default=None)

    def table(listed: Sequence[Attempt]) -> Html:
        headings = (tag("th", heading) for heading in ("#", "Result", "What was tried", "At"))
        return tag("table.attempts", tag("tr", headings), map(line, listed))

    def line(attempt: Attempt) -> Html:
        record = attempt.record
        is_best = record is best and (record.passed or record.score is not None)
        note = {"again": "measured again", "done": markup.headline(record.note)}.get(record.kind, record.note)
        return tag(
            "tr.best" if is_best else "tr",
            tag("td.dim", str(record.attempt)),
            tag("td", attempt.verdict),
            tag("td", note, tag("span.bad", f" ({record.problem})") if record.problem else ""),
            tag("td", tag("a", duration(attempt.at), href=f"#row-{attempt.row.number}")),
        )

    terms = {"Until": goal.goal.until, "Score": goal.goal.score, "Check": goal.goal.check}
    terms |= {"Protected": ", ".join(goal.goal.protect)}
    terms |= {"Target": None if goal.goal.target is None else wording.number(goal.goal.target)}
    aim = tag("p.facts", (tag("span", f"{name} ", tag("code", text)) for name, text in terms.items() if text))
    if len(attempts) <= _LISTED:
        return aim, tag("div.card", table(attempts))
    notable = [a for a in attempts[1:] if a.gained or a.record is best or a is attempts[-1]]
    everything = markup.folded("card", f"All {len(goal.measurements):,} attempts", table(attempts))
    return aim, tag("div.card", table([attempts[0], *notable[-_LISTED:]])), everything


def _changes(story: Story, folder: Path) -> tuple[list[FileChange], Content]:
    """From the first checkpoint to the latest. Nothing is read from the project itself."""
    header = story.state.header
    if header is None or len(set(story.checkpoints)) < 2:
        return [], ""
    store, ends = Checkpoints(Path(header.root), header.id), (story.checkpoints[0], story.checkpoints[-1])
    try:
        changes, diff = store.changes(*ends), store.diff(*ends)
    except LazarusError as error:
        return [], tag("p.notice", f"The changes cannot be shown: {error}")
    learn_secrets_in(diff.text.encode(errors="replace"), folder)
    diff = diff.masked()
    remarks = diff.remarks
    files: list[Html] = []
    for change in changes[:_MOST_FILES]:
        texts = [file.text for file in diff.files if file.path == change.path and "\n@@" in file.text]
        kind = "" if change.kind == "modified" else tag("span.badge", change.kind)
        summary = tag("code.title", change.path), kind, markup.counts(change.added, change.removed)
        shown = map(markup.diff, texts) if texts else tag("p.dim", "There is no text diff of this file here.")
        is_small = len(changes) <= 5 and 0 < "".join(texts).count("\n") <= 60
        files.append(markup.folded("file", summary, shown, open="" if is_small else None))
    if not changes:
        remarks.append("The files are as they were at the start.")
    if not story.state.end:
        remarks.append("These are the changes up to the latest checkpoint.")
    return changes, [(tag("p.dim", remark) for remark in remarks), tag("div.card", files) if files else ""]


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
    summary = tag("span.label", row.label), tag("span.title", row.title), row.badges[:4]
    at = tag("span.at", duration(row.at))
    return markup.folded(f"row.{row.kind}", [summary, at], row.body or row.title, id=f"row-{row.number}")


def _moment(seconds: float) -> str:
    return time.strftime("%d %b %Y, %H:%M %Z", time.localtime(seconds))
