"""What the helpers know of the host, and how they ask it for a service."""

import itertools
import math
import os
import threading
from pathlib import Path
from typing import Any

from .protocol import Channel, Message

root = Path()
"""The project's root."""
session = Path()
"""The session's folder."""
packages = Path()
"""The virtual environment that `%pip` installs into. It may not exist yet."""
pip: list[str] = []
"""The command that runs Lazarus's own pip."""
is_project_python = False
"""Whether the user chose this interpreter with `--python`."""
channel: Channel | None = None
job = 0
"""The id of the latest cell."""
cell_timeout = math.inf

_ids = itertools.count(1)
_reading = threading.Lock()
_answers: dict[int, Message | None] = {}


class HostError(RuntimeError):
    """The host refused or failed a request."""


def call(service: str, **arguments: Any) -> Message:
    """Ask the host, and return its whole answer: "result", and "fd" if it sent one. Thread-safe."""
    if channel is None:
        raise HostError("this works in the interpreter only, not in a process forked from it")
    number = next(_ids)
    _answers[number] = None
    try:
        channel.send({"id": number, "service": service, "arguments": arguments})
        while (answer := _answers[number]) is None:
            _read_one_answer(channel, number)
    finally:
        del _answers[number]
    if "error" in answer:
        raise HostError(answer["error"])
    return answer


def ask(name: str, arguments: Message, *, for_cell: bool = False) -> Any:
    """Ask the agent, which may be on another computer. Prints the text of its answer, and returns the value.

    `for_cell` is for slow work that belongs to the running cell. The cell's timeout does not run meanwhile.
    """
    ticket = int.from_bytes(os.urandom(6), "big")  # Random, as an earlier worker's request may still run.
    try:
        answer = call("ask_agent", ticket=ticket, name=name, arguments=arguments, for_cell=for_cell)["result"]
    except KeyboardInterrupt:
        call("withdraw_request", ticket=ticket)
        raise
    if answer["failed"]:
        raise HostError(answer["text"])
    if answer["text"]:
        print(answer["text"])
    return answer["value"]


def _read_one_answer(channel: Channel, waiting_for: int) -> None:
    """One thread reads at a time, and stores the answer for whichever thread is waiting for it."""
    with _reading:
        if _answers[waiting_for] is not None or (answer := channel.receive(0.02)) is None:
            return
        if answer["id"] in _answers:
            _answers[answer["id"]] = answer
        elif answer.get("fd") is not None:  # Its caller was interrupted.
            os.close(answer["fd"])
