"""The four things that a reader wants to know of a session: did it work, how sure, what changed, what next.

The report and the description of a pull request both show this. It describes the session's latest files, so
a goal's figures count only for as long as the files are those that were measured. Every verdict and figure
comes from the journal, through `lazarus.goal`.
"""

import contextlib
import time
from typing import Literal, NamedTuple

from lazarus.agent.goal import messages
from lazarus.data.clock import duration
from lazarus.data.errors import LazarusError
from lazarus.data.goal import Goal
from lazarus.data.measurements import Measurement
from lazarus.data.paths import worktree_name
from lazarus.data.results import FileChange
from lazarus.data.text import count, plain
from lazarus.goal import wording
from lazarus.goal.rules import Attempts
from lazarus.machine.handover import OwnWork
from lazarus.subcommands.export import work
from lazarus.subcommands.export.stored import StoredSession
from lazarus.subcommands.export.timeline import Timeline, Turn

Tone = Literal["good", "warn", "bad", "dim"]

_OUTCOMES: dict[str, tuple[Tone, str]] = {
    "done": ("good", "Done"),
    "failed": ("bad", "Failed"),
    "check_failed": ("bad", "Missed its goal"),
    "budget": ("warn", "Stopped at its budget"),
    "interrupted": ("warn", "Interrupted"),
}
_CHECKS = {
    "until": "The goal's command",
    "check": "The check",
    "score": "The score",
    "junit": "The tests' results",
    "holdout": "The hidden check",
    "setup": "A clean copy, set up by",
}
_FAILURE_LINES = 25


class Figure(NamedTuple):
    name: str
    value: str
    remark: str = ""


class Verification(NamedTuple):
    """Whether something was shown to hold for the final files."""

    holds: bool
    what: str
    command: str = ""


