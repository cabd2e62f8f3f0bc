"""How results and failures are worded for the model. No other code may depend on these words."""

from collections.abc import Sequence

from lazarus.data.results import Report
from lazarus.data.text import clip, plain
from lazarus.machine.interface import Revivable

RESUMED = "The session was resumed, and old job ids and subprocesses are gone."
INTERRUPTED = "[The user interrupted this turn.]"
ASK_AGAIN = {
    "length": "[Your reply hit the output limit; no call in it ran. Go on, in smaller pieces.]",
    "empty": "[Your reply was empty. Go on with the task, or give your final report.]",
    "call_as_text": "[Your call arrived as plain text, so nothing ran. Make it again, as a real tool call."
    " If that was your final report, give it without the call.]",
    "malformed_call": "[Your call could not be parsed, so nothing ran. Make it again as one tool call with"
    " valid arguments, and shorter if it was long.]",
    "paused": "[Go on.]",
    "recitation": "[Your reply was stopped for reciting published text; nothing ran. Use your own words.]",
}
NOT_RESET = "[Nothing was reset. The handoff must be Python that runs: write your notes as # comments.]"
LAST_CALL_FOR_HANDOFF = (
    "[Call start_new_loop in your next reply, or the chat will be replaced without your handoff.]"
)
HANDOFF_SOON = (
    "[The context is filling up, and you will soon be asked for a handoff. Finish the piece in hand.]"
)
GOAL_DROPPED = "[The user has dropped the goal. Nothing is measured any more.]"
_LISTED_JOBS = 20


def job(report: Report) -> str:
    return f"{status_line(report)}\n{output(report)}".rstrip("\n")


def cell(report: Report) -> str:
    """The result of a call that started a cell. A complete success needs no status line."""
    if report.state != "done" or report.cut:
        return job(report)
    return report.output.rstrip("\n") if report.output.strip() else "(no output)"


def job_list(reports: Sequence[Report]) -> list[str]:
    # A comparison has dozens of runs, and its verdict has said what they gave.
    reports = [report for report in reports if report.state == "running" or not report.check]
    listed = [*(old for old in reports[:-_LISTED_JOBS] if old.state == "running"), *reports[-_LISTED_JOBS:]]
    return [f"{status_line(report, listed=True)} {report.title}" for report in listed]


def status_line(report: Report, *, listed: bool = False) -> str:
    details = ["being interrupted" if report.stopping else "", report.detail]
    if report.background:
        details.append("in the background" if listed else f"in the background: {report.title}")
    if report.time_left is not None and not report.stopping:
        details.append(f"times out in {report.time_left:.0f}s")
    if report.released and report.state == "running":
        details.append("only its last command is left, which frees the interpreter")
    if report.late and not listed:
        details.append("late output, written after its cell ended")
    if report.last:
        details.append(f"any more is only in {report.log}")
    if report.span:
        details.append("bytes {} to {} of {}".format(*report.span))
    name = f"job {report.job}" if report.job else "check"
    line = f"{name} {report.state} {'for' if report.state == 'running' else 'after'} {report.seconds:.1f}s"
    return f"[{line}: {'; '.join(filter(None, details))}]" if any(details) else f"[{line}]"


def output(report: Report) -> str:
    if not (cut := report.cut):
        return report.output
    gap = f"{cut.size} bytes left out, from byte {cut.start} of {report.log}"
    if cut.lines:
        by_job = f"job(id={report.job}, cursor={cut.start}) or " if report.job else ""
        first, last = cut.lines
        gap = f"lines {first}-{last}: {gap} ; get them with {by_job}read(that path, {first}, {last})"
    return f"{report.output}\n[... {gap} ...]\n{cut.tail}"


def not_run(reason: str) -> str:
    return f"[not run: {reason}]"


def users_cell(code: str) -> str:
    return f"[the user runs this in the interpreter; its result follows]\n{code}"


def check_failed(command: str, report: Report, *, may_go_on: bool) -> str:
    advice = "Mend the cause; do not weaken the check." if may_go_on else "The turn ends here."
    return f"[The task is not done: the user's check `{command}` fails. {advice}]\n{job(report)}"


def died(death: str) -> str:
    return f"The interpreter {death}, and what it had started was ended."


def fresh_interpreter(why: str, cwd: str, found: Revivable) -> str:
    lines = [f"{why} The state was lost: the next cell runs in a fresh interpreter, in {cwd}."]
    if found.saved:
        lines.append(clip(f"revive() brings back, as last saved: {_names(found.saved)}", 4000))
    if found.stale:
        lines.append(clip(f"These may be stale: {_by_reason(found.stale)}", 2000))
    if found.lost:
        lines.append(clip(f"Not revivable: {_names(found.lost)}", 2000))
    return plain("\n".join(lines + found.problems[:3]))


def not_saved(names: dict[str, str]) -> str:
    return plain(clip(f"Not saved, so a restart would lose: {_by_reason(names)}.", 2000))


def save_failed(error: str) -> str:
    return f"The variables could not be saved ({error}). Until they are, revive() would give stale values."


def _by_reason(reasons: dict[str, str]) -> str:
    names: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        names.setdefault(reason, []).append(name)
    return "; ".join(f"{', '.join(group)} ({reason})" for reason, group in names.items())


def _names(remarks: dict[str, str]) -> str:
    return ", ".join(f"{name} ({remark})" for name, remark in remarks.items())


def inventory(variables: str, jobs: Sequence[Report], subprocesses: Sequence[str]) -> str:
    titles = {job.title for job in jobs}
    others = [f"subprocess: {plain(command)}" for command in subprocesses if command not in titles]
    return "\n".join([variables, *map(plain, job_list(jobs)[:20]), *others[:20]])


def handoff_request(*, by_user: bool) -> str:
    why = "The user asks for a handoff." if by_user else "The context is nearly full."
    return (
        f"[{why} Call start_new_loop now, with a handoff that lets you go on from the task and that cell"
        " alone. If a job is running, first wait for it or cancel it.]"
    )


def repeated_call(count: int) -> str:
    return (
        f"[The same call has given the same result {count} times. Try another way, or say what blocks you.]"
    )


def partly_undone(remarks: Sequence[str]) -> str:
    lines = "\n".join(remarks[:50])
    return f"[The user took back some work that you no longer see, but not all of it:\n{lines}]"


def budget_left(left: str, *, nearly_spent: bool) -> str:
    warning = (
        " The run stops when that is spent, so leave your work in a good state now." if nearly_spent else ""
    )
    return f"[Left: {left}.{warning}]"
