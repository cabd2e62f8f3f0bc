"""A goal's rules: which files are the best, what to run next, and when and how the run ends.

The hard part is that a score can be wrong. It may be noisy, it may have been lucky, and it may depend on
things outside the files. So a gain is claimed only when it is shown, work is taken back only when it is shown
to be worse, and the run ends well only if the files on disk were measured last and hold.

There are three parts, and none does any I/O:

- `Attempts` is what the journal's measurements add up to.
- `Trial` judges one attempt. It yields each run that it needs, and is sent the reading.
- `next_action` says what the run does once the model has answered.
"""

import math
import statistics
from collections.abc import Generator, Mapping
from typing import Literal, NamedTuple, TypeVar

from msgspec import Struct, field
from msgspec.structs import replace

from lazarus.data.goal import CONTINUE, Goal
from lazarus.data.junit import CaseStatus, JUnitResults
from lazarus.data.measurements import Gain, Measurement, Verdict
from lazarus.data.text import count
from lazarus.goal import pairs, scores
from lazarus.goal.pairs import Pair

T = TypeVar("T")

_CHECK_TRIES = 4
_STALLS_BEFORE_FRESH_START = 3
_REPEATS_KEPT = 15
_REPEATS_NEEDED = 4
"""How many differences between runs of the same files are needed before noisy scores are compared."""
_REPEATS_IF_EXACT = 2
"""A coarse score can repeat by chance, so it is run twice at the start and again at its first change."""
_MOST_PAIRS = 12
_USUAL_PAIRS = 6
_GAIN_PAIRS = 12
_FEWEST_GAIN_PAIRS = 5
_MOST_GAIN_PAIRS = 30
_SLOW = 30
"""Seconds for one run, above which comparisons wait for the model's answer, to leave time for ideas."""
_PASSES_IF_FLAKY = 4
"""How often files must pass at the end, if those same files have also failed."""
_REBUILD_TRIES = 2
_TOO_GOOD = 100
_WITHDRAWN = "withdrawn"


