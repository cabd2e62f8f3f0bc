"""`lazarus acp`: the Agent Client Protocol on stdio, for editors."""

import argparse
import asyncio
import contextlib
import os
import signal
import socket
import sys
import threading
from typing import Any, cast

import acp
from acp.agent.connection import AgentSideConnection

from lazarus import config
from lazarus.data.errors import UsageError
from lazarus.frontends.acp.methods import AcpServer
from lazarus.frontends.flags import add_settings
from lazarus.subcommands import auth

_LAST_WRITE = 2.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options]"
    parser.add_argument(
        "--login", metavar="PROVIDER", help="sign in or store a key, and exit; editors add this"
    )
    add_settings(parser)


def run(login: str | None = None, **settings: Any) -> int:
    if login:
        return auth.run("login", config.load(settings).account, provider=login)
    if "cwd" in settings:
        raise UsageError("With --on, `lazarus acp` takes no -C. The editor names the project's folder.")
    # The protocol gets stdout to itself: whatever else is printed, by anyone, goes to stderr.
    output = os.dup(1)
    os.dup2(2, 1)
    if os.isatty(0):
        print("Waiting for an ACP client on stdin. An editor starts this; Ctrl-D ends it.", file=sys.stderr)
    # asyncio cannot serve a file, and would leave a terminal non-blocking. So it gets a socket.
    ours, theirs = socket.socketpair()
    threading.Thread(target=_copy_input, args=(theirs,), name="stdin", daemon=True).start()
    writing = threading.Thread(target=_copy_output, args=(theirs, output), name="stdout", daemon=True)
    writing.start()
    signals: list[int] = []

    def stop(number: int) -> None:
        """A signal ends the input, so that there is one way to finish."""
        signals.append(number)
        with contextlib.suppress(OSError):
            theirs.shutdown(socket.SHUT_WR)

    with asyncio.Runner() as runner:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            runner.get_loop().add_signal_handler(number, stop, number)
        runner.run(serve(settings, ours))
    writing.join(_LAST_WRITE)
    return 128 + signals[0] if signals else 0


async def serve(settings: dict[str, Any], link: socket.socket) -> None:
    """Serve one client until it leaves, then close its sessions."""
    reader, writer = await asyncio.open_unix_connection(sock=link, limit=1 << 20)
    server = AcpServer(settings)
    connection = AgentSideConnection(cast("acp.Agent", server), writer, reader, listening=False)
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(writer.close)
        stack.push_async_callback(connection.close)
        stack.push_async_callback(server.shut_down)  # Before those two, so that answers still go out.
        await connection.listen()
        await asyncio.sleep(0)  # Requests that came just before the end get their turn.


def _copy_input(link: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while chunk := os.read(0, 1 << 16):
            link.sendall(chunk)
    with contextlib.suppress(OSError):
        link.shutdown(socket.SHUT_WR)


def _copy_output(link: socket.socket, output: int) -> None:
    with contextlib.suppress(OSError), open(output, "wb") as file:
        while chunk := link.recv(1 << 16):
            file.write(chunk)
            file.flush()
    with contextlib.suppress(OSError):
        link.shutdown(socket.SHUT_WR)  # A client that no longer reads has left.
        while link.recv(1 << 16):
            pass
