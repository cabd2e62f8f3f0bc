"""One agent, driven by a client: prompts, permission and cancelling."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncGenerator, Iterator, Sequence

import acp
from acp import schema

from lazarus import events
from lazarus.agent.agent import Agent
from lazarus.data.errors import LazarusError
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
_CUT_SHORT: dict[str, schema.StopReason] = {"refusal": "refusal", "length": "max_tokens"}


def _stop_reason(result: events.TurnFinished, last_stop: str) -> schema.StopReason:
    """A failure that the protocol has no word for is an error."""
    if result.outcome == "failed" and last_stop in _CUT_SHORT:
        return _CUT_SHORT[last_stop]
    if result.outcome not in _STOP_REASONS:
        raise LazarusError(result.error)
    return _STOP_REASONS[result.outcome]


class EditorSession:
    def __init__(self, session_id: str, agent: Agent, client: acp.Client) -> None:
        self.id = session_id
        self.root = agent.status.root
        self._agent = agent
        self._client = client
        self._updates = Updates(agent)
        self._turn = asyncio.Lock()
        self._cancels = 0

    async def prompt(self, blocks: Sequence[prompts.Block]) -> schema.StopReason:
        """One turn. A prompt that comes during another waits for it, and a cancel ends both."""
        cancels = self._cancels
        async with self._turn:
            folder = SessionFolder(self._agent.status.directory).attachments
            text, images = await asyncio.to_thread(prompts.read, blocks, folder)
            if self._cancels != cancels:
                return "cancelled"
            result, last_stop = await self._follow(self._agent.run(text, images))
            if self._cancels != cancels:
                return "cancelled"
            reason = _stop_reason(result, last_stop)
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
        self._agent.cancel()

    def close(self) -> None:
        self.cancel()
        self._agent.close()

    async def _follow(self, stream: Iterator[events.Event]) -> tuple[events.TurnFinished, str]:
        """The turn's result, and why the reply to its last request stopped."""
        last_stop = ""
        # A task of its own, as the turn may be stopped while the question is open.
        asking: asyncio.Task[None] | None = None
        try:
            async with contextlib.aclosing(self._arrivals(stream)) as arrivals:
                async for event in arrivals:
                    if asking and isinstance(event, events.CallFinished):
                        asking.cancel()
                    await self._show(event)
                    if isinstance(event, events.ApprovalRequested):
                        asking = asyncio.create_task(self._ask(event.id))
                    elif isinstance(event, events.RequestStarted | events.Replied):
                        last_stop = event.stop if isinstance(event, events.Replied) else ""
                    elif isinstance(event, events.TurnFinished):
                        return event, last_stop
        finally:
            if asking:
                asking.cancel()
        raise AssertionError("a turn ends with its result")

    async def _arrivals(self, stream: Iterator[events.Event]) -> AsyncGenerator[events.Event]:
        """The events, without blocking the loop. However this is left, the turn is over by then."""
        loop, ended = asyncio.get_running_loop(), asyncio.Event()
        queue: asyncio.Queue[events.Event | Exception] = asyncio.Queue()

        def read() -> None:
            try:
                for event in stream:
                    loop.call_soon_threadsafe(queue.put_nowait, event)
            except Exception as error:
                loop.call_soon_threadsafe(queue.put_nowait, error)
            loop.call_soon_threadsafe(ended.set)

        threading.Thread(target=read, name="events", daemon=True).start()
        try:
            while not isinstance(item := await queue.get(), Exception):
                yield item
            raise item
        finally:
            self._agent.cancel()
            await ended.wait()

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
            self._agent.answer(False, "the editor could not ask")
            return
        if not isinstance(answer.outcome, schema.AllowedOutcome):
            self.cancel()
        elif (choice := answer.outcome.option_id) in ("yes", "always"):
            self._agent.answer(True, always=choice == "always")
            await self._show(events.Output(call_id, ""))  # No longer pending, even if it prints nothing.
        else:
            self._agent.answer(False)
