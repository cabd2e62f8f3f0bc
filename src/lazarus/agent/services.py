"""What a cell can ask of the agent. Each answer is loaded when it is first asked for.

A request gets a thread of its own, so that its cell can still yield, and be read and cancelled. It comes from
the machine, which is not trusted, so each service checks its arguments.
"""

import contextlib
import threading

import msgspec

from lazarus.agent.context import Context, Service
from lazarus.data.errors import LazarusError
from lazarus.journal.state import State
from lazarus.machine.interface import CellRequest, CellResponse
from lazarus.providers.base import Cancelled


def _about_goal(context: Context, request: CellRequest, cancelled: Cancelled) -> CellResponse:
    try:
        with context.serving_goal:
            if (serve := context.turn.goal_service) is None:
                raise LazarusError(f"{request.name}() needs a goal, and the user has set none")
            if cancelled():
                raise LazarusError("it was cancelled")
            return serve(context, request, lambda: cancelled() or context.should_stop())
    finally:
        # The cell must not go on as if its measurement had only failed.
        if context.should_stop() and not cancelled() and (cell := context.monitor.view.running):
            context.monitor.cancel(cell.job)


def goal_reminder(state: State) -> str:
    if state.goal is None:
        return ""
    from lazarus.agent.goal import messages

    return messages.reminder(state)


def _recall(context: Context, request: CellRequest, cancelled: Cancelled) -> CellResponse:
    from lazarus.journal import search

    found = search.search(context.session.folder.path, request.parse(search.Query), cancelled)
    return CellResponse(value=msgspec.to_builtins(found))


def _ask(context: Context, request: CellRequest, cancelled: Cancelled) -> CellResponse:
    from lazarus.agent import questions

    return questions.ask_user(context, request, lambda: cancelled() or context.should_stop())


def _mcp_servers(context: Context, request: CellRequest, cancelled: Cancelled) -> CellResponse:
    return CellResponse(value=list(context.settings.mcp))


def _mcp(context: Context, request: CellRequest, cancelled: Cancelled) -> CellResponse:
    from lazarus.mcp.servers import ToolRequest

    return CellResponse(value=context.mcp.ask(request.parse(ToolRequest), cancelled))


_SERVICES: dict[str, Service] = {
    "score": _about_goal,
    "restore_best": _about_goal,
    "test_results": _about_goal,
    "give_up": _about_goal,
    "ask": _ask,
    "recall": _recall,
    "mcp_servers": _mcp_servers,
    "mcp": _mcp,
}


def begin(context: Context, request: CellRequest) -> None:
    """Start to answer a request. If too many are being answered already, refuse it."""
    if context.request_slots.acquire(blocking=False):
        threading.Thread(target=_answer, args=(context, request), name="service", daemon=True).start()
    else:
        context.machine.respond(request.id, CellResponse("too many requests are under way", failed=True))


def _answer(context: Context, request: CellRequest) -> None:
    response = CellResponse(f"{request.name}() hit a bug in Lazarus", failed=True)
    try:
        if (service := _SERVICES.get(request.name)) is None:
            raise LazarusError(f"the agent has no service {request.name!r:.80}")
        response = service(context, request, lambda: request.id not in context.monitor.view.requests)
    except LazarusError as error:
        response = CellResponse(str(error) or "it was cancelled", failed=True)
    finally:
        context.request_slots.release()
        with contextlib.suppress(LazarusError):  # The machine may have been closed meanwhile.
            context.machine.respond(request.id, response)
