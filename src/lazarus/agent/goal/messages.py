"""What the model is told about its goal, and what the user is told when the run ends."""

from collections.abc import Sequence
from pathlib import Path

from lazarus.agent import results
from lazarus.agent.goal.commands import Evidence
from lazarus.agent.goal.files import Returned, restore_command
from lazarus.data.goal import Goal
from lazarus.data.measurements import GoalResult, Measurement
from lazarus.data.results import FileChange, Report
from lazarus.data.text import clip, count, one_line
from lazarus.goal import wording
from lazarus.goal.rules import Attempts
from lazarus.journal import transcript
from lazarus.journal.state import State

QUESTION_GIVING_UP = (
    "[Not yet. Is there a way that you have not tried, or a part that can still be done? Would ask(question)"
    " settle it? If the task really cannot be done honestly, call give_up(reason) again in your next reply.]"
)
GAVE_UP = "[The run ends on the best files, and the user gets your reason.]"
CLOSING_ROUND = (
    "[The run is ending on these files. Redo anything that the user asked for, or any tidying, that went with"
    " the work that was taken back. Start no new idea. Then report on the files as they are now.]"
)
_LISTED_ATTEMPTS = 30
_PASSING_OUTPUT = 600
_SHOWN_FAILURES = 5
_LAST_HANDOFF = 4000


def goal(goal: Goal) -> str:
    lines = ["# The goal"]
    if goal.until:
        lines.append(f"This command must pass: {goal.until}")
    if goal.score:
        source = f"what {goal.score_pattern!r} finds in the output of" if goal.score_pattern else ""
        target = "" if goal.target is None else f" The target is {wording.number(goal.target)}."
        lines.append(f"The score is {source or 'the number on the last line of'} this command: {goal.score}")
        lines.append(f"{'Lower' if goal.minimize else 'Higher'} is better.{target}")
    if goal.check:
        lines.append(f"Work counts only if this check passes too: {goal.check}")
    if goal.junit:
        lines.append(
            f"Tests are read from {goal.junit}; test_results() lists them with .name, .status and .message."
            " One that ran at the start and is skipped or gone counts as failing."
        )
    lines += _limits_on_files(goal)
    if goal.holdout:
        lines.append("A hidden check must pass too. You will learn only whether it did.")
    if goal.setup and goal.has_commands:
        lines.append(f"The files must also pass in a clean copy, without ignored files, after: {goal.setup}")
    if goal.review:
        lines.append("When you are done, the work is reviewed against the task in a fresh context.")
    if goal.has_commands:
        lines.append(
            'The host measures when you reply without a call, and when a cell calls score("what I changed"),'
            " which runs the commands above, allows for noise, prints a verdict and keeps the files. Call it"
            " after each idea; the note becomes a commit's subject."
            " The run ends on the latest files that are not shown to be worse than the best;"
            " restore_best() returns to them now. If attempt N turns out wrong, undo its change and call"
            " score(why, withdraw=N). Solve the real problem: don't special-case or weaken what measures it."
        )
    lines.append(
        "In a cell, ask(question) returns the user's answer, or None. If the task cannot be done honestly,"
        " call give_up(reason): that is a good answer, and a false success is not."
    )
    return "\n".join(lines)


def _limits_on_files(goal: Goal) -> list[str]:
    lines: list[str] = []
    if goal.only:
        lines.append(f"Only these paths may change, so any new tests go there too: {', '.join(goal.only)}")
    if goal.protect:
        elsewhere = "" if goal.only else " New tests go outside them."
        lines.append(f"Don't edit or add to these: {', '.join(goal.protect)}.{elsewhere}")
    if lines:
        lines[-1] += "\nChanges against these rules are put back before each measurement."
    return lines


def reminder(state: State, *, with_attempts: bool = True) -> str:
    """The goal and the attempts, for a reset. It has the goal's task, unless the reset has that."""
    attempts = state.goal
    assert attempts is not None
    task, parts = attempts.goal.task, [goal(attempts.goal)]
    if all(request[0].text != task for request in (*state.cut_short, state.request) if request):
        parts.insert(0, f"# The task that the goal was set for\n{task}")
    if with_attempts and attempts.goal.has_commands:
        parts.append(_list_of(attempts))
    return "\n\n".join(parts)


def _list_of(attempts: Attempts) -> str:
    listed = {
        0,
        attempts.best_number or 0,
        *(each.attempt for each in attempts.measurements[-_LISTED_ATTEMPTS:]),
    }
    listed &= set(range(len(attempts.measurements)))
    lines = ["# Attempts. Don't repeat a dead end"]
    for each in (attempts.measurements[number] for number in sorted(listed)):
        mark = {"better": " (a gain)", "worse": " (a dead end)"}.get(each.verdict or "", "")
        if each.attempt == attempts.best_number:
            mark = " (best)"
        elif each.verdict == "same" and each.attempt and each.noisy:
            mark = " (not compared)" if each.put_off else " (not shown to differ)"
        lines.append(f"{each.attempt}. {wording.result(each)}{mark}: {each.note}")
    if left_out := len(attempts.measurements) - len(listed):
        lines.append(f"({left_out} more are left out. recall() finds them.)")
    return "\n".join(lines)