class Attempts(Struct):
    goal: Goal
    protected: str = ""
    """The id of the copy of the protected paths."""
    measurements: list[Measurement] = field(default_factory=list[Measurement])
    """The attempts, by number. One that no longer counts has lost its score."""
    best_number: int | None = None
    """The attempt that others are compared with: the last that was shown to be better."""
    kept_number: int | None = None
    """The attempt that the run would end on: the latest that was not shown to be worse than the best."""
    leader_number: int | None = None
    """Of the attempts whose comparison has been put off, the one with the best score."""
    latest: Measurement | None = None
    """The last measurement of any kind."""
    last_answer: Measurement | None = None
    """The measurement at the model's last answer, or else at the start of the turn."""

    is_noisy: bool = False
    repeats: list[Pair] = field(default_factory=list[Pair])
    """The latest scores of two runs in a row of the same files."""
    known: dict[str, tuple[bool, float | None]] = field(default_factory=dict[str, tuple[bool, float | None]])
    """By the id of some files, whether they passed and what they scored when they last had a score."""
    compared: dict[str, Verdict] = field(default_factory=dict[str, Verdict])
    """By id, the verdicts against the present best. Asking again would only give luck another chance."""
    failed_ids: set[str] = field(default_factory=set[str])
    withdrawn_ids: set[str] = field(default_factory=set[str])
    rejected_ids: set[str] = field(default_factory=set[str])
    last_rejection: str = ""
    """Why a final check last refused some files."""
    label: str = ""
    """The words around the first score. A number among other words means something else."""
    first_status: int | None = None
    """The score command's exit status at the start."""
    put_back: dict[str, None] = field(default_factory=dict[str, None])
    """The protected paths that have had to be put back, in order."""
    rebuild_tries: int = 0
    checks_rebuild: bool = False
    """Whether the check builds what the score command runs, so that it must run after each switch."""
    start_tests: dict[str, CaseStatus] = field(default_factory=dict[str, CaseStatus])
    latest_tests: dict[str, CaseStatus] = field(default_factory=dict[str, CaseStatus])

    stalls: int = 0
    """How many times in a row the model has said that it is done, with no progress."""
    improved: bool = False
    """Whether an attempt has been shown to be better since the model last said so."""
    start_was_lost: bool = False
    """Whether the model's latest files miss a goal that the files at the start met."""
    next_answer_stays: Literal["", "asked", "repair"] = ""
    """Why the model's next answer that passes becomes the best, whatever it scores."""
    asked_number: int | None = None
    """The attempt that holds the work that the user's latest message asked for."""
    reviews: int = 0

    @property
    def best(self) -> Measurement | None:
        return None if self.best_number is None else self.measurements[self.best_number]

    @property
    def kept(self) -> Measurement | None:
        return None if self.kept_number is None else self.measurements[self.kept_number]

    @property
    def leader(self) -> Measurement | None:
        return None if self.leader_number is None else self.measurements[self.leader_number]

    @property
    def best_score(self) -> float | None:
        return self.best.score if self.best else None

    @property
    def latest_score(self) -> float | None:
        return self.latest.score if self.latest else None

    @property
    def is_slow(self) -> bool:
        return self.is_noisy and self.best is not None and self.best.score_seconds > _SLOW

    @property
    def noise(self) -> float | None:
        """The standard deviation of one run, in the score's units. None for a score that repeats exactly."""
        if not any(first != second for first, second in self.repeats):
            return None
        return pairs.spread(self.repeats, self.best_score or self.repeats[-1][1])

    @property
    def had_near_win(self) -> bool:
        """Whether an attempt was ahead when its comparison ran out of pairs."""
        undecided = (
            each for each in self.measurements if each.pairs == _MOST_PAIRS and each.verdict == "same"
        )
        return any(each.rival and self.value(each.score) > self.value(each.rival[1]) for each in undecided)

    def add(self, new: Measurement) -> None:
        self._learn(new)
        if new.withdraws is not None:
            self.withdraw(new.withdraws)
        if new.kind == "again":
            self._take_final_reading(new)
            return
        new = replace(new, attempt=len(self.measurements))  # A damaged journal may lack one.
        if new.rival and self.best_number is not None:
            self._correct(self.best_number, passed=new.rival[0], score=new.rival[1])
        self.measurements.append(new)
        self.improved |= self._rank(new) == "better" and new.identity not in self.rejected_ids
        if new.kind not in ("late", "closing"):
            self.start_was_lost = self.reaches_goal(self.measurements[0]) and not self.reaches_goal(new)
        if new.kind in ("start", "done", "closing"):
            self.last_answer = self.measurements[-1]
        if new.kind == "done":
            has_progressed = self.improved or (new.changed and (self.goal.until or not self.goal.is_scored))
            self.stalls, self.improved = 0 if has_progressed else self.stalls + 1, False
        if new.kind in ("done", "closing") and new.passed:
            if self.next_answer_stays == "asked" and new.changed:
                self.asked_number = new.attempt
            self.next_answer_stays = ""

    def hear_user(self, text: str) -> None:
        """Any new message may ask for work that lowers the score, such as a security fix."""
        self.stalls = 0
        if self.measurements and text not in (CONTINUE, self.goal.task):
            self.next_answer_stays = "asked"

    def begin_review(self) -> None:
        self.reviews += 1
        self.next_answer_stays = self.next_answer_stays or "repair"

    def end_turn(self) -> None:
        self.stalls = self.reviews = 0

    def withdraw(self, attempt: int) -> None:
        """The model has found the attempt wrong. Its files never count again, unless they are the start's."""
        if not 0 < attempt < len(self.measurements):
            return
        files_id = self.measurements[attempt].identity
        if files_id not in ("", self.measurements[0].identity):
            self.withdrawn_ids.add(files_id)
        if self.asked_number is not None and self.measurements[self.asked_number].identity == files_id:
            self.asked_number = None
        self.disqualify(attempt, _WITHDRAWN)

    def reject(self, attempt: int, problem: str) -> None:
        """The files failed a final check. An honest repair may score less, and must not lose to them."""
        files_id = self.measurements[attempt].identity
        if files_id not in self.rejected_ids and len(self.rejected_ids) < self.goal.patience:
            self.stalls = 0
        self.rejected_ids.add(files_id)
        self.last_rejection = problem
        self.next_answer_stays = self.next_answer_stays or "repair"
        self.disqualify(attempt, problem)

    def disqualify(self, attempt: int, problem: str) -> None:
        """Neither the attempt nor any other of the same files counts any more."""
        files_id = self.measurements[attempt].identity
        for each in self.measurements[1 if problem == _WITHDRAWN else 0 :]:
            if each.attempt == attempt or (files_id and each.identity == files_id):
                self._correct(each.attempt, passed=False, score=None, problem=problem, against=None, stays="")
        self.known.pop(files_id, None)
        self._rank_anew()

    def reaches_goal(self, measurement: Measurement) -> bool:
        """A score with no target has no end of its own."""
        goal, score = self.goal, measurement.score
        if goal.target is None:
            return measurement.passed and not goal.is_open_ended
        return measurement.passed and score is not None and self.value(score) >= self.value(goal.target)

    def value(self, score: float | None) -> float:
        """A score, turned so that more is better."""
        return -math.inf if score is None else -score if self.goal.minimize else score

    def standing(self, passed: bool, score: float | None, status: int) -> tuple[bool, bool, bool]:
        """What counts before the score does. A crash can print a low score, so a clean run beats it."""
        return passed, score is not None, score is not None and not (status and self.goal.minimize)

    def tolerates(self, status: int) -> bool:
        """A failed run has no score, unless the command failed so at the start, as test counters do."""
        return status in (0, *((1, 2) if self.first_status is None else {self.first_status} & {1, 2}))

    def with_tests(self, reading: "Reading", found: JUnitResults) -> "Reading":
        """An exit status is easy to fake, so the tests' own results must bear it out."""
        tests = scores.summarise_tests(self.start_tests, {}, scores.statuses(found.tests))
        problem = found.problem
        if tests.lost and not problem:
            problem = f"{count(tests.lost, 'test')} from the start no longer ran"
        elif (self.goal.until or self.goal.check) and (tests.failed or not tests.passed) and not problem:
            problem = "the report has failing tests" if tests.failed else "no test passes"
        score = reading.score if self.goal.score else None if found.problem else tests.passed
        passed = reading.passed and not problem
        return replace(reading, passed=passed, score=score, problem=reading.problem or problem)

    def holds_elsewhere(self, score: float | None) -> bool:
        """Whether a score from a clean copy bears out the final one. It must keep half of the gain."""
        final, start = self.latest_score, self.measurements[0].score
        if score is None or final is None or not pairs.is_far_apart((score, final), self.repeats):
            return score is not None or final is None
        if self.goal.target is not None and self.value(score) < self.value(self.goal.target):
            return False
        has_gained = start is not None and self.value(final) > self.value(start)
        return not has_gained or 2 * self.value(score) >= self.value(final) + self.value(start)

    def is_too_good(self, score: float | None) -> bool:
        """A hundredfold gain more often comes from a cache or a table of answers than from better code."""
        start = self.measurements[0].score
        if self.latest and (gain := self.latest.gain):  # These are the figures that the user is shown.
            start, score = gain.start, gain.start + self.value(gain.value)
        if not start or not score or min(start, score) < 0 or self.goal.score is None:
            return False
        return (start / score if self.goal.minimize else score / start) > _TOO_GOOD

    def gains(self) -> list[Measurement]:
        """The attempts that each became the best in turn and still count, oldest first, without the start."""
        return [each for each in self.measurements[1:] if each.verdict == "better" or each.stays]

    def rival_of(self, attempt: Measurement) -> Measurement | None:
        """The best before `attempt`, of those that still count."""
        earlier = [each for each in self.gains() if each.attempt < attempt.attempt]
        return (earlier or self.measurements[:1])[-1] if attempt.attempt else None

    def paired_scores(self, attempt: Measurement) -> tuple[float | None, float | None]:
        """Its rival's score and its own, from the same pairs of runs if there were any."""
        rival = self.rival_of(attempt)
        is_paired = rival is not None and attempt.rival is not None and attempt.against == rival.attempt
        return attempt.rival[1] if attempt.rival and is_paired else rival and rival.score, attempt.score

    def most_promising(self) -> Measurement | None:
        """Where the model should go on from, which may be an attempt that has not been compared yet."""
        leads = self.leader and self.value(self.leader.score) > self.value(self.best_score)
        return self.leader if leads else self.kept

    def outranked_for_the_user(self) -> Measurement | None:
        """The attempt that would be the best, had a later message of the user's not asked for other work."""
        asked = next((each for each in self.measurements if each.stays == "asked"), None)
        if asked is None or asked.against is None:
            return None
        earlier = self.measurements[asked.against]
        return earlier if self.value(earlier.score) > self.value(self.best_score) else None

    def seconds_to_finish(self) -> float:
        """What to keep of `--max-time` for the last comparisons and the final reading."""
        best = self.best
        if best is None or self.goal.max_time is None or self.goal.is_only_a_check:
            return 0
        runs = 2 * (_USUAL_PAIRS + _FEWEST_GAIN_PAIRS + 1) if self.is_noisy else 0
        share = 3 if self.is_noisy else 4
        return min(2 * best.seconds + runs * best.score_seconds, self.goal.max_time / share)

    def _learn(self, new: Measurement) -> None:
        self.latest = new
        self.is_noisy |= new.noisy
        self.repeats = [*self.repeats, *new.repeats][-_REPEATS_KEPT:]
        self.label = self.label or new.label
        self.put_back.update(dict.fromkeys(new.put_back))
        if self.first_status is None and new.verdict:  # Format 2 has neither a verdict nor a status.
            self.first_status = new.status
        if new.files_id and (new.score is not None or not self.goal.is_scored):
            self.known[new.files_id] = (new.passed, new.score)
        if new.rival and new.rival_id:
            self.known[new.rival_id] = new.rival
        if not new.passed:
            self.failed_ids.add(new.files_id)
        if new.rebuilds is not None:
            self.rebuild_tries, self.checks_rebuild = self.rebuild_tries + 1, new.rebuilds
        for name, status in new.test_changes.items():
            if status is None:
                self.latest_tests.pop(name, None)
            else:
                self.latest_tests[name] = status
        self.start_tests = self.start_tests or dict(self.latest_tests)

    def _rank(self, new: Measurement) -> Verdict:
        """Give an attempt its verdict against the present best, and its place."""
        best, number = self.best, new.attempt
        verdict = self._verdict(new, best) if best else "same"
        if verdict != new.verdict:
            self._correct(number, verdict=verdict)
        if best and new.put_off and new.score is not None:
            if not self.leader or self.value(new.score) > self.value(self.leader.score):
                self.leader_number = number
            return verdict
        if new.kind != "cell":
            self.leader_number = None
        is_twin = best is not None and new.identity != "" and new.identity == best.identity
        if best is None or verdict == "better" or (new.stays and new.passed):
            self.best_number = self.kept_number = number
            self.compared = {}
        elif verdict == "same" and new.passed >= best.passed:
            self.kept_number = number
            # Small losses must not add up, so with noise the best stays the one to beat.
            self.best_number = number if is_twin or not self.is_noisy else best.attempt
        elif self.kept and self.kept.identity == new.identity != "":  # This verdict overturns an earlier one.
            self.kept_number = self.best_number
        if new.files_id and new.pairs and new.against == self.best_number:
            self.compared[new.files_id] = verdict
        return verdict

    def _verdict(self, new: Measurement, best: Measurement) -> Verdict:
        """The recorded verdict, unless the attempt or its rival no longer counts."""
        if new.verdict and new.against == best.attempt:
            return new.verdict
        ours, theirs = (self.standing(each.passed, each.score, each.status) for each in (new, best))
        if ours != theirs or not new.noisy:
            return _compare((ours, self.value(new.score)), (theirs, self.value(best.score)))
        return "better" if new.verdict == "better" else "worse"

    def _take_final_reading(self, final: Measurement) -> None:
        if final.attempt >= len(self.measurements):
            return
        old = self.measurements[final.attempt]
        if final.verdict == "worse" or (old.passed and not final.passed):
            self.disqualify(final.attempt, final.problem)
            return
        self._correct(final.attempt, passed=final.passed, score=final.score, problem=final.problem)
        if self._was_lucky(old, final):
            self._correct(final.attempt, against=None)
            self._rank_anew()
        else:
            self.best_number = self.kept_number = final.attempt

    def _was_lucky(self, old: Measurement, final: Measurement) -> bool:
        """Whether the attempt won on one run, with a score that its final reading falls far short of."""
        if old.noisy or final.outside_cause or old.score is None or final.score is None:
            return False
        is_lower = self.value(final.score) < self.value(old.score)
        return is_lower and pairs.is_far_apart((final.score, old.score), self.repeats)

    def _rank_anew(self) -> None:
        self.best_number = self.kept_number = self.leader_number = None
        for each in list(self.measurements):
            self._rank(each)

    def _correct(self, attempt: int, **changes: object) -> None:
        self.measurements[attempt] = replace(self.measurements[attempt], **changes)


