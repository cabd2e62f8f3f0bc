"""Keeping a long task going: when the history is reset, and noticing when it gets nowhere."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from lazarus.agent import handoff
from lazarus.agent.computer import Computer
from lazarus.agent.inbox import Emit
from lazarus.agent.model import Model
from lazarus.agent.tools import Step
from lazarus.data import arguments
from lazarus.data.errors import LazarusError, ProviderError
from lazarus.data.messages import Image, Reply, UserMessage
from lazarus.data.settings import Settings
from lazarus.events import ContextReset, Notice
from lazarus.journal import records
from lazarus.journal.session import Session

_ASKS = (
    "[{why} Call start_new_loop now, with a handoff that lets you go on from the task and that cell alone."
    " If a job is running, first wait for it or cancel it.]",
    "[Call start_new_loop in your next reply, or the chat will be replaced without your handoff.]",
)
_FRUITLESS_RESETS = 3
_DIGEST = 12_000
# Below this no model's window is in danger, and the catalogue need not be loaded to find that out.
_SURELY_FITS = 3000
_VARIES = re.compile(r"^\[job \d+ (\D+) (after|for) [\d.]+s|/jobs/\d+\.log|<cell \d+>|\b\d+\.\d+ ?s\b")


class Context:
    def __init__(
        self, session: Session, model: Model, computer: Computer, settings: Settings, emit: Emit
    ) -> None:
        self._window: int | None = None
        """The model's context window, once it has been looked up or learned from an overflow."""
        self._session = session
        self._model = model
        self._computer = computer
        self._settings = settings
        self._emit = emit
        self.begin_turn()

    @property
    def limit(self) -> int:
        """A quarter of the window is left for the handoff and the result before it."""
        return self._within_window(self._settings.loop_token_limit)

    def begin_turn(self, *, hand_off: bool = False) -> None:
        self.wanted = hand_off
        """Whether the user has asked for a handoff that has not happened yet."""
        self._asked = self._fruitless = 0
        self._seen: set[int] = set()
        self._repeats: Counter[int] = Counter()
        self._progressed = False
        self._set_window(self._window)

    def forget_window(self) -> None:
        """The model has changed."""
        self._set_window(None)

    def tend(self) -> None:
        """Before each model call: at the limit, ask for a handoff, ask again, and then make one."""
        state = self._session.state
        if self._window is None and state.tokens > _SURELY_FITS:
            self._set_window(self._model.provider.context_window())
        full = state.tokens >= self.limit and any(isinstance(message, Reply) for message in state.history)
        if self._fruitless >= _FRUITLESS_RESETS:
            raise LazarusError(
                f"Stopped after {_FRUITLESS_RESETS} context resets in a row with no new work between them."
                f" If {self.limit} tokens are too few for the task, raise --loop-token-limit and resume."
            )
        waiting = self._asked and self._computer.interpreter.running and state.tokens < self.limit * 1.15
        if not (full or self.wanted) or waiting:
            return
        if self._asked < len(_ASKS):
            why = "The user asks for a handoff." if self.wanted else "The context is nearly full."
            self._session.note(_ASKS[self._asked].format(why=why))
            self._asked += 1
        else:
            self._reset("forced", handoff.from_host(state, min(_DIGEST, self.limit // 2)))

    def shrink(self, overflow: ProviderError) -> None:
        """Make the history smaller with no model call, or give up if it cannot be made so."""
        state = self._session.state
        size = sum(len(message.text) for message in state.history)
        has_steps = any(isinstance(message, Reply) for message in state.history)
        # A single huge result says little about the window, so the estimate alone never lowers it far.
        estimate = max(state.tokens, 4 * _SURELY_FITS)
        self._set_window(overflow.window or min(self._window or estimate, estimate))
        body = handoff.from_host(state, min(_DIGEST, self.limit // 2) if has_steps else 0)
        if not has_steps and len(handoff.reset_text(state, body, "")) + 200 >= size:
            raise LazarusError(
                f"{overflow} The task alone is too long for this model: shorten it, or change model."
            )
        self._reset("overflow", body)

    def observe(self, steps: Sequence[Step]) -> None:
        """After the calls of a reply: note whether they were news, and reset if one was a handoff."""
        for step in steps:
            if not isinstance(step.arguments, arguments.Handoff):
                self._track(step)
        if any(isinstance(step.arguments, arguments.Handoff) and step.state == "done" for step in steps):
            self._reset(
                "handoff", handoff.from_model(steps), [i for step in steps for i in step.result.images]
            )

    def _track(self, step: Step) -> None:
        fingerprint = hash((arguments.code_of(step.arguments), _VARIES.sub(r"\1", step.result.text)))
        if fingerprint not in self._seen:
            self._seen.add(fingerprint)
            self._repeats.clear()
            self._progressed = True
        self._repeats[fingerprint] += 1
        count = self._repeats[fingerprint]
        if count % 3 == 0 and not isinstance(step.arguments, arguments.Job):
            self._emit(
                Notice(f"The model has made the same call {count} times, with the same result.", "warning")
            )
            self._session.note(
                f"[The same call has given the same result {count} times."
                " Try another way, or say what blocks you.]"
            )

    def _reset(
        self, reason: Literal["handoff", "forced", "overflow"], body: str, images: Sequence[Image] = ()
    ) -> None:
        state = self._session.state
        self._computer.save()
        text = handoff.reset_text(state, body, self._computer.inventory())
        kept = (
            [image for message in state.request for image in message.images] if reason != "overflow" else []
        )
        written = body if reason == "handoff" else ""
        self._session.record(records.Reset(UserMessage(text, (*kept, *images)), reason, written))
        self._model.totals = replace(self._model.totals, loops_started=self._model.totals.loops_started + 1)
        self._emit(ContextReset(reason))
        self._fruitless = 0 if self._progressed else self._fruitless + 1
        self._asked, self._progressed, self.wanted = 0, False, False

    def _set_window(self, window: int | None) -> None:
        self._window = window
        # At three bytes a token or more, one result then fills a quarter of the window at most.
        self._computer.output_limit = self._within_window(self._settings.tool_output_limit_kib << 10)

    def _within_window(self, limit: int) -> int:
        return min(limit, self._window * 3 // 4) if self._window else limit
