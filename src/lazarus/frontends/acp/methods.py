"""The requests that an editor can make. The SDK finds each method by its name."""

import asyncio
import contextlib
import itertools
import os
import sys
import tempfile
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import acp
from acp import RequestError, schema

from lazarus import __version__, config, providers
from lazarus.agent.agent import Agent
from lazarus.data.errors import LazarusError, NoCredentialsError, UsageError
from lazarus.data.masking import mask
from lazarus.data.paths import project_root
from lazarus.data.providers import PROVIDERS
from lazarus.data.settings import McpServer, Settings
from lazarus.data.text import one_line, scrub
from lazarus.frontends.acp.editor_session import EditorSession
from lazarus.frontends.acp.prompts import Block
from lazarus.journal import listing
from lazarus.worker import programs

_INVALID, _FAILED, _SIGN_IN, _NOT_FOUND = -32602, -32603, -32000, -32002
_PAGE = 50


class AcpServer:
    _client: acp.Client

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._sessions: dict[str, EditorSession] = {}
        # One thread opens and closes sessions in the order asked, even if the request is given up meanwhile.
        self._session_thread = ThreadPoolExecutor(1, "sessions")

    def on_connect(self, client: acp.Client) -> None:
        self._client = client

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **_: object
    ) -> schema.InitializeResponse:
        auth = client_capabilities.auth if client_capabilities else None
        settings = Settings()
        with contextlib.suppress(UsageError):  # A bad setting is reported when a session opens.
            settings = config.load(self._settings)
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="lazarus", title="Lazarus", version=__version__),
            auth_methods=[*_sign_in_methods(settings, has_terminal=bool(auth and auth.terminal))],
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
                mcp_capabilities=schema.McpCapabilities(http=True),
                session_capabilities=schema.SessionCapabilities(
                    list=schema.SessionListCapabilities(),
                    resume=schema.SessionResumeCapabilities(),
                    close=schema.SessionCloseCapabilities(),
                ),
            ),
        )

    async def authenticate(self, method_id: str, **_: object) -> schema.AuthenticateResponse:
        with _as_request_errors():
            if method_id != "chatgpt":
                raise UsageError("A key is stored from a terminal: lazarus auth login --provider NAME")
            await _sign_in_with_browser(config.load(self._settings).account)
        return schema.AuthenticateResponse()

    async def new_session(
        self, cwd: str, mcp_servers: Sequence[object] | None, **_: object
    ) -> schema.NewSessionResponse:
        def open_it() -> EditorSession:
            return self._add_session(Agent.open(_directory(cwd), **self._settings_with(mcp_servers)))

        session = await self._in_order(open_it)
        return schema.NewSessionResponse(session_id=session.id, config_options=session.choices.options())

    async def load_session(self, session_id: str, **request: Any) -> schema.LoadSessionResponse:
        resumed = await self.resume_session(session_id, **request)
        with _as_request_errors():
            await self._session(session_id).replay()
        return schema.LoadSessionResponse(config_options=resumed.config_options)

    async def resume_session(
        self, session_id: str, cwd: str, mcp_servers: Sequence[object] | None, **_: object
    ) -> schema.ResumeSessionResponse:
        def open_it() -> EditorSession:
            if session := self._sessions.get(session_id):  # It keeps its interpreter.
                _check_project(session.root, cwd)
                return session
            stored = next((summary for summary in listing.summaries() if summary.id == session_id), None)
            if stored is None:
                raise RequestError(_NOT_FOUND, f"Session {session_id!r} not found. See `lazarus sessions`.")
            _check_project(Path(stored.root or cwd), cwd)
            return self._add_session(
                Agent.resume(stored.folder, **self._settings_with(mcp_servers)), session_id
            )

        return schema.ResumeSessionResponse(config_options=(await self._in_order(open_it)).choices.options())

    async def set_config_option(
        self, session_id: str, config_id: str, value: str | bool, **_: object
    ) -> schema.SetSessionConfigOptionResponse:
        choices = self._session(session_id).choices
        options = await self._in_order(lambda: choices.choose(config_id, value))
        return schema.SetSessionConfigOptionResponse(config_options=options)

    async def list_sessions(
        self, cwd: str | None, cursor: str | None, **_: object
    ) -> schema.ListSessionsResponse:
        def read() -> schema.ListSessionsResponse:
            if cursor and not (cursor.isdecimal() and len(cursor) < 10):
                raise UsageError(f"{cursor!r} is not a cursor that session/list gave.")
            start = int(cursor or 0)
            stored = (summary for summary in listing.summaries() if summary.task and summary.root)
            if cwd:
                root = str(project_root(_directory(cwd)))
                stored = (summary for summary in stored if summary.root == root)
            page = [
                schema.SessionInfo(
                    session_id=summary.id,
                    cwd=cwd or summary.root,
                    title=one_line(summary.task, 80),
                    updated_at=datetime.fromtimestamp(summary.modified, UTC).isoformat(),
                )
                for summary in itertools.islice(stored, start, start + _PAGE + 1)
            ]
            more = str(start + _PAGE) if len(page) > _PAGE else None
            return schema.ListSessionsResponse(sessions=page[:_PAGE], next_cursor=more)

        return await self._in_order(read)

    async def prompt(self, session_id: str, prompt: Sequence[Block], **_: object) -> schema.PromptResponse:
        with _as_request_errors():
            return schema.PromptResponse(stop_reason=await self._session(session_id).prompt(prompt))

    async def cancel(self, session_id: str, **_: object) -> None:
        if session := self._sessions.get(session_id):
            session.cancel()

    async def close_session(self, session_id: str, **_: object) -> schema.CloseSessionResponse:
        session = self._session(session_id)
        del self._sessions[session_id]
        await self._in_order(session.close)
        return schema.CloseSessionResponse()

    async def shut_down(self) -> None:
        await self._in_order(lambda: None)  # Wait for the sessions that are still being opened.
        # Close them all at once, because an editor kills an agent that is slow to exit.
        closing = [asyncio.to_thread(session.close) for session in self._sessions.values()]
        outcomes = await asyncio.gather(*closing, return_exceptions=True)
        self._session_thread.shutdown()
        for error in filter(None, outcomes):
            raise error

    async def _in_order(self, work: Callable[[], Any]) -> Any:
        with _as_request_errors():
            return await asyncio.shield(asyncio.wrap_future(self._session_thread.submit(work)))

    def _add_session(self, agent: Agent, session_id: str = "") -> EditorSession:
        session = EditorSession(session_id or agent.status.session_id, agent, self._client)
        self._sessions[session.id] = session
        return session

    def _session(self, session_id: str) -> EditorSession:
        if session_id not in self._sessions:
            raise RequestError(
                _NOT_FOUND, f"Session {session_id!r} is not open. Load it, or start a new one."
            )
        return self._sessions[session_id]

    def _settings_with(self, mcp_servers: Sequence[object] | None) -> dict[str, Any]:
        """The settings, with the client's servers. Those of a kind that we don't announce are passed over."""
        servers: dict[str, McpServer] = {}
        for server in mcp_servers or ():
            if isinstance(server, schema.McpServerStdio):
                env = {variable.name: variable.value for variable in server.env}
                servers[server.name] = McpServer(server.command, tuple(server.args), env)
            elif isinstance(server, schema.HttpMcpServer):
                headers = {header.name: header.value for header in server.headers}
                servers[server.name] = McpServer(url=server.url, headers=headers)
        return {**self._settings, "mcp": servers}


