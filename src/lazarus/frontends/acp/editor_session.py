"""One agent, driven by an editor: prompts, permission, cancelling, and the choice of a model."""

import asyncio
import contextlib
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import acp
from acp import schema

from lazarus import commands, config, events, providers
from lazarus.agent.agent import Agent
from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.settings import Effort
from lazarus.frontends.acp import prompts
from lazarus.frontends.acp.updates import Update, Updates
from lazarus.journal.folder import SessionFolder

_OPTIONS = [
    schema.PermissionOption(option_id="yes", name="Run", kind="allow_once"),
    schema.PermissionOption(option_id="always", name="Run, and stop asking", kind="allow_always"),
    schema.PermissionOption(option_id="no", name="Don't run", kind="reject_once"),
]
_STOP_REASONS: dict[events.Outcome, schema.StopReason] = {
    "done": "end_turn",
    "check_failed": "end_turn",
    "budget": "max_turn_requests",
    "interrupted": "cancelled",
}


class EditorSession:
    def __init__(self, session_id: str, agent: Agent, client: acp.Client) -> None:
        self.id = session_id
        self.root = agent.status.root
        self.choices = Choices(agent)
        self._agent = agent
        self._client = client
        self._updates = Updates(agent)
        self._turn = asyncio.Lock()
        self._cancels = 0
        self._reader = ThreadPoolExecutor(1, "events")

    async def prompt(self, blocks: Sequence[prompts.Block]) -> schema.StopReason:
        """One turn. A prompt that comes during another waits for it, and a cancel ends both."""
        cancels = self._cancels
        async with self._turn:
            folder = SessionFolder(self._agent.status.directory).attachments
            text, images = await asyncio.to_thread(prompts.read, blocks, folder)
            if self._cancels != cancels:
                return "cancelled"
            result = await self._run_turn(commands.Task(text, tuple(images)))
            if self._cancels != cancels:
                return "cancelled"
            reason = "max_tokens" if result.error_kind == "length" else _STOP_REASONS.get(result.outcome)
            # A refusal is an error too. The protocol's "refusal" says that the prompt has left the chat.
            if reason is None:
                raise LazarusError(result.error, result.error_kind or "other")
            if result.error and reason != "cancelled":
                await self._show(events.Notice(result.error, "warning"))
            return reason

    async def replay(self) -> None:
        async with self._turn:
            for event in self._agent.history():
                await self._send(self._updates.past(event))
                await asyncio.sleep(0)  # Other sessions go on meanwhile.

    def cancel(self) -> None:
        self._cancels += 1
        self._agent.send(commands.Cancel())

    def close(self) -> None:
        self.cancel()
        self._agent.close()

    async def _run_turn(self, task: commands.Task) -> events.TurnFinished:
        with self._agent.subscribe() as subscription:
            self._agent.send(task)
            following = asyncio.create_task(self._follow(subscription))
            try:
                return await asyncio.shield(following)
            except asyncio.CancelledError:  # The client gave up. Its next prompt must find the turn over.
                self._agent.send(commands.Cancel())
                await following
                raise

    async def _follow(self, subscription: Iterator[events.Event]) -> events.TurnFinished:
        loop = asyncio.get_running_loop()
        asking: asyncio.Task[None] | None = None  # The turn may end while the question is open.
        while event := await loop.run_in_executor(self._reader, next, subscription, None):
            if asking and isinstance(event, events.CallFinished | events.TurnFinished):
                asking.cancel()
            await self._show(event)
            if isinstance(event, events.ApprovalRequested):
                asking = asyncio.create_task(self._ask(event.id))
            elif isinstance(event, events.TurnFinished):
                return event
        raise LazarusError("The session was closed.")

    async def _show(self, event: events.Event) -> None:
        await self._send(self._updates.live(event))

    async def _send(self, updates: Iterator[Update]) -> None:
        for update in updates:
            with contextlib.suppress(ConnectionError):  # The client has left, and the session is closing.
                await self._client.session_update(self.id, update)

    async def _ask(self, call_id: str) -> None:
        try:
            answer = await self._client.request_permission(self.id, self._updates.question(call_id), _OPTIONS)
        except (acp.RequestError, ConnectionError, ValueError):
            self._agent.send(commands.Answer(False, "the editor could not ask", id=call_id))
            return
        if isinstance(answer.outcome, schema.AllowedOutcome):
            choice = answer.outcome.option_id
            self._agent.send(
                commands.Answer(choice in ("yes", "always"), always=choice == "always", id=call_id)
            )
        else:
            self.cancel()


Option = schema.SessionConfigOptionSelect | schema.SessionConfigOptionBoolean

_LISTING_SECONDS = 3
_DEFAULT = "default"


class Choices:
    """The menus for the model and its effort. An option's id is its setting."""

    def __init__(self, agent: Agent) -> None:
        """A provider that is slow to list its models, or cannot, offers only the one in use."""
        self._agent = agent
        self._models = {model: ""} if (model := agent.settings["model"]) else {}
        deadline = time.monotonic() + _LISTING_SECONDS
        with contextlib.suppress(LazarusError):
            settings = config.load({}, agent.settings)
            listed = providers.list_models(settings, cancelled=lambda: time.monotonic() > deadline)
            self._models |= {model.id: model.name for model in listed}

    def options(self) -> list[Option]:
        """The menu shows the model that was chosen, even while a fallback stands in for it."""
        settings = self._agent.settings
        efforts = dict.fromkeys(get_args(Effort), "")
        return [
            _menu("model", "Model", "model", settings["model"], self._models),
            _menu(
                "thinking_effort", "Thinking effort", "thought_level", settings["thinking_effort"], efforts
            ),
        ]

    def choose(self, setting: str, value: str | bool) -> list[Option]:
        if setting not in ("model", "thinking_effort") or not isinstance(value, str):
            raise UsageError(f"{setting!r} cannot be set to {value!r}. Choose a model or a thinking_effort.")
        if value != _DEFAULT:
            self._agent.switch(**{setting: value})  # pyright: ignore[reportArgumentType]
        return self.options()


def _menu(setting: str, name: str, category: str, current: str | None, labels: dict[str, str]) -> Option:
    current = current or _DEFAULT
    labels = labels if current in labels else {current: "", **labels}
    options = [
        schema.SessionConfigSelectOption(value=key, name=label or key) for key, label in labels.items()
    ]
    return schema.SessionConfigOptionSelect(
        type="select", id=setting, name=name, category=category, current_value=current, options=options
    )
