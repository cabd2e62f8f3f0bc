"""What a cell can ask of the agent. Each answer is loaded when it is first asked for."""

from lazarus.agent.context import Context, Service
from lazarus.data.errors import LazarusError
from lazarus.journal.state import State
from lazarus.machine.interface import CellRequest, CellResponse
from lazarus.providers.base import Cancelled


def _about_goal(context: Context, request: CellRequest, cancelled: Cancelled) -> CellResponse:
    if context.turn.goal_service is None:
        raise LazarusError(f"{request.name}() needs a goal, and the user has set none")
    return context.turn.goal_service(context, request, cancelled)


def goal_reminder(state: State) -> str:
    if state.goal is None:
        return ""
    from lazarus.agent.goal import wording

    return wording.reminder(state)


SERVICES: dict[str, Service] = {"score": _about_goal, "restore_best": _about_goal}