def _compare(ours: tuple[object, ...], theirs: tuple[object, ...]) -> Verdict:
    return "same" if ours == theirs else "better" if ours > theirs else "worse"  # pyright: ignore[reportOperatorIssue]


Side = Literal["new", "best", "start"]


class Run(NamedTuple):
    """Put these files in place and run the score command, `with_checks` after the goal's other commands."""

    side: Side
    with_checks: bool


class Reading(Struct, frozen=True):
    passed: bool
    score: float | None = None
    problem: str = ""
    crashed: bool = False
    """Whether the score command was run, and gave no score."""
    status: int = 0
    """The score command's exit status."""
    label: str = ""
    seconds: float = 0.0
    score_seconds: float = 0.0
    seconds_left: float = math.inf
    """What was left of the time for this trial, after the run."""


Steps = Generator[Run, Reading | None, T]
"""Yields runs, and is sent their readings. A reading is None if its files could not be put in place."""


class OutageError(Exception):
    """The score command fails on the best files too, so the fault is not the attempt's."""


class _CrashError(Exception):
    """The score command has failed on the files that are being judged."""


class Trial:
    """The judging of one attempt. `ids` has the ids of the files on each side, as they stand today."""

    def __init__(self, attempts: Attempts, draft: Measurement, ids: Mapping[Side, str]) -> None:
        self._attempts = attempts
        self._draft = draft
        self._ids = ids
        self._is_noisy = attempts.is_noisy
        self._can_switch = True
        self._repeats: list[Pair] = []
        self._readings: list[tuple[Side, Reading]] = []
        self._with_checks = attempts.checks_rebuild or attempts.goal.score is None

    def steps(self) -> Steps[Measurement]:
        """Returns the measurement to record. Raises `OutageError`."""
        attempts, is_final = self._attempts, self._draft.kind == "again"
        verdict: Verdict = "same"
        try:
            first = yield from self._read_new(with_checks=True)
            self._update(seconds=first.seconds, score_seconds=first.score_seconds, label=first.label)
            self._update(passed=first.passed, score=first.score, problem=first.problem, status=first.status)
            if self._ids["new"] in attempts.withdrawn_ids:
                self._update(passed=False, score=None, problem="these files were withdrawn")
            yield from self._learn_noise()
            verdict = yield from self._confirm() if is_final else self._compare_with_best()
        except _CrashError:
            crash = self._readings[-1][1]
            passed = attempts.goal.until is not None and self._readings[0][1].passed
            self._update(passed=passed, score=None, problem=crash.problem, status=crash.status)
            verdict = yield from self._blame_crash()
        stays = attempts.next_answer_stays if self._draft.kind in ("done", "closing") else ""
        self._update(verdict=verdict, noisy=self._is_noisy, repeats=tuple(self._repeats))
        self._update(
            against=attempts.best_number, stays=stays if verdict == "worse" and self._draft.passed else ""
        )
        return self._draft

    def _learn_noise(self) -> Steps[None]:
        """Find out whether the score is noisy, and if it is, by how much."""
        attempts, score = self._attempts, self._draft.score
        if score is None:
            return
        differs = attempts.best_score not in (None, score) and self._draft.kind != "again"
        if not attempts.repeats or (
            differs and not self._is_noisy and len(attempts.repeats) < _REPEATS_IF_EXACT
        ):
            yield from self._read_new()
        earlier = len(attempts.repeats) if attempts.is_noisy else 0
        while self._is_noisy and earlier + len(self._repeats) < _REPEATS_NEEDED and not self._puts_off():
            if not self._has_time_for(1):
                break
            yield from self._read_new()
        self._update(score=self._median("new"))

    def _compare_with_best(self) -> Steps[Verdict]:
        attempts, new, best = self._attempts, self._draft, self._attempts.best
        if best is None:
            return "same"
        if self._is_same_files("best") and best.passed:
            return "same"
        rival = (best.passed, best.score, best.status)
        if self._ids["best"] not in (best.identity, self._ids["new"]):  # Someone else has changed them.
            rival = (yield from self._look_up("best")) or rival
            self._update(rival=rival[:2], rival_id=self._ids["best"])
        ours, theirs = attempts.standing(new.passed, new.score, new.status), attempts.standing(*rival)
        if ours != theirs or new.score is None or not self._is_noisy:
            return _compare((ours, attempts.value(new.score)), (theirs, attempts.value(rival[1])))
        if self._is_same_files("best"):
            return "same"
        if verdict := attempts.compared.get(self._ids["new"]):
            return verdict
        if self._puts_off():
            self._update(put_off=True)
            return "same"
        verdict = yield from self._race(rival[1])
        if verdict == "same" and self._may_need_rebuilding(rival[1]):
            self._with_checks, self._readings = True, []
            verdict = yield from self._race(rival[1])
            self._update(rebuilds=verdict != "same")
        return verdict

    def _race(self, recorded: float | None) -> Steps[Verdict]:
        """Compare the new files with the best in pairs, until the test decides."""
        found: list[Pair] = []
        verdict, minimize = None, self._attempts.goal.minimize
        for number in range(_MOST_PAIRS):
            if verdict or not (self._has_time_for(2) and self._can_switch):
                break
            found += yield from self._pair("best", number)
            verdict = pairs.sequential_verdict(found, self._all_repeats(), minimize=minimize)
        score = self._median("new")
        self._update(score=score, pairs=len(found))
        if found:
            self._update(rival=(self._draft.passed, self._median("best")), rival_id=self._ids["best"])
        is_cut_short = verdict is None and not (found and self._has_time_for(2))
        if is_cut_short and score is not None and recorded is not None:
            # Nothing can be shown. Unfinished work that looks far worse must still not be what stays.
            rival = self._median("best") if found else recorded
            assert rival is not None
            is_lower = self._attempts.value(score) < self._attempts.value(rival)
            return "worse" if is_lower and pairs.is_far_apart((score, rival), self._all_repeats()) else "same"
        return verdict or "same"

    def _may_need_rebuilding(self, recorded: float | None) -> bool:
        """If the best files score like the new ones, and not as before, both may have run one build."""
        attempts, now = self._attempts, self._median("best")
        has_checks = attempts.goal.check or attempts.goal.until
        if self._with_checks or not has_checks or attempts.rebuild_tries >= _REBUILD_TRIES:
            return False
        return (
            now is not None
            and recorded is not None
            and pairs.is_far_apart((now, recorded), self._all_repeats())
        )

    def _blame_crash(self) -> Steps[Verdict]:
        """The attempt is at fault only if the score command still works on the best files."""
        attempts, best = self._attempts, self._attempts.best
        if best is None:
            return "same"
        if best.score is not None and self._draft.kind != "stop":
            rival = None if self._is_same_files("best") else (yield from self._read("best"))
            was_changed = self._ids["best"] not in (best.identity, *attempts.known)
            if (self._is_same_files("best") or (rival and rival.crashed)) and not was_changed:
                raise OutageError(self._draft.problem)
        ours = attempts.standing(self._draft.passed, None, 0)
        return _compare(ours, attempts.standing(best.passed, best.score, best.status))

    def _confirm(self) -> Steps[Verdict]:
        """The final reading of the files that the run ends on, and their gain over the start."""
        attempts = self._attempts
        is_flaky = self._ids["new"] != "" and self._ids["new"] in attempts.failed_ids
        for _ in range(_PASSES_IF_FLAKY - 1 if is_flaky else 0):
            if self._draft.passed and self._has_time_for(1):
                again = yield from self._read_new(with_checks=True)
                self._update(passed=again.passed, problem=again.problem)
        start = attempts.measurements[0]
        if self._draft.score is None or start.score is None or self._is_same_files("start"):
            self._notice_outside_cause(self._draft.score)
            return "same"
        gain, is_worse = yield from self._gain_in_pairs() if self._is_noisy else self._exact_gain()
        if self._readings[-1][0] != "new":
            yield from self._read_new()
        self._update(score=self._median("new"), gain=gain if gain and gain.low > 0 else None)
        self._notice_outside_cause(self._median("start"))
        kept = attempts.measurements[self._draft.attempt]
        was_asked = any(each.stays == "asked" for each in attempts.measurements[: kept.attempt + 1])
        ours, theirs = (
            attempts.standing(each.passed, each.score, each.status) for each in (self._draft, start)
        )
        if is_worse and ours == theirs and not was_asked:
            self._update(problem="it is worse than the files at the start")
            return "worse"
        return "same"

    def _exact_gain(self) -> Steps[tuple[Gain | None, bool]]:
        start = self._attempts.measurements[0]
        score = start.score
        if self._ids["start"] != start.identity:
            score = ((yield from self._look_up("start")) or (False, None))[1]
        if score is None:
            return None, False
        value = float(f"{self._attempts.value(self._draft.score) - self._attempts.value(score):.12g}")
        return Gain(value, value, value, score), value < 0

    def _gain_in_pairs(self) -> Steps[tuple[Gain | None, bool]]:
        """These pairs are fresh, because those that chose the best files favour them."""
        attempts, found, gain = self._attempts, list[Pair](), None
        rounds = [range(_GAIN_PAIRS)]
        if attempts.gains() and not attempts.is_slow:  # If these pairs do not show their sum, take more.
            rounds.append(range(_GAIN_PAIRS, _MOST_GAIN_PAIRS))
        elif attempts.had_near_win and not attempts.is_slow:  # Looking only once gives luck one chance.
            rounds = [range(_MOST_GAIN_PAIRS)]
        for numbers in rounds:
            for number in numbers:
                # After an odd number of pairs, one more run is needed, as the final files are measured last.
                if self._can_switch and self._has_time_for(3 - number % 2):
                    found += yield from self._pair("start", number)
            if len(found) >= _FEWEST_GAIN_PAIRS:
                gain = pairs.gain(found, minimize=attempts.goal.minimize)
            if gain and gain.low > 0:
                break
        verdict = pairs.sequential_verdict(found, self._all_repeats(), minimize=attempts.goal.minimize)
        return gain, gain is not None and gain.high < 0 and verdict == "worse"

    def _notice_outside_cause(self, start_now: float | None) -> None:
        """If a score repeats exactly and yet the start's has moved, something else decides it."""
        attempts, start = self._attempts, self._attempts.measurements[0]
        is_steady = self._is_noisy and all(first == second for first, second in self._all_repeats())
        has_moved = start_now not in (None, start.score) and self._ids["start"] == start.identity
        top = max(
            attempts.value(each.score) for each in attempts.measurements if each.passed or not each.attempt
        )
        if is_steady and has_moved and not self._draft.gain and attempts.value(self._draft.score) < top:
            self._update(outside_cause=True)

    def _pair(self, other: Side, number: int) -> Steps[list[Pair]]:
        """The order alternates, which cancels a steady drift and halves the switching."""
        if number % 2:
            old = yield from self._read(other)
            new = yield from self._read_new()
        else:
            new = yield from self._read_new()
            old = yield from self._read(other)
        return [(new.score, old.score)] if old and old.score is not None and new.score is not None else []

    def _look_up(self, side: Side) -> Steps[tuple[bool, float | None, int] | None]:
        """What an earlier version gives, now that others' changes are in it."""
        if known := self._attempts.known.get(self._ids[side]):
            return *known, self._draft.status
        reading = yield from self._read(side, with_checks=True)
        return reading and (reading.passed, reading.score, reading.status)

    def _read_new(self, *, with_checks: bool = False) -> Steps[Reading]:
        reading = yield from self._read("new", with_checks=with_checks)
        assert reading is not None, "The files that are judged can always be put in place."
        if reading.crashed:
            raise _CrashError
        return reading

    def _read(self, side: Side, *, with_checks: bool = False) -> Steps[Reading | None]:
        reading = yield Run(side, with_checks or self._with_checks)
        if reading is None:
            self._can_switch = False
            return None
        if reading.score is not None:
            last_side, last = self._readings[-1] if self._readings else (None, reading)
            earlier = self._attempts.known.get(self._ids[side], (False, None))[1]
            if last_side == side and last.score is not None:
                self._repeats.append((last.score, reading.score))
                earlier = last.score
            self._is_noisy |= earlier not in (None, reading.score)
        self._readings.append((side, reading))
        return reading

    def _puts_off(self) -> bool:
        return self._draft.kind in ("start", "cell") and self._draft.score_seconds > _SLOW

    def _has_time_for(self, runs: int) -> bool:
        """Before the final reading, enough is kept for that and for the fewest pairs that can show a gain."""
        if not self._readings:
            return True
        draft = self._draft
        each = draft.seconds if self._with_checks else draft.score_seconds
        kept = draft.seconds + 2 * _FEWEST_GAIN_PAIRS * each if draft.kind in ("stop", "late") else 0
        return self._readings[-1][1].seconds_left - kept >= runs * each

    def _is_same_files(self, side: Side) -> bool:
        return self._ids["new"] != "" and self._ids["new"] == self._ids[side]

    def _median(self, side: Side) -> float | None:
        found = [each.score for where, each in self._readings if where == side and each.score is not None]
        return statistics.median(found) if found else None

    def _all_repeats(self) -> list[Pair]:
        return [*self._attempts.repeats, *self._repeats][-_REPEATS_KEPT:]

    def _update(self, **findings: object) -> None:
        self._draft = replace(self._draft, **findings)