def measured(record: Measurement, evidence: Evidence, attempts: Attempts) -> str:
    """One measurement: a line with the figures, and then as much output as helps."""
    if not attempts.goal.has_commands:
        return _put_back(record)
    event = transcript.measured(record, attempts)
    heading = f"{wording.name(event)}: {wording.attempt(event)}"
    if record.verdict == "worse" and not record.stays and record.kind != "again":
        heading += f", in attempt {attempts.best_number}"
    remarks = _remarks(record, attempts)
    lines = [f"[{' '.join([f'{heading}.', *remarks])}]", _put_back(record)]
    if record.tests:
        lines += wording.tests(record.tests)
        failures = [case for case in evidence.cases if case.status in ("failed", "not_loaded")]
        failures.sort(key=lambda case: case.name not in record.tests.broken_names if record.tests else False)
        lines += [f"FAILED {case.name}: {clip(case.message, 400)}" for case in failures[:_SHOWN_FAILURES]]
        if failures:
            return "\n".join(filter(None, lines))
    for command, report in evidence.reports:
        is_score = command == attempts.goal.score
        if report.is_error or (record.problem and (is_score or (attempts.goal.junit and not record.tests))):
            lines.append(f"$ {command}\n{results.job(report)}")
        elif is_score and "\n" in report.output.strip():
            lines.append(clip(results.output(report).strip(), _PASSING_OUTPUT))
    return "\n".join(filter(None, lines))


def _remarks(record: Measurement, attempts: Attempts) -> list[str]:
    remarks: list[str] = []
    if record.stays:
        remarks.append(
            "It is worse than the best before it, and stays as the best, since it may hold work that was"
            f" asked for. If it was only an experiment, call score(why, withdraw={record.attempt}) and"
            " restore_best()."
        )
    elif record.verdict == "worse" and record.passed and attempts.next_answer_stays:
        remarks.append(
            "Keep what the user asked for or what is a repair: your next answer stays even if worse."
        )
    if attempts.reaches_goal(record):
        remarks.append("This meets the goal.")
    if record.verdict == "better" and attempts.is_too_good(record.score):
        remarks.append(f"{wording.TOO_GOOD} Check that it is real, and withdraw it if it is not.")
    return remarks


def _put_back(record: Measurement) -> str:
    paths = wording.paths(record.put_back)
    return paths and f"[You had changed protected paths, which were put back: {paths}]"


def go_on(attempts: Attempts, budget_left: str) -> str:
    goal = attempts.goal
    replies = count(max(1, goal.patience - attempts.stalls), "more reply", "more replies")
    ending = f"The run ends after {replies} with no call and no progress"
    if goal.is_open_ended:
        advice = f"Try for a better score. {ending}, so if you have no idea left, repeat your report briefly."
    elif attempts.stalls:
        advice = (
            "The goal is not met yet. Find out why before you try again, or try another way. If it cannot be"
            f" met honestly, call give_up(reason). {ending}."
        )
    else:
        advice = "The goal is not met yet. Go on."
    return f"[{advice}{f' Left: {budget_left}.' if budget_left else ''}]"


def fresh_start(state: State, told: str) -> str:
    handoff = clip(state.handoff, _LAST_HANDOFF).replace("# Your handoff", "# Your last handoff", 1)
    why = "# No progress\nYour last answers gained nothing, so you start fresh. Try another way."
    return "\n\n".join(filter(None, [reminder(state), handoff, f"{why}\n{told}"]))


def review(state: State, changes: Sequence[FileChange] | None) -> str:
    listed = [f"{change.kind}: {one_line(change.path, 200)}" for change in (changes or ())[:200]]
    if changes and len(changes) > len(listed):
        listed.append(f"and {len(changes) - len(listed)} more")
    files = "\n".join(listed) or ("They are not known." if changes is None else "None.")
    return (
        f"{reminder(state, with_attempts=False)}\n\n# The files that have changed\n{files}\n\n# Review\n"
        "The work was said to be done. Don't take that on trust. Go through the task's requirements one by"
        " one, check each against the files, by running code where you can, and finish what is missing or"
        " wrong. Change nothing else: the run ends when a review changes no file. Then give the final report"
        " for the user, of the whole work, with anything that is not done."
    )


