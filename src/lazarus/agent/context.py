"""The one object that the agent's parts share.

The parts are modules of functions, and each function takes the `Context` first. Whatever must outlast the
process is in the journal, and is read from `Context.state`. The fields here are what a crash may lose.
"""

import math
import threading
from collections import Counter
from collections.abc import Callable
from queue import SimpleQueue
from typing import NamedTuple

from msgspec import Struct, field

from lazarus import commands
from lazarus.agent.inbox import Inbox
from lazarus.agent.monitor import Monitor
from lazarus.data import clock
from lazarus.data.errors import InterruptError, StopError
from lazarus.data.goal import Goal
from lazarus.data.measurements import GoalResult
from lazarus.data.messages import Request
from lazarus.data.results import Totals
from lazarus.data.settings import Settings
from lazarus.events import Event, Notice
from lazarus.journal import records
from lazarus.journal.session import Session
from lazarus.journal.state import State
from lazarus.machine.interface import CellRequest, CellResponse, Machine, Unsaved
from lazarus.mcp.servers import Servers
from lazarus.providers.base import Cancelled, Provider

Service = Callable[["Context", CellRequest, Cancelled], CellResponse]
"""Answers a cell's request, on a thread of its own. It must return soon after it is cancelled."""
_MOST_REQUESTS = 256

_USUAL_TOKEN_LIMIT = 150_000


class CachedPrompt(NamedTuple):
    """The latest request, which `provider` probably has in its prompt cache. The times are Unix times."""

    provider: Provider
    request: Request
    tokens: int
    sent: float
    answered: float
    refreshes: int = 0


class TurnState(Struct):
    """What lasts for one command. Each command starts with a new one."""

    on_record: bool = False
    """Whether the command has begun a turn in the journal, which must then be ended there."""
    steps_before: int = 0
    first_checkpoint: SimpleQueue[records.Checkpoint] | None = None
    """Gets the checkpoint that is taken while the first request is under way. None once that is recorded."""

    limits: Goal = Goal()
    deadline: float = math.inf
    """When the work in hand is interrupted, on the monotonic clock."""
    longest_outage: float = 0.0
    """The seconds for which one outage of the provider is waited out."""
    prepared: set[Provider] = field(default_factory=set[Provider])
    """The models whose slow set-up has been done for this command."""
    tenths_told: int | None = None
    """How many tenths of the budget were left when the model was last told."""

    goal_service: Service | None = None
    """Answers `score()` and the like while the turn works on a goal."""
    steps_at_last_answer: int = 0
    stop: StopError | None = None
    """Why the loop is to stop before its next step, if the model has given up."""
    goal_result: GoalResult | None = None

    handoff_wanted: bool = False
    """Whether the user has asked for a handoff that has not happened yet."""
    handoff_requests: int = 0
    warned_of_handoff: bool = False
    made_new_call: bool = False
    """Whether any call since the last reset differed from all earlier ones, in its code or its result."""
    fruitless_resets: int = 0
    seen_calls: set[int] = field(default_factory=set[int])
    repeated_calls: Counter[int] = field(default_factory=Counter[int])


class Context(Struct):
    settings: Settings
    session: Session
    machine: Machine
    monitor: Monitor
    mcp: Servers
    models: tuple[Provider, ...]
    """The session's model, and then its fallbacks."""
    provider: Provider
    """The one of them that is in use."""
    inbox: Inbox
    reminder: Callable[[State], str]
    """What every reset must repeat besides the task."""
    priced: bool
    """Whether the cost of each request is looked up."""
    resume_untold: bool
    """Whether the session was resumed, and the model has not been told yet."""
    totals: Totals

    turn: TurnState = field(default_factory=TurnState)
    unattended: bool = False
    """Whether nobody is watching, so that even a task with no goal waits out an outage."""
    next_goal: commands.SetGoal | None = None
    """The goal that was set for the next request, in place of the one in the settings."""
    window: int | None = None
    """The model's context window, once it has been looked up or learned from an overflow."""
    dearer_above: int | None = None
    """The size of context past which the model's price rises, once that has been looked up."""
    cached_prompt: CachedPrompt | None = None
    told_unsaved: Unsaved = field(default_factory=lambda: Unsaved({}))
    told_once: set[Notice] = field(default_factory=set[Notice])
    request_slots: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(_MOST_REQUESTS))
    """Limits how many requests of cells are answered at once."""
    serving_goal: threading.Lock = field(default_factory=threading.Lock)
    """Held while a cell's `score()` or `restore_best()` is answered."""
    interpreter_lock: threading.Lock = field(default_factory=threading.Lock)
    """Held while the interpreter is given work, since another thread may ask for its variables."""

    @property
    def state(self) -> State:
        return self.session.state

    @property
    def token_limit(self) -> int:
        return token_limit(self.settings, self.window or self.provider.configured_window, self.dearer_above)

    @property
    def output_limit(self) -> int:
        return output_limit(self.settings, self.window or self.provider.configured_window)

    @property
    def is_on_fallback(self) -> bool:
        return self.provider is not self.models[0]

    def use(self, provider: Provider) -> None:
        if provider is not self.provider:
            self.provider, self.window, self.dearer_above = provider, None, None

    def emit(self, event: Event) -> None:
        """A warning is recorded, so that it also reaches whoever looks later."""
        if isinstance(event, Notice) and event.level == "warning":
            self.session.warn(event.text)
        else:
            self.session.events.publish(event)

    def warn(self, text: str) -> None:
        self.emit(Notice(text, "warning"))

    def emit_once(self, notice: Notice) -> None:
        if notice not in self.told_once:
            self.told_once.add(notice)
            self.emit(notice)

    def should_stop(self) -> bool:
        return self.inbox.cancelled or clock.monotonic() >= self.turn.deadline

    def raise_if_stopped(self) -> None:
        if self.should_stop():
            raise InterruptError


def token_limit(settings: Settings, window: int | None, dearer_above: int | None = None) -> int:
    """The size of context at which the model hands off. Only the default gives way to a rise in price."""
    return _with_room(settings.loop_token_limit or _with_room(_USUAL_TOKEN_LIMIT, dearer_above), window)


def output_limit(settings: Settings, window: int | None) -> int:
    """In bytes. At three bytes a token or more, one result fills a quarter of the window at most."""
    return _with_room(settings.tool_output_limit_kib << 10, window)


def _with_room(limit: int, ceiling: int | None) -> int:
    """A quarter of the ceiling is left for the handoff and the result before it."""
    return min(limit, ceiling * 3 // 4) if ceiling else limit
