"""The parts of the report that show diffs: the session's whole change, and each attempt of its goals."""

import math
from collections.abc import Sequence

from lazarus.data.clock import duration
from lazarus.data.errors import LazarusError
from lazarus.data.measurements import Measurement
from lazarus.data.results import FileChange
from lazarus.data.text import count
from lazarus.goal import wording
from lazarus.goal.rules import Attempts
from lazarus.subcommands.export import work
from lazarus.subcommands.export.report import markup
from lazarus.subcommands.export.report.markup import Content, Html, tag
from lazarus.subcommands.export.report.story import Story
from lazarus.subcommands.export.stored import StoredSession
from lazarus.subcommands.export.timeline import GoalRun

_MOST_FILES = 300
_LISTED_ATTEMPTS = 15
_ATTEMPTS_WITH_DIFFS = 200
_LINES_FOR_AN_ATTEMPT = 400


def files(stored: StoredSession, before: str, after: str, *, most_lines: int | None = None) -> Content:
    """A row for each changed file, which unfolds to its diff. A renamed file has one row."""
    changes, diff = stored.checkpoints.changes(before, after), stored.checkpoints.diff(before, after, True)
    stored.learn_secrets_in(diff.text.encode(errors="replace"))
    diff = diff.masked()
    old_paths = {file.path: file.old_path for file in diff.files if file.old_path}
    changes = [change for change in changes if change.path not in old_paths.values()]
    is_short = len(changes) <= 5 and diff.text.count("\n") <= 70
    rows: list[Html] = []
    for change in changes[: _MOST_FILES if most_lines is None else 20]:
        texts = [file.text for file in diff.files if file.path == change.path and "\n@@" in file.text]
        shown: list[Content] = [
            markup.diff(text, most_lines and most_lines // len(changes[:20])) for text in texts
        ]
        title = _file_title(change, old_paths.get(change.path, ""), texts)
        body = shown or tag("p.dim", "There is no text diff of this file.")
        if most_lines is None:
            rows.append(markup.folded("file", title, body, open="" if is_short and texts else None))
        else:  # A folded part cannot hold another.
            rows.append(tag("div.file", tag("p", title), shown))
    remarks = diff.remarks + (
        [f"{count(len(changes) - len(rows), 'more file')}"] if most_lines and changes[20:] else []
    )
    return rows, [tag("p.dim.remark", remark) for remark in remarks]


def _file_title(change: FileChange, old_path: str, texts: Sequence[str]) -> Content:
    if not old_path:
        kind = "" if change.kind == "modified" else tag("span.badge", change.kind)
        return markup.path(change.path), kind, markup.counts(change.added, change.removed)
    hunks = "".join(text[text.index("\n@@") :] for text in texts)
    counts = markup.counts(hunks.count("\n+"), hunks.count("\n-")) if hunks else ""
    return markup.path(change.path, old_path), tag("span.badge", "renamed"), counts


def kind_of(attempt: Measurement) -> str:
    """The class that gives an attempt its colour, in the table, the plot and the list of steps."""
    if attempt.attempt == 0 or (attempt.verdict != "better" and attempt.score is None and not attempt.passed):
        return "same" if attempt.attempt == 0 else "fail"
    return "better" if attempt.stays else attempt.verdict or "same"


def badge(attempt: Measurement) -> Html:
    shown = "passes" if attempt.passed else "withdrawn" if attempt.problem == "withdrawn" else "fails"
    shown = shown if attempt.score is None else wording.number(attempt.score)
    return tag(f"span.badge.{kind_of(attempt)}", shown)


def attempts_of(stored: StoredSession, story: Story, run: GoalRun) -> Content:
    """Of many attempts, the largest gains are listed, and the rest unfold."""
    attempts, everything = run.attempts, run.attempts.measurements
    gains = attempts.gains()
    largest = sorted(gains, key=lambda each: _size_of_gain(attempts, each), reverse=True)[:_LISTED_ATTEMPTS]
    notable = {0, len(everything) - 1, attempts.kept_number or 0, *(each.attempt for each in largest)}
    by_interest = dict.fromkeys([*notable, *(each.attempt for each in [*gains, *reversed(everything)])])
    with_diffs = set(list(by_interest)[:_ATTEMPTS_WITH_DIFFS])
    rows = [_attempt(stored, story, run, each, has_diff=each.attempt in with_diffs) for each in everything]
    heading = tag("p.dim", work.headline(run.turn.task, 140)) if len(story.timeline.goals) > 1 else ""
    if len(rows) <= _LISTED_ATTEMPTS:
        return heading, tag("div.card.attempts", rows)
    which = (
        f"The {len(largest)} largest of {len(gains):,} gains" if len(gains) > len(largest) else "The gains"
    )
    return (
        heading,
        tag("p.dim", f"{which}, with the first attempt and the last:"),
        tag("div.card.attempts", (rows[number] for number in sorted(notable))),
        tag("details.card.attempts", tag("summary", f"All {len(rows):,} attempts"), rows),
    )


def _size_of_gain(attempts: Attempts, attempt: Measurement) -> float:
    old, new = attempts.paired_scores(attempt)
    return math.inf if old is None or new is None else abs(new - old)


def _attempt(
    stored: StoredSession, story: Story, run: GoalRun, attempt: Measurement, *, has_diff: bool
) -> Html:
    attempts, moment = run.attempts, run.moments[attempt.attempt]
    rival, is_kept = attempts.rival_of(attempt), attempt.attempt == attempts.kept_number
    title = [
        tag("span.label", str(attempt.attempt)),
        tag("span.title", work.note_of(attempt, 200)),
        tag("span.mark", "kept") if is_kept and (attempt.passed or attempt.score is not None) else "",
        tag("span.change", work.change_of(attempts, attempt)),
        badge(attempt),
    ]
    pairs = f", in {count(attempt.pairs, 'pair')} of runs" if attempt.pairs else ""
    facts = [wording.result(attempt), f"compared with attempt {rival.attempt}{pairs}" if rival else ""]
    link = tag(
        "a", f"step at {duration(moment.seconds)}", href=f"#row-{story.row_at[moment.position].number}"
    )
    body: list[Content] = [tag("p.facts", (tag("span", fact) for fact in facts if fact), link)]
    body += [tag("p.dim", line) for line in (wording.tests(attempt.tests) if attempt.tests else ())]
    if rival and rival.files and attempt.files:
        body.append(_diff_against(stored, rival, attempt, has_diff=has_diff))
    return markup.folded("attempt.kept" if is_kept else "attempt", title, body)


def _diff_against(
    stored: StoredSession, rival: Measurement, attempt: Measurement, *, has_diff: bool
) -> Content:
    if rival.identity == attempt.identity:
        return tag("p.dim", "The files are the same.")
    if not has_diff:
        return tag("pre", f"lazarus diff {stored.name} {rival.attempt} {attempt.attempt}")
    try:
        return files(stored, rival.files, attempt.files, most_lines=_LINES_FOR_AN_ATTEMPT)
    except LazarusError as error:
        return tag("p.dim", f"The diff cannot be shown: {error}")