def rejected(problem: str, reports: Sequence[tuple[str, Report]]) -> str:
    heading = f"[The work is not done: {problem}. Those files no longer count. Mend the cause.]"
    return "\n".join([heading, *(f"$ {command}\n{results.job(report)}" for command, report in reports)])


def returned(target: Measurement, done: Returned) -> str:
    """For the model and the user alike."""
    text = f"The files are now those of attempt {target.attempt}: {wording.result(target)}."
    if done.changed_paths:
        text += f" That changed {wording.paths(done.changed_paths)}. To bring them back: {done.command}"
    if done.left_paths:
        text += f"\nThese could not be changed, and stay: {wording.paths(done.left_paths)}."
    if done.git_moves:
        text += f"\nGit's own state stays as it is: {wording.paths(done.git_moves)}."
    return text


def summary(attempts: Attempts, found: GoalResult, state: State, folder: Path) -> str:
    """For the user: what the run ends on. `found` lacks only this text."""
    goal, final = attempts.goal, attempts.latest
    lines = [found.gave_up and f"The model gave up: {found.gave_up}"]
    if found.attempt is not None and goal.has_commands:
        lines += _about_final_files(attempts, found)
        if (better := attempts.outranked_for_the_user()) and better.files:
            name = checkpoint_name(state, better)
            lines.append(
                f"Attempt {better.attempt} was better ({wording.result(better)}), but the later work stays,"
                f" since you may have asked for it. To return to it: {restore_command(folder, name)}"
            )
    if attempts.last_rejection:
        versions = count(len(attempts.rejected_ids), "version")
        lines.append(
            f"A final check refused {versions} of the work, the last because {attempts.last_rejection}."
        )
    if "holdout" in found.verified:
        lines.append("The hidden check passes.")
    if "setup" in found.verified:
        lines.append("The files pass in a clean copy too.")
    if found.reviewed:
        # Without checkpoints, nobody can tell what the review changed.
        effect = ", and that review changed nothing" if final and final.files else ""
        lines.append(f"The work was reviewed by the model in a fresh context{effect}.")
    if found.too_good and final:
        lines.append(wording.TOO_GOOD)
    if found.taken_back:
        lines.append(
            f"Taken back: {wording.paths(found.taken_back)}. To bring them back: {found.undo_command}"
        )
    if found.put_back:
        lines.append(f"Protected paths that were put back: {wording.paths(found.put_back)}.")
    return "\n".join(filter(None, lines))


def _about_final_files(attempts: Attempts, found: GoalResult) -> list[str]:
    assert found.attempt is not None
    goal, final, kept = attempts.goal, attempts.latest, attempts.measurements[found.attempt]
    action = "were returned to" if found.taken_back else "are those of"
    lines = [f"The files {action} attempt {kept.attempt}: {wording.result(kept)}."]
    start = attempts.measurements[0]
    is_unchanged = kept.identity != "" and kept.identity == start.identity
    if not goal.is_scored and not any(each.passed for each in attempts.measurements):
        lines = [f"No attempt met the goal. These are the latest files: {wording.result(kept)}."]
    elif is_unchanged and not found.taken_back:
        lines = [f"The files are as they were at the start: {wording.result(kept)}."]
    if goal.score:
        gain = final.gain if final and final.kind == "again" else None
        if gain:
            pairs = f", in {gain.pairs} fresh pairs of runs" if gain.pairs else ""
            shown = wording.gain(gain, minimize=goal.minimize)
            lines.append(f"That is {shown} than at the start ({wording.number(gain.start)}){pairs}.")
        elif is_unchanged:
            lines.append(f"{wording.NO_GAIN}.")
        else:
            lines.append(f"{wording.NO_GAIN}. At the start: {wording.result(start)}.")
    if found.tests:
        lines += [f"{line}." for line in wording.tests(found.tests)]
    return lines


def plateau(goal: Goal) -> str:
    answers = count(goal.patience, "answer").removeprefix("1 ")
    return f"The model's work does not meet the goal, and its last {answers} made no progress."


def how_to_restore(state: State, folder: Path) -> str:
    """For the user, after a cancel or a failure. Empty if there is no attempt that is worth returning to."""
    best = state.goal.kept if state.goal else None
    if not (best and best.files and best.passed and state.goal and state.goal.goal.has_commands):
        return ""
    return (
        f"The files were left as they are. The best so far is attempt {best.attempt}"
        f" ({wording.result(best)}). To return to it: {restore_command(folder, checkpoint_name(state, best))}"
    )


def checkpoint_name(state: State, attempt: Measurement) -> str:
    """It is not always the attempt's number: after an undo, numbers are used again."""
    same = [each for each in state.ledger.files.named if each.files == attempt.files]
    return min(same, key=lambda each: abs(each.time - attempt.time)).name
