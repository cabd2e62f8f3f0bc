"""The command line: arguments become settings, and a front end does the rest."""

import argparse
import gc
import os
import sys
from collections.abc import Sequence

from lazarus import __version__

_SUMMARY = "A coding agent whose computer and working memory are one long-lived IPython interpreter."
_COMMANDS = """\
other commands (each has its own --help):
  lazarus auth login|status|models|logout   use a ChatGPT plan
  lazarus sessions [prune]                  list sessions, or free their disk
  lazarus undo DIR                          take back a session's last turn
  lazarus export DIR --format ipynb|atif    a session as a notebook or a trajectory
  lazarus acp                               serve an editor on stdio

exit status: 0 done, 1 failed, 2 wrong usage or set-up, 3 budget reached, 4 check failing, 130 interrupted"""
_HINT = "\nGive a task with --prompt TEXT, go on with --continue, or see `lazarus sessions` and --help."


def main(argv: Sequence[str] | None = None) -> int:
    if sys.platform == "win32":
        print("Lazarus needs Linux or macOS. On Windows, run it in WSL: https://aka.ms/wsl", file=sys.stderr)
        return 2
    words = list(sys.argv[1:] if argv is None else argv)
    command = words.pop(0) if words and words[0] in _SUBCOMMANDS else ""
    parser = _parser(command)
    parsed, unknown = parser.parse_known_args(words)
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)!r}" + ("" if command else _HINT))
    options = vars(parsed)

    from lazarus.data.errors import LazarusError, UsageError
    from lazarus.data.masking import mask
    from lazarus.data.text import plain

    try:
        return _dispatch(command, options)
    except LazarusError as error:
        print(f"lazarus: {plain(mask(str(error)))}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Or Python's own last flush would complain.
        return 1


def _dispatch(command: str, options: dict[str, object]) -> int:
    """Each front end is imported only when it is wanted. Its `run` takes the options as keywords."""
    import importlib

    if not command:
        interactive = options["prompt"] is None and not options["json"] and os.isatty(0) and os.isatty(1)
        command = "terminal" if interactive else "script"
        if interactive:
            del options["prompt"], options["json"]
    gc.disable()  # Loading makes no garbage worth looking for, now or at exit.
    package = "frontends" if command in ("terminal", "script", "acp") else "subcommands"
    front_end = importlib.import_module(f"lazarus.{package}.{command}")
    gc.freeze()
    gc.enable()
    return front_end.run(**options)


def _parser(command: str) -> argparse.ArgumentParser:
    summary, add_arguments = _SUBCOMMANDS.get(command, (_SUMMARY, _main))
    parser = argparse.ArgumentParser(
        prog=f"lazarus {command}".strip(),
        usage=None if command not in ("", "acp") else "%(prog)s [options]",
        description=summary,
        epilog=None if command else _COMMANDS,
        formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, max_help_position=32),
        allow_abbrev=False,  # Or each new flag could break a script that shortens an old one.
    )
    add_arguments(parser)
    return parser


def _main(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--version", action="version", version=f"lazarus {__version__}")
    add("-p", "--prompt", metavar="TEXT", help="do one task and exit; - reads it from stdin")
    add("--json", action="store_true", help="print JSON Lines events, and nothing else, on stdout")
    add("--verbose", action="store_const", const=True, help="show whole cells and whole output")
    group = parser.add_argument_group("sessions")
    which = group.add_mutually_exclusive_group()
    which.add_argument(
        "-c", "--continue", dest="latest", action="store_true", help="go on with this project's latest"
    )
    which.add_argument("--resume", metavar="DIR|ID", help="go on with a session")
    group.add_argument("--fork", action="store_true", help="go on with a copy, and leave the original")
    group.add_argument("--session-dir", metavar="DIR", help="keep the new session here")
    _settings(parser)


def _settings(parser: argparse.ArgumentParser) -> None:
    """Values stay text here: `config` checks them, wherever they come from."""
    add = parser.add_argument_group("model").add_argument
    add("--provider", metavar="NAME", help="kimi, chatgpt, openai, anthropic, google, openai-legacy or local")
    add("--model", metavar="ID", help="default: the provider's own")
    add("--thinking-effort", metavar="LEVEL", help="off, low, medium, high, xhigh or max")
    add("--account", metavar="LABEL", help="the ChatGPT account")
    add("--allow-download", action="store_const", const=True, help="let --provider local download its model")
    add("--idle-timeout", metavar="DURATION", help="retry a stream that is silent this long (default 300s)")
    add = parser.add_argument_group("limits").add_argument
    add("--loop-token-limit", metavar="N", help="hand off at this context size (default 150000)")
    add("--tool-output-limit-kib", metavar="N", help="output that the model gets per call (default 48)")
    add("--max-steps", metavar="N", help="stop a task after this many model calls")
    add("--max-cost", metavar="USD", help="stop a task when it has cost this much")
    add("--max-time", metavar="DURATION", help="stop a task after this long, such as 90s or 1h30m")
    add("--check", metavar="COMMAND", help="a task is done only when this command passes")
    add = parser.add_argument_group("where cells run").add_argument
    add("--sandbox", metavar="MODE", help="off (the default), workspace or read-only")
    add("--allow-network", action="store_const", const=True, help="let the sandbox reach the network")
    add("--allow-write", action="append", metavar="DIR", help="let the sandbox write here too")
    add("--hide", action="append", metavar="PATH", help="hide this from the sandbox")
    add("--approve", action="store_const", const=True, help="ask before each cell")
    add("--python", metavar="PATH", help="run cells under this interpreter (3.10 or later)")


def _auth(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("login", "status", "models", "logout"))
    parser.add_argument("--account", metavar="LABEL", default="default", help="keeps several accounts apart")
    parser.add_argument(
        "--no-browser", action="store_true", help="print the URL and take the pasted redirect"
    )


def _sessions(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", nargs="?", choices=("list", "prune"), default="list")
    add("--all", dest="everywhere", action="store_true", help="those of every project, not only this one")
    add(
        "--older-than", type=float, default=30, metavar="DAYS", help="prune those idle this long (default 30)"
    )
    add("--yes", action="store_true", help="prune without asking")


def _undo(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session", metavar="DIR|ID")
    parser.add_argument(
        "--yes", action="store_true", help="do not ask; files changed since are left as they are"
    )
    parser.add_argument("--overwrite", action="store_true", help="restore files that were changed since, too")
    parser.add_argument("--redo", action="store_true", help="take back the last undo")


def _export(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session", metavar="DIR|ID")
    parser.add_argument("--format", required=True, choices=("ipynb", "atif"))
    parser.add_argument("--output", metavar="FILE", help="default: stdout")


_SUBCOMMANDS = {
    "auth": ("Sign in with ChatGPT, to use its plan.", _auth),
    "sessions": ("List this project's sessions, or delete old ones.", _sessions),
    "undo": ("Return files, conversation and variables to before a session's last turn.", _undo),
    "export": ("Write a session as a Jupyter notebook or an ATIF trajectory.", _export),
    "acp": ("Serve the Agent Client Protocol on stdio, for an editor.", _settings),
}

if __name__ == "__main__":
    raise SystemExit(main())
