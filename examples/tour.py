"""A tour that needs no key. The agent, its interpreter and its journal are real; the model is scripted.

It works on a copy of examples/sample in a temporary folder, and leaves nothing behind.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from lazarus import Agent, cli, events

IN_TERMINAL = os.isatty(0) and os.isatty(1)
PAUSE = 0.03 if IN_TERMINAL and "--fast" not in sys.argv else 0
TASK = "Make the tests pass."
SETTINGS = {
    "provider": "openai-legacy",
    "model": "scripted",
    "score": "python score.py",
    "target": "2",
    "protect": "test_stats.py",
    "max_steps": "20",
}
GUESS = """\
edit("stats.py", "return ordered[middle]", "return ordered[middle] - 1")
score("take off one");"""
MEND = """\
restore_best()
edit("stats.py", "return ordered[middle]", "return (ordered[middle] + ordered[~middle]) / 2")
second = sh("python -m unittest")"""
# What the model says, then the tool that it calls and the code.
SCRIPT = [
    (
        "Lazarus ran the tests first: one test of two passes. I'll see why.",
        "python",
        'first = sh("python -m unittest")',
    ),
    ("The even case is too high. I'll make a careless guess, and have it measured.", "python", GUESS),
    ("That made it **worse**. I'll go back to the best files, and mend it properly.", "python", MEND),
    (
        "When the chat grows long, I leave notes and it is replaced. The interpreter stays.",
        "start_new_loop",
        "# median() is mended. `first` and `second` hold the test runs.",
    ),
    ("Now the worst case: the interpreter dies.", "python", "import os; os._exit(1)"),
    ("The variables were saved.", "python", "revive()\nfirst.status, second.status"),
    ("`median()` now averages the two middle values, and both tests pass.", "", ""),
]
AFTER_THE_SCRIPT = "That ends the script. Try `/diff all`, `/py first`, `/undo` or `/help`. Ctrl-D leaves."


class ScriptedModel(BaseHTTPRequestHandler):
    """Speaks just enough Chat Completions to read out the script, at a pace that a person can follow."""

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        text, tool, code = SCRIPT.pop(0) if SCRIPT else ("", "", "")
        if IN_TERMINAL and not SCRIPT:
            text += f"\n\n{AFTER_THE_SCRIPT}"
        self.send_response(200)
        self.end_headers()
        with contextlib.suppress(OSError):  # The user may stop the turn.
            for piece in paced(text):
                self.send({"content": piece})
            if tool:
                self.send({"tool_calls": [{"index": 0, "id": "call", "function": {"name": tool}}]})
                for piece in paced(json.dumps({"code": code})):
                    self.send({"tool_calls": [{"index": 0, "function": {"arguments": piece}}]})
            self.send({}, "tool_calls" if tool else "stop")
            self.wfile.write(b"data: [DONE]\n\n")

    def send(self, delta: dict[str, object], finish_reason: str | None = None) -> None:
        chunk = {"choices": [{"delta": delta, "finish_reason": finish_reason}]}
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


def paced(text: str) -> Iterator[str]:
    for start in range(0, len(text), 2):
        time.sleep(PAUSE)
        yield text[start : start + 2]


def show(event: events.Event) -> None:
    match event:
        case events.Replied():
            print(f"\nModel (scripted): {event.text}")
        case events.CallStarted():
            print(textwrap.indent(event.code or f"{event.tool} {event.arguments}", "  > "))
        case events.CallFinished():
            edits = [edit.diff for edit in event.report.edits] if event.report else []
            print(textwrap.indent("\n".join([*edits, event.text]), "    "))
        case events.Measured() if not event.again:
            print(f"\nHost: attempt {event.attempt} scores {event.score:g}, and the best is {event.best:g}.")
        case events.ContextReset():
            print("\nContext reset.")
        case events.TurnFinished() if event.outcome != "done":
            sys.exit(event.error)
        case _:
            pass


def play_in_terminal() -> None:
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in SETTINGS.items()]
    cli.main([*flags, TASK])
    print("That session was the tour's, and is now deleted. bin/lazarus starts your own.")


def play_as_text() -> None:
    with Agent.open(**SETTINGS) as agent:
        print("You:", TASK)
        for event in agent.run(TASK):
            show(event)
        print("\nYou: /undo")
        plan = agent.plan_undo()
        agent.undo(plan)
        for change in plan.files:
            print(f"    {change.kind[0].upper()} {change.path} is as it was")
        print(textwrap.indent(agent.variables(), "    "))


def main() -> None:
    print(textwrap.fill(" ".join(str(__doc__).split()), 76))
    server = ThreadingHTTPServer(("127.0.0.1", 0), ScriptedModel)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as scratch:
        project = shutil.copytree(Path(__file__).parent / "sample", Path(scratch, "sample"))
        subprocess.run(["git", "init", "-q", project], check=True)
        # The script runs `python`, which many systems lack.
        Path(scratch, "python").symlink_to(Path(sys.executable).resolve())
        os.environ["PATH"] = f"{scratch}:{os.environ['PATH']}"
        os.environ.update({f"XDG_{kind}_HOME": scratch for kind in ("CONFIG", "STATE", "CACHE")})
        os.environ.update(OPENAI_BASE_URL=f"http://127.0.0.1:{server.server_port}/v1", OPENAI_API_KEY="none")
        with contextlib.chdir(project):
            if IN_TERMINAL:
                play_in_terminal()
            else:
                play_as_text()


if __name__ == "__main__":
    main()