Action = Literal[
    "go_on", "start_fresh", "restore", "closing_round", "review", "confirm", "final_checks", "succeed", "miss"
]


class Situation(Struct, frozen=True, kw_only=True):
    """What the run knows besides the attempts."""

    must_end: bool = False
    """Whether a budget is spent, or the model has given up."""
    gave_up: bool = False
    kept_is_on_disk: bool = True
    is_confirmed: bool = False
    """Whether the files on disk have had their final reading."""
    took_work_back: bool = False
    answer_is_stale: bool = False
    """Whether work has been taken back since the model's last answer."""
    may_ask_model: bool = True
    had_closing_round: bool = False
    is_reviewed: bool = False
    """Whether a review has left the files on disk as they are."""
    passed_final_checks: bool = False


def next_action(attempts: Attempts, now: Situation) -> Action:
    """What to do once the model's answer has been measured, and after each action toward the ending."""
    goal, kept, latest = attempts.goal, attempts.kept, attempts.latest
    assert kept is not None and latest is not None
    if goal.is_only_a_check:
        failures = sum(not each.passed for each in attempts.measurements)
        return "succeed" if latest.passed else "miss" if failures >= _CHECK_TRIES else "go_on"
    is_met = attempts.reaches_goal(kept) and not attempts.start_was_lost
    # While a request or a repair is open, earlier files that met the goal are no reason to stop.
    if not ((is_met and not attempts.next_answer_stays) or now.must_end or attempts.stalls >= goal.patience):
        is_stuck = attempts.stalls and attempts.stalls % _STALLS_BEFORE_FRESH_START == 0
        return "start_fresh" if is_stuck else "go_on"
    if not now.kept_is_on_disk:
        return "restore"
    if now.answer_is_stale and now.may_ask_model and not now.had_closing_round:
        return "closing_round"
    would_succeed = _would_succeed(attempts, now, is_met=is_met)
    if would_succeed and goal.review and not now.is_reviewed:
        if now.may_ask_model and attempts.reviews < goal.patience:
            return "review"
        would_succeed = False
    if not now.is_confirmed and goal.has_commands and (kept.passed or kept.score is not None):
        return "confirm"
    if not would_succeed or (now.is_confirmed and latest.outside_cause):
        return "miss"
    return "final_checks" if goal.has_final_checks and not now.passed_final_checks else "succeed"


def drops_asked_work(attempts: Attempts, now: Situation) -> bool:
    """Whether what a later message of the user's asked for may be among the work that was taken back."""
    if attempts.next_answer_stays == "asked":
        return now.took_work_back
    return attempts.asked_number is not None and (attempts.kept_number or 0) < attempts.asked_number


def _would_succeed(attempts: Attempts, now: Situation, *, is_met: bool) -> bool:
    kept = attempts.kept
    assert kept is not None
    if now.gave_up or drops_asked_work(attempts, now):
        return False
    if now.must_end:  # Files that met the goal before the model began are no achievement of a run cut short.
        return is_met and not attempts.reaches_goal(attempts.measurements[0])
    return is_met or (attempts.goal.is_open_ended and kept.passed)
