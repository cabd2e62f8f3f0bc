"""An editor made with the SDK's client, for tests that are not async themselves."""

import asyncio
import socket
import threading

import acp
from acp import schema

from lazarus.frontends.acp import serve
from tests.support.driving import eventually


class Editor:
    """Any other attribute is a request to the agent, such as `editor.new_session(...)`.

    `choices` answer permission requests in turn: an option's kind, "cancelled", "error", or None (silence).
    """

    def __init__(self, **settings):
        self.updates, self.questions, self.choices = [], [], []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._soon(self._connect(settings)).result(60)
        self.capabilities = self.greet().agent_capabilities

    def __getattr__(self, name):
        return lambda **request: self.begin_request(name, **request).result(60)

    def begin_request(self, name, **request):
        return self._soon(getattr(self._agent, name)(**request))

    def greet(self, terminal=False):
        ours = schema.ClientCapabilities(auth=schema.AuthCapabilities(terminal=terminal))
        return self.initialize(protocol_version=acp.PROTOCOL_VERSION, client_capabilities=ours)

    def new(self, cwd, *servers):
        return self.new_session(cwd=str(cwd), mcp_servers=list(servers)).session_id

    def begin(self, session, *blocks):
        """Send a prompt, and return the future of its response."""
        blocks = [schema.TextContentBlock(text=b) if isinstance(b, str) else b for b in blocks or ["Do it."]]
        return self._soon(self._agent.prompt(session_id=session, prompt=blocks))

    def ask(self, session, *blocks):
        return self.begin(session, *blocks).result(60).stop_reason

    def of(self, kind, session=None):
        return [u for s, u in self.updates if u.get("sessionUpdate") == kind and session in (None, s)]

    def said(self, kind="agent_message_chunk", session=None):
        return "".join(update["content"]["text"] for update in self.of(kind, session))

    def wait_for_output(self, text):
        return eventually(lambda: [u for u in self.of("tool_call_update") if text in texts(u)[-1]])[0]

    def close(self):
        if not self._loop.is_closed():
            self._soon(self._disconnect()).result(60)
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _soon(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    async def _connect(self, settings):
        ours, theirs = socket.socketpair()
        self._serving = asyncio.create_task(serve(settings, theirs))
        reader, self._writer = await asyncio.open_unix_connection(sock=ours)
        self._agent = acp.connect_to_agent(_Client(self), self._writer, reader)

    async def _disconnect(self):
        await self._agent.close()
        self._writer.close()
        await self._serving


class _Client:
    def __init__(self, editor):
        self._editor = editor

    async def session_update(self, session_id, update, **_):
        # Whether a step is slow enough to be shown depends on the machine.
        if not getattr(update, "tool_call_id", "").startswith("progress-"):
            self._editor.updates.append((session_id, update.model_dump(by_alias=True, exclude_none=True)))

    async def request_permission(self, tool_call, options, **_):
        self._editor.questions.append(tool_call.model_dump(by_alias=True, exclude_none=True))
        match self._editor.choices.pop(0):
            case None:
                await asyncio.Event().wait()
            case "error":
                raise acp.RequestError.internal_error()
            case "cancelled":
                outcome = schema.DeniedOutcome()
            case kind:
                outcome = schema.AllowedOutcome(
                    option_id=next(o.option_id for o in options if o.kind == kind)
                )
        return schema.RequestPermissionResponse(outcome=outcome)


def texts(update):
    return [item["content"]["text"] for item in update["content"] if "text" in item.get("content", ())]
