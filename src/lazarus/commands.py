"""What can be sent to an agent with `Agent.send`. Commands are plain data, so they can cross a socket."""

from msgspec import Struct

from lazarus.data.messages import Image


class Command(Struct, frozen=True, omit_defaults=True, tag_field="type"):
    """The base of every command."""


class Task(Command, frozen=True, tag="task"):
    """Start a turn, after any work that is running or waiting."""

    text: str
    images: tuple[Image, ...] = ()


class Steer(Command, frozen=True, tag="steer"):
    """Give the running turn a follow-up at its next step. If no turn is running, start one."""

    text: str
    images: tuple[Image, ...] = ()


class Continue(Command, frozen=True, tag="continue"):
    """Go on with the unfinished request.

    After a crash, what it had spent still counts against its budgets.
    """


class Cell(Command, frozen=True, tag="cell"):
    """Run the user's own code in the interpreter, after any work that is running or waiting.

    With `between_steps`, it runs before the running turn's next step, once the interpreter is free.
    """

    code: str
    between_steps: bool = False


class HandOff(Command, frozen=True, tag="handoff"):
    """Have the model write a handoff and reset the context, after any work that is running or waiting."""


class Cancel(Command, frozen=True, tag="cancel"):
    """Stop the work that is running. Commands that are waiting come back in an `Unsent` event.

    With a `job`, stop only that job. The turn goes on, and the model is told.
    """

    job: int | None = None


class Answer(Command, frozen=True, tag="answer"):
    """Answer the open `ApprovalRequested`. With an `id`, the answer counts only for that call.

    A no with no `id` also declines a cell's open question.
    """

    allow: bool
    reason: str = ""
    always: bool = False
    id: str = ""


class SetGoal(Command, frozen=True, tag="goal"):
    """Give the next task this goal, in place of any other. With no command or review, drop the goal."""

    until: str | None = None
    score: str | None = None
    minimize: bool = False
    target: float | None = None
    protect: tuple[str, ...] = ()
    patience: int | None = None
    only: tuple[str, ...] = ()
    score_pattern: str | None = None
    junit: str | None = None
    holdout: str | None = None
    review: bool = False


Work = Task | Steer | Continue | Cell | HandOff
"""The commands that wait in the agent's queue. The others take effect at once."""
AnyCommand = Work | Cancel | Answer | SetGoal


def joins_the_turn(command: Work) -> bool:
    """Whether a running turn takes the command, which otherwise waits for that turn to end."""
    return isinstance(command, Steer) or (isinstance(command, Cell) and command.between_steps)
