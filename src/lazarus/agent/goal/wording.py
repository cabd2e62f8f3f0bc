"""How a goal and its measurements are worded, for the model and for the user."""

from collections.abc import Sequence
from pathlib import Path

from lazarus.agent import restore, results
from lazarus.agent.goal.measuring import Measured
from lazarus.data.goal import Goal
from lazarus.data.text import clip, count, first_ten, one_line
from lazarus.journal.attempts import Attempts
from lazarus.journal.records import Measurement
from lazarus.journal.state import State

FRESH_START = "# No progress\nYour last answers gained nothing, so you start fresh. Try another way."
_LISTED_ATTEMPTS = 30
_PASSING_OUTPUT = 600


def goal(goal: Goal) -> str:
    lines = ["# The goal"]
    if goal.until:
        lines.append(f"This command must pass: {goal.until}")
    if goal.score:
        target = "" if goal.target is None else f" The target is {number(goal.target)}."
        better = "Lower" if goal.minimize else "Higher"
        lines.append(f"The score is the last line that this command prints: {goal.score}")
        lines.append(f"{better} is better.{target} The run ends on the files that scored best.")
    if goal.check:
        lines.append(f"Work counts only if this check passes too: {goal.check}")
    if goal.protect:
        lines.append(
            f"These are put back before each measurement, so don't edit them: {', '.join(goal.protect)}"
        )
    lines.append(
        'The host measures when you reply without a call, and when a cell calls score("what I tried"), which'
        " runs the commands above for you, prints the result and keeps the files. Call it after each idea."
        " restore_best() returns the files to the best attempt. If attempt N turns out wrong, undo its"
        " change and call score(why, withdraw=N). Solve the real problem: don't special-case or weaken what"
        " measures it."
    )
    return "\n".join(lines)


def reminder(state: State) -> str:
    """The goal and the attempts, for a reset. It has the goal's task, unless the reset has that."""
    assert state.goal is not None
    task, parts = state.goal.goal.task, [goal(state.goal.goal), attempts(state.goal)]
    if all(request[0].text != task for request in (*state.cut_short, state.request) if request):
        parts.insert(0, f"# The task that the goal was set for\n{task}")
    return "\n\n".join(parts)


def attempts(attempts: Attempts) -> str:
    """The first attempt, the best and the latest. Those that gained nothing are the dead ends."""
    best, lines, so_far = attempts.best, list[str](), None
    listed = {0, best.attempt if best else 0, *(m.attempt for m in attempts.measurements[-_LISTED_ATTEMPTS:])}
    for measurement in attempts.measurements:
        gained = so_far is None or attempts.rank(measurement) > so_far
        so_far = attempts.rank(measurement) if gained else so_far
        if measurement.attempt in listed:
            mark = " (best)" if measurement is best else "" if gained else " (no gain)"
            lines.append(f"{measurement.attempt}. {result(measurement)}{mark}: {measurement.note}")
    if left_out := len(attempts.measurements) - len(lines):
        lines.append(f"({left_out} more are left out. recall() finds them.)")
    return "\n".join(["# Attempts. Don't repeat one that gained nothing", *lines])


def measured(measured: Measured, attempts: Attempts) -> str:
    """One measurement: a line with the figures, and then as much output as helps."""
    record, best = measured.record, attempts.best
    heading = f"Attempt {record.attempt}: {result(record)}."
    if best and best.score is not None and record.kind != "start":
        is_best = best.attempt == record.attempt
        heading += (
            " It is the best so far."
            if is_best
            else f" The best is {result(best)}, in attempt {best.attempt}."
        )
    if (twin := _same_files_other_score(record, attempts)) is not None:
        heading += f" These are the files of attempt {twin.attempt} ({result(twin)}), so the score is noisy."
    if attempts.reaches_goal(record):
        heading += " This meets the goal."
    lines = [f"[{heading}]"]
    if measured.put_back:
        lines.append(
            f"[You had changed protected paths, which were put back: {', '.join(measured.put_back[:20])}]"
        )
    for command, report in measured.reports:
        if report.is_error or (record.problem and command == attempts.goal.score):
            lines.append(f"$ {command}\n{results.job(report)}")
        elif command == attempts.goal.score and "\n" in report.output.strip():
            lines.append(clip(results.output(report).strip(), _PASSING_OUTPUT))
    return "\n".join(lines)


def _same_files_other_score(record: Measurement, attempts: Attempts) -> Measurement | None:
    if not record.files or record.score is None:
        return None
    twins = (other for other in attempts.measurements if other.files == record.files)
    return next((other for other in twins if other.score not in (None, record.score)), None)


def go_on(attempts: Attempts, budget_left: str) -> str:
    goal = attempts.goal
    replies = count(goal.patience - attempts.stalls, "more reply", "more replies")
    ending = f"The run ends after {replies} with no call and no progress"
    if goal.until is None and goal.target is None:
        advice = f"Try for a better score. {ending}, so if you have no idea left, repeat your report briefly."
    else:
        advice = "The goal is not met yet. Go on." + (f" {ending}." if attempts.stalls else "")
    left = f" Left: {budget_left}." if budget_left else ""
    return f"[{advice}{left}]"


def plateau(goal: Goal) -> str:
    answers = count(goal.patience, "answer")
    return f"The model's work does not meet the goal, and its last {answers} made no progress."


def restored(best: Measurement, remarks: list[str]) -> str:
    return "\n".join([f"[The files are now those of attempt {best.attempt}: {result(best)}.]", *remarks[:20]])


def ending(attempts: Attempts, best: Measurement, again: Measurement | None, *, restored: bool) -> str:
    """For the user: what the run ends on."""
    action = "The files were returned to" if restored else "The files are those of"
    text = f"{action} attempt {best.attempt}: {result(best)}."
    if again:
        text += f" Measured again: {result(again)}."
    if best.attempt and attempts.goal.score:
        text += f" At the start: {result(attempts.measurements[0])}."
    return text


def how_to_restore(attempts: Attempts | None, folder: Path) -> str:
    """For the user, after a cancel or a failure. Empty if there is no attempt that is worth returning to."""
    best = attempts.best if attempts else None
    if not (best and best.files and best.passed):
        return ""
    return (
        f"The files were left as they are. The best so far is attempt {best.attempt} ({result(best)})."
        f" To return to it: {restore.command(folder, restore.name_of(folder, best))}"
    )


def replaced_other_work(paths: Sequence[str], command: str) -> str:
    return (
        f"The return to the best attempt replaced changes that were made outside this run: {_some(paths)}."
        f" The files as they were before it are kept: {command}"
    )


def changed_since(paths: Sequence[str], running: Sequence[str], command: str) -> str:
    return (
        f"These files have changed since they were measured: {_some(paths)}. The result may not hold for"
        f" them, as this is still running: {_some(running)}. To return to the measured files: {command}"
    )


def _some(names: Sequence[str]) -> str:
    return first_ten([one_line(name, 100) for name in names])


def result(measurement: Measurement) -> str:
    if measurement.score is None:
        return measurement.problem or "the command passes"
    problem = f", but {measurement.problem}" if measurement.problem else ""
    return f"score {number(measurement.score)}{problem}"


def number(value: float) -> str:
    return f"{value:.10g}"
