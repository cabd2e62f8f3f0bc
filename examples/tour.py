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
from lazarus.goal import wording
from lazarus.journal import listing

IN_TERMINAL = os.isatty(0) and os.isatty(1)
PAUSE = 0.03 if IN_TERMINAL and "--fast" not in sys.argv else 0
TASK = "Make median() faster."
SETTINGS = {
    "provider": "openai-legacy",
    "model": "scripted",
    "score": "python bench.py",
    "minimize": True,
    "check": "python -m unittest -q",
    "only": "stats.py",
    "patience": "1",
    "max_steps": "20",
}
GUESS = """\
edit("stats.py", "left, ordered =", "ordered = list(values)", through="remove(ordered[-1])")
score("Do not sort at all");"""
MEND = """\
edit("stats.py", "list(values)", "sorted(values)")
second = sh("python -m unittest -q")
score("Use the built-in sort");"""
ANSWER = "`median()` now uses the built-in sort, and its tests pass."
# What the model says, then the tool that it calls and the code.
SCRIPT = [
    (
        "Lazarus ran the benchmark a few times first, and found that it is noisy. I'll read the code.",
        "python",
        'read("stats.py")\nfirst = sh("python bench.py")',
    ),
    ("The sorting is slow. I'll make a careless change, and have it measured.", "python", GUESS),
    ("That **broke** the tests, so it does not count. I'll do it properly.", "python", MEND),
    (
        "When the chat grows long, I leave notes and it is replaced. The interpreter stays.",
        "start_new_loop",
        "# median() is faster. `first` and `second` hold the runs.",
    ),
    ("Now the worst case: the interpreter dies.", "python", "import os; os._exit(1)"),
    ("The variables were saved.", "python", "revive()\nfirst.status, second.status"),
    (ANSWER, "", ""),
    ("I have no other idea. Lazarus will now confirm the gain, in fresh pairs of runs.", "", ""),
]
AFTER_THE_SCRIPT = "That ends the script. Try `/diff all`, `/py first` or `/help`. Ctrl-D makes a branch."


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
        case events.Measured():
            print(f"\nHost: {wording.name(event)}: {wording.attempt(event)}")
        case events.Notice():
            print(f"\nHost: {event.text}")
        case events.ContextReset():
            print("\nContext reset.")
        case events.TurnFinished() if event.outcome != "done":
            sys.exit(event.error)
        case _:
            pass


def play_in_terminal() -> None:
    flags = [f"--{name.replace('_', '-')}={value}".removesuffix("=True") for name, value in SETTINGS.items()]
    cli.main([*flags, TASK])


def play_as_text() -> None:
    with Agent.open(**SETTINGS) as agent:
        print("You:", TASK)
        for event in agent.run(TASK):
            show(event)


def make_branch() -> None:
    session = listing.short_name(listing.latest(os.getcwd()))
    print(f"\nYou: lazarus branch {session} faster", flush=True)
    if cli.main(["branch", session, "faster"]) == 0:
        print("\nYou: git show faster", flush=True)
        subprocess.run(["git", "--no-pager", "show", "--format=%B", "faster"], check=True)


def main() -> None:
    print(textwrap.fill(" ".join(str(__doc__).split()), 76))
    server = ThreadingHTTPServer(("127.0.0.1", 0), ScriptedModel)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as scratch:
        project = shutil.copytree(Path(__file__).parent / "sample", Path(scratch, "sample"))
        Path(project, ".gitignore").write_text("__pycache__\n")
        author = ["-c", "user.name=Tour", "-c", "user.email=tour@localhost", "-c", "commit.gpgsign=false"]
        for command in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Add median()"]):
            subprocess.run(["git", "-C", project, *command], check=True)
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
            make_branch()
    print("\nThat session was the tour's, and is now deleted. bin/lazarus starts your own.")


if __name__ == "__main__":
    main()