class Summary:
    def __init__(self, stored: StoredSession, timeline: Timeline) -> None:
        self._stored = stored
        self._timeline = timeline
        self.turn = timeline.turns[-1] if timeline.turns else None
        self.warnings = list(timeline.warnings)
        self.own: OwnWork | None = None
        self.changes: list[FileChange] = []
        try:
            self.own, self.remarks = work.own_work(stored, to_now=False)
            self.changes = stored.checkpoints.changes(self.own.before, self.own.after) if self.own else []
        except LazarusError as error:
            self.own, self.remarks = None, [f"The changes cannot be shown: {error}"]
        latest = timeline.goals[-1] if timeline.goals else None
        self.goal = latest if latest and not self._files_changed_since(latest.turn) else None
        """The goal whose measurements describe the latest files, if there is one."""
        self._end = self.goal.turn.end if self.goal else None
        self._result = self._end.goal if self._end else None

    def status(self, turn: Turn | None) -> tuple[Tone, str]:
        if turn is None:
            return "dim", "No task"
        if end := turn.end:
            if end.goal and end.goal.gave_up:
                return "bad", "Gave up"
            if end.outcome == "check_failed" and turn.check:
                return "bad", "Its check still fails"
            is_in_vain = (
                end.outcome == "done" and end.goal and not end.gain and self._only_sought_a_gain(turn)
            )
            return ("warn", "Done, with no gain") if is_in_vain else _OUTCOMES[end.outcome]
        if turn is not self.turn or not self._stored.is_open:
            return "bad", "Cut off before its end"
        if waiting := self._timeline.waiting:
            return "warn", f"Waiting until {moment(waiting.until)}"
        return "dim", "Still running"

    def outcome(self) -> list[str]:
        """Did it work? This is what Lazarus found, in sentences."""
        end = self.turn.end if self.turn else None
        lines = [end.error] if end and end.error else []
        if self._result:
            lines += self._result.summary.splitlines()
        elif self.goal:
            lines += self._unconfirmed(self.goal.attempts)
        elif self._timeline.goals:
            lines.append(
                "The files have changed since the goal's last measurement, so its scores no longer apply."
            )
        elif end and not end.error:
            lines.append(
                "The model finished, and the check passes." if self._check_passed() else "The model finished."
            )
        elif self.turn and not end:
            lines.append("The model has not finished.")
        return list(dict.fromkeys(lines))

    def aim(self) -> list[tuple[str, str]]:
        """What the work had to achieve: each demand, and its command."""
        if self.goal is None:
            return [("Must pass", self.turn.check)] if self.turn and self.turn.check else []
        goal = self.goal.attempts.goal
        score = "Minimize" if goal.minimize else "Maximize"
        score += "" if goal.target is None else f", to {wording.number(goal.target)}"
        demands = [("Must pass", goal.until), (score, goal.score), ("Must keep passing", goal.check)]
        demands += [("Protected", " ".join(goal.protect)), ("May change only", " ".join(goal.only))]
        return [(demand, command) for demand, command in demands if command]

    def failure(self) -> tuple[str, str] | None:
        """The command that still fails, and the end of its output."""
        turn, latest = self.turn, self.goal.attempts.latest if self.goal else None
        if turn is None or turn.last_failure is None or (turn.end and turn.end.outcome == "done"):
            return None
        if latest.passed if latest else turn.last_failure is not turn.last_command:
            return None
        command, report = turn.last_failure
        lines = plain(report.cut.tail if report.cut else report.output).strip("\n").split("\n")
        return command, "\n".join(lines[-_FAILURE_LINES:])[-4000:]

    def certainty(self) -> list[str]:
        """How the score was measured."""
        if self.goal is None or not self.goal.attempts.goal.score:
            return []
        attempts, gain = self.goal.attempts, self._end.gain if self._end else None
        if not attempts.repeats:
            return ["Each score comes from one run, and its noise is not known."]
        if attempts.noise is None or attempts.best_score is None:
            lines = ["The score is exact: the same files gave the same score each time."]
        else:
            noise = wording.noise(attempts.noise, attempts.best_score)
            lines = [
                f"The score is noisy ({noise} for one run), so versions were compared in interleaved pairs."
            ]
        if gain and gain.pairs:
            lines.append(f"The gain's range is a 95% interval, from {gain.pairs} fresh pairs at the end.")
        if self._result is None:
            lines.append("The files have had no final comparison with the start, so no gain is claimed.")
        return lines

    def verifications(self) -> list[Verification]:
        if self.goal is None:
            if self.turn and self.turn.check:
                return [Verification(self._check_passed(), _CHECKS["check"], self.turn.check)]
            return [Verification(False, "No command has judged these files. There is only the model's word.")]
        goal, result = self.goal.attempts.goal, self._result
        verified = result.verified if result else self._verified_by_older_release(self.goal.attempts)
        found = [
            # A hidden check stays hidden in a text that the model may come to read.
            Verification(name in verified, what, "" if name == "holdout" else getattr(goal, name))
            for name, what in _CHECKS.items()
            if getattr(goal, name) and (name != "setup" or goal.has_commands)
        ]
        if goal.review:
            found.append(
                Verification(
                    bool(result and result.reviewed), "Reviewed by the model, which is no measurement"
                )
            )
        return found + _never_tried(goal)

    def figures(self) -> list[Figure]:
        timeline, found = self._timeline, list(self._goal_figures())
        waited = sum(length for _, length in timeline.waits)
        found.append(
            Figure("Time", duration(timeline.seconds), f"{duration(waited)} of it waiting" if waited else "")
        )
        known = [cost for cost in timeline.costs if cost is not None]
        cost = f"{'' if known == timeline.costs else '≥ '}${sum(known):,.2f}" if known else "Unknown"
        found.append(Figure("Cost", cost, count(timeline.usage.total, "token")))
        return [*found, Figure("Steps", f"{timeline.state.ledger.steps:,}", count(timeline.resets, "reset"))]

    def reply(self) -> tuple[str, str]:
        """The model's last reply, and what the reader must know about it."""
        timeline = self._timeline
        is_stale = timeline.returned_since_reply or bool(self._result and self._result.stale_answer)
        caveat = "This was written before the files were returned to an earlier version." if is_stale else ""
        return timeline.state.last_text.strip(), caveat

    def dead_ends(self) -> list[Measurement]:
        """An idea that was not shown to differ is none."""
        attempts = self.goal.attempts.measurements if self.goal else []
        return [
            each
            for each in attempts[1:]
            if each.verdict == "worse" and not each.stays and each.kind == "cell"
        ]

    def next_steps(self) -> list[tuple[str, str]]:
        """What to do, and the command that does it."""
        name, state, steps = self._stored.name, self._timeline.state, list[tuple[str, str]]()
        if self._stored.is_running:
            steps += [
                ("Watch it, or steer it", f"lazarus attach {name}"),
                ("Stop it", f"lazarus stop {name}"),
            ]
            return [*steps, ("Read its changes so far", f"lazarus diff {name}")]
        if self._result and self._result.gave_up:
            steps.append(("Answer the model, and go on", f'lazarus --resume {name} --prompt "YOUR ADVICE"'))
        elif state.unfinished:
            steps.append(("Go on with the task", f"lazarus --detach --resume {name}"))
        kept = self.goal.attempts.kept if self.goal and not self._result and state.unfinished else None
        if kept and kept.attempt and kept.passed and self._differ(kept.files, self._timeline.files):
            steps.append(
                (
                    "Or return to the best files",
                    f"lazarus restore {name} {messages.checkpoint_name(state, kept)}",
                )
            )
        if not self.changes or state.header is None:
            return steps or [("Give it another task", f"lazarus --resume {name}")]
        branch = f"lazarus branch {name} lazarus/{state.header.id}"
        if worktree := worktree_name(state.header.root):
            branch = f"lazarus branch {name} && git merge lazarus/{worktree}"
        steps += [("Read the changes", f"lazarus diff {name}"), ("Commit them", branch)]
        return [*steps, ("Describe them for a pull request", f"lazarus export {name} --format md")]

    def _goal_figures(self) -> list[Figure]:
        if self.goal is None:
            return []
        attempts, found = self.goal.attempts, list[Figure]()
        start, latest, gain = attempts.measurements[0], attempts.latest, self._end.gain if self._end else None
        if attempts.goal.score and self._result:
            shown, _, interval = wording.gain(gain, minimize=attempts.goal.minimize).partition(" (")
            found.append(Figure("Gain", shown if gain else "None shown", interval.removesuffix(")")))
        if attempts.goal.score and latest and (score := attempts.latest_score) is not None:
            first, best = gain.start if gain else start.score, attempts.best_score
            remarks = [] if first is None else [f"from {wording.number(first)}"]
            remarks += [] if best is None or best == score else [f"best {wording.number(best)}"]
            found.append(
                Figure("Score" if self._result else "Latest score", wording.number(score), "; ".join(remarks))
            )
        if tests := (self._result and self._result.tests) or (latest and latest.tests):
            remark = f"from {start.tests.passed:,}" if start.tests else ""
            found.append(
                Figure("Tests that pass", f"{tests.passed:,} of {tests.passed + tests.failed:,}", remark)
            )
        return found

    def _unconfirmed(self, attempts: Attempts) -> list[str]:
        """The goal has no result: it still runs, it was cut short, or an older release ran it."""
        start, best, latest = attempts.measurements[0], attempts.best, attempts.latest
        lines = [f"At the start: {wording.result(start)}."]
        if best and best.attempt and (best.passed or best.score is not None):
            lines.append(f"The best so far is attempt {best.attempt}: {wording.result(best)}.")
        if latest and best and latest.attempt != best.attempt:
            lines.append(f"The latest is attempt {latest.attempt}: {wording.result(latest)}.")
        if latest and self._end and self._differ(latest.files, self._timeline.files):
            lines.append("The files have changed since they were last measured.")
        return lines

    def _verified_by_older_release(self, attempts: Attempts) -> tuple[str, ...]:
        latest = attempts.latest
        if not (latest and latest.passed and self._end and self._end.outcome == "done"):
            return ()
        return () if self._differ(latest.files, self._timeline.files) else ("until", "check", "score")

    def _only_sought_a_gain(self, turn: Turn) -> bool:
        goals = (run.attempts.goal for run in self._timeline.goals if run.turn is turn)
        return any(goal.score and goal.is_open_ended for goal in goals)

    def _check_passed(self) -> bool:
        turn = self.turn
        is_done = bool(turn and turn.check and turn.end and turn.end.outcome == "done")
        return is_done and turn is not None and not self._files_changed_since(turn)

    def _files_changed_since(self, turn: Turn) -> bool:
        if turn is not self.turn and (turn.end is None or self._stored.is_in_a_turn):
            return True
        return turn.end is not None and self._differ(turn.end.files, self._timeline.files)

    def _differ(self, before: str, after: str) -> bool:
        if before == after or not (before and after):
            return False
        with contextlib.suppress(LazarusError):
            return bool(self._stored.checkpoints.changes(before, after))
        return True


def _never_tried(goal: Goal) -> list[Verification]:
    """What a careful reader would want to have been checked, and the goal did not ask for."""
    missing: list[str] = []
    if not (goal.until or goal.check or goal.junit or goal.holdout):
        missing.append("That the code still works (--check)")
    if goal.has_commands and not goal.holdout:
        missing.append("Tests that the model never saw (--holdout)")
    if goal.has_commands and not goal.setup:
        missing.append("A clean copy of the files (--setup)")
    return [Verification(False, what) for what in missing]


def moment(seconds: float) -> str:
    return time.strftime("%d %b %Y, %H:%M %Z", time.localtime(seconds))
