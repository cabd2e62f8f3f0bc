"""Decides when the history is reset, and notices when the model makes no progress."""

import contextlib
import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal

from lazarus.agent import handoff, results
from lazarus.agent.jobs import Jobs
from lazarus.agent.model import Fallback, Model
from lazarus.agent.tools import FinishedCall
from lazarus.data import arguments
from lazarus.data.errors import LazarusError, ProviderError
from lazarus.data.messages import Image, Reply, UserMessage
from lazarus.data.settings import Settings
from lazarus.events import Emit, Notice
from lazarus.journal import records
from lazarus.journal.session import Session
from lazarus.machine.interface import Machine

_FRUITLESS_RESETS = 3
_NEARLY_FULL = 0.85
_DIGEST = 12_000
# Every model's window is larger than this, so a short chat need not wait for the window to be looked up.
_SURELY_FITS = 3000
_TIMES_AND_CELL_NUMBERS = re.compile(r"<cell \d+>|\b\d+\.\d+ ?s\b")


class Context:
    def __init__(
        self, session: Session, machine: Machine, model: Model, jobs: Jobs, settings: Settings, emit: Emit
    ) -> None:
        self.reminder: Callable[[], str] = lambda: ""
        """What every reset must repeat besides the task, such as a goal."""
        self._window: int | None = None
        """The model's context window, once it has been looked up or learned from an overflow."""
        self._session = session
        self._machine = machine
        self._model = model
        self._jobs = jobs
        self._settings = settings
        self._emit = emit
        self.begin_turn()

    @property
    def limit(self) -> int:
        """In tokens. A quarter of the window is left for the handoff and the result before it."""
        return self._within_window(self._settings.loop_token_limit)

    @property
    def output_limit(self) -> int:
        """In bytes. At three bytes a token or more, one result fills a quarter of the window at most."""
        return self._within_window(self._settings.tool_output_limit_kib << 10)

    def begin_turn(self, *, hand_off: bool = False) -> None:
        self.handoff_wanted = hand_off
        """Whether the user has asked for a handoff that has not happened yet."""
        self._handoff_requests = self._fruitless_resets = 0
        self._seen: set[int] = set()
        self._repeats: Counter[int] = Counter()
        self._progressed = self._warned = False

    def forget_window(self) -> None:
        """Call this when the model changes."""
        self._window = None

    def reset_if_full(self) -> None:
        """At the limit, ask the model for a handoff, then ask again, and then reset without one."""
        state = self._session.state
        if self._window is None and state.tokens > _SURELY_FITS:
            self._window = self._model.provider.context_window()
        if self._fruitless_resets >= _FRUITLESS_RESETS:
            raise LazarusError(
                f"Stopped after {_FRUITLESS_RESETS} context resets in a row with no new work between them."
                f" If {self.limit} tokens are too few for the task, raise --loop-token-limit and resume.",
                "no_progress",
            )
        if not (self.handoff_wanted or (state.tokens >= self.limit and self.has_steps())):
            if state.tokens >= self.limit * _NEARLY_FULL and self.has_steps() and not self._warned:
                self._warned = True
                self._session.note(results.HANDOFF_SOON)
            return
        if self._handoff_requests and self._machine.running() and state.tokens < self.limit * 1.15:
            return  # The model cannot hand off until its job has ended.
        self._handoff_requests += 1
        if self._handoff_requests == 1:
            self._session.note(results.handoff_request(by_user=self.handoff_wanted))
        elif self._handoff_requests == 2:
            self._session.note(results.LAST_CALL_FOR_HANDOFF)
        else:
            self._reset("forced", handoff.from_host(state, min(_DIGEST, self.limit // 2)))

    def shrink(self, overflow: ProviderError) -> None:
        """Make the history smaller with no model call, or give up if that cannot be done."""
        state = self._session.state
        size = sum(len(message.text) for message in state.history)
        # A single huge result says little about the window, so the estimate alone never lowers it far.
        estimate = max(state.tokens, 4 * _SURELY_FITS)
        self._window = overflow.window or min(self._window or estimate, estimate)
        body = handoff.from_host(state, min(_DIGEST, self.limit // 2) if self.has_steps() else 0)
        if (
            not self.has_steps()
            and len(handoff.reset_text(state, body, "", smallest=True)) + len(self.reminder()) + 200 >= size
        ):
            raise LazarusError(
                f"{overflow} The task alone is too long for this model: shorten it, or change model.",
                "overflow",
            )
        self._reset("overflow", body)

    def shrink_if_window_ended(self, cut: Sequence[Reply]) -> bool:
        """Some servers write until the window is full, and then report an output limit."""
        usage = cut[-1].usage
        # An output limit allows the same each time, and allows more than this.
        is_squeezed = len(cut) > 1 and (usage.output < 1024 or usage.output < cut[-2].usage.output)
        is_mostly_input = usage.input > max(_SURELY_FITS, 8 * usage.output)
        is_full = cut[-1].flaw == "window_full" or usage.total >= 0.98 * (self._window or math.inf)
        if not ((is_full and self.has_steps()) or (is_mostly_input and (is_full or is_squeezed))):
            return False
        window = usage.total if usage.total > _SURELY_FITS else None
        self.shrink(ProviderError("The reply filled the context window.", "overflow", window=window))
        return True

    def shorter_history(self) -> Fallback | None:
        """A reset to try when a long history is rejected, since not every wording of an overflow is known."""
        state = self._session.state
        if state.tokens <= _SURELY_FITS or not (self.has_steps() or state.cut_short):
            return None
        body = handoff.from_host(state, min(_DIGEST, state.tokens // 2) if self.has_steps() else 0)
        # Earlier requests stay whole, unless they are most of what the provider has refused.
        earlier = sum(len(message.text) for request in state.cut_short for message in request)
        message = UserMessage(self._reset_text(body, smallest=earlier // 4 > state.tokens // 2))
        return Fallback(
            "with a shorter history", [message], lambda: self._reset("overflow", body, text=message.text)
        )

    def start_fresh(self, why: str) -> None:
        """Reset with no handoff, because the model's present line of thought is getting nowhere."""
        self._progressed = True  # The goal counts these resets itself.
        self._reset("plateau", why)

    def observe(self, calls: Sequence[FinishedCall]) -> None:
        """After the calls of a reply: notice repeats, and reset if one call was a handoff that worked."""
        handed_off = False
        for call in calls:
            if isinstance(call.arguments, arguments.Handoff):
                handed_off |= call.report is not None and call.report.state == "done"
            else:
                self._notice_repeat(call)
        if handed_off:
            images = [image for call in calls for image in call.result.images]
            self._reset("handoff", handoff.from_model(calls), images)

    def _notice_repeat(self, call: FinishedCall) -> None:
        report, code = call.report, arguments.code_of(call.arguments)
        if report is None:
            fingerprint = hash((code, call.result.text))
        else:
            output = report.output + (report.cut.tail if report.cut else "")
            fingerprint = hash((code, report.state, _TIMES_AND_CELL_NUMBERS.sub("", output)))
        if fingerprint not in self._seen:
            self._seen.add(fingerprint)
            self._repeats.clear()
            self._progressed = True
        self._repeats[fingerprint] += 1
        count = self._repeats[fingerprint]
        if count % 3 == 0 and not isinstance(call.arguments, arguments.Job):
            warning = f"The model has made the same call {count} times, with the same result."
            self._emit(Notice(warning, "warning"))
            self._session.note(results.repeated_call(count))

    def _reset(
        self,
        reason: Literal["handoff", "forced", "overflow", "plateau"],
        body: str,
        images: Sequence[Image] = (),
        text: str = "",
    ) -> None:
        state = self._session.state
        self._jobs.save_variables()
        written = body if reason == "handoff" else ""
        text = text or self._reset_text(body, smallest=reason == "overflow" and not self.has_steps())
        if reason != "overflow":
            images = [
                *(
                    image
                    for request in (*state.cut_short, state.request)
                    for message in request
                    for image in message.images
                ),
                *images,
            ]
        files = ""
        with contextlib.suppress(LazarusError):  # The user was told at the start if there are no checkpoints.
            files = self._machine.checkpoints.take()
        self._session.record(records.Reset(UserMessage(text, tuple(images)), reason, written, files))
        self._model.count_reset()
        self._fruitless_resets = 0 if self._progressed else self._fruitless_resets + 1
        self._handoff_requests = 0
        self._progressed = self._warned = self.handoff_wanted = False

    def _reset_text(self, body: str, *, smallest: bool = False) -> str:
        body = f"{self.reminder()}\n\n{body}".lstrip()
        return handoff.reset_text(self._session.state, body, self._jobs.inventory(), smallest=smallest)

    def has_steps(self) -> bool:
        return any(isinstance(message, Reply) for message in self._session.state.history)

    def _within_window(self, limit: int) -> int:
        return min(limit, self._window * 3 // 4) if self._window else limit