def _directory(cwd: str) -> Path:
    if not os.path.isabs(cwd) or "\0" in cwd:
        raise UsageError(f"cwd must be an absolute path, not {cwd!r}.")
    return Path(os.path.realpath(cwd))


def _check_project(root: Path, cwd: str) -> None:
    if not _directory(cwd).is_relative_to(os.path.realpath(root)):
        raise UsageError(f"This session works on {root}, not on {cwd}. Open that project to go on with it.")


@contextlib.contextmanager
def _as_request_errors() -> Generator[None]:
    """Put an error's explanation in its message, which is all that some clients show."""
    try:
        yield
    except LazarusError as error:
        usage = _INVALID if isinstance(error, UsageError) else _FAILED
        code = _SIGN_IN if isinstance(error, NoCredentialsError) else usage
        raise RequestError(code, scrub(mask(str(error)))) from None


def _sign_in_methods(
    settings: Settings, *, has_terminal: bool
) -> list[schema.TerminalAuthMethod | schema.AuthMethodAgent]:
    """A method's id is its provider's name. A key can only be typed if the editor has a terminal for it."""
    usual = [name for name, facts in PROVIDERS.items() if facts.automatic]
    found: list[schema.TerminalAuthMethod | schema.AuthMethodAgent] = []
    for name in [settings.provider] if settings.provider else usual:
        facts = providers.facts_of(name, settings)
        title = "Sign in with ChatGPT" if name == "chatgpt" else f"Use a key for {facts.label}"
        if has_terminal and facts.api != "llama":
            found.append(schema.TerminalAuthMethod(id=name, name=title, args=["--login", name]))
        elif name == "chatgpt":
            found.append(schema.AuthMethodAgent(id=name, name=title, description="Opens your browser."))
    return found


async def _sign_in_with_browser(account: str) -> None:
    """Sign in to ChatGPT. A process of its own cannot read the protocol's stdin, and can be stopped."""
    command = [sys.executable, "-P", "-m", "lazarus", "auth", "login", f"--account={account}"]
    with tempfile.TemporaryFile("w+", errors="replace") as errors:  # A browser would hold a pipe open.
        login = programs.start(command, stderr=errors)
        try:
            if await asyncio.to_thread(login.wait):
                errors.seek(0)
                raise NoCredentialsError(errors.read()[-2000:].strip())
        finally:
            login.kill()
