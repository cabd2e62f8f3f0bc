"""The command line: arguments become settings, and a front end does the rest."""

import argparse
import atexit
import gc
import importlib
import os
import re
import sys
from collections.abc import Callable, Sequence
from types import ModuleType

from lazarus import __version__
from lazarus.frontends.flags import add_settings

_SUMMARY = "A coding agent whose computer and working memory are one long-lived IPython interpreter."
# Each module has `add_arguments(parser)`, and `run`, which takes the parsed arguments as keywords.
# A module with several subcommands has `NAME_arguments` and `NAME` in their place.
_SUBCOMMANDS = {
    "auth": ("subcommands.auth", "store a provider's key, or sign in to a ChatGPT plan"),
    "models": ("subcommands.models", "list a provider's models, with their windows and prices"),
    "doctor": ("subcommands.doctor", "check the set-up, and that the model can work, for a few cents"),
    "sessions": ("subcommands.sessions", "list this project's sessions, or delete old ones"),
    "attach": ("subcommands.running", "look in on a running session"),
    "send": ("subcommands.running", "give a running session a message"),
    "stop": ("subcommands.running", "interrupt a session, and end its process"),
    "wait": ("subcommands.running", "wait until a session's work is over, and exit with its status"),
    "undo": ("subcommands.undo", "take back a session's last turn: files, conversation and variables"),
    "restore": ("subcommands.restore", "list a session's checkpoints, or return the files to one"),
    "diff": ("subcommands.diff", "show a session's changes, or those between two of its attempts"),
    "branch": ("subcommands.branch", "commit a session's work to a git branch"),
    "export": ("subcommands.export", "write a report, a pull request's text, a patch or a transcript"),
    "acp": ("frontends.acp", "serve an editor on stdio, with the Agent Client Protocol"),
}
_EXIT_STATUS = (
    "0 done, 1 failed, 2 wrong usage or set-up, 3 budget reached, 4 check or goal unmet, 130 interrupted"
)
_HINT = '\nGive a task in quotes, as in lazarus "fix the bug", or with --prompt TEXT. See also --help.'


def main(argv: Sequence[str] | None = None) -> int:
    if sys.platform == "win32":
        print("Lazarus needs Linux or macOS. On Windows, run it in WSL: https://aka.ms/wsl", file=sys.stderr)
        return 2
    if argv is None and sys.getfilesystemencoding() == "ascii":
        # An ASCII locale would garble tasks and paths. Unlike PYTHONUTF8, this flag does not reach commands.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    if users_path := os.environ.get("PYTHONPATH"):
        # It is meant for the user's project, so it must not hide the packages that Lazarus runs on.
        entries = set(map(os.path.abspath, users_path.split(os.pathsep)))
        sys.path.sort(key=lambda entry: entry in entries)
    words = list(sys.argv[1:] if argv is None else argv)
    # What starts this same run once more. The `lazarus` command keeps its own options for Python.
    again = [sys.executable, *(sys.orig_argv[1:] if argv is None else ["-P", "-m", "lazarus", *words])]
    if words[:1] == ["-C"] and words[2:3] and words[2] in _SUBCOMMANDS:
        words.insert(0, words.pop(2))
    command = words.pop(0) if words and words[0] in _SUBCOMMANDS else ""
    parser = _parser(command)
    parsed, unknown = parser.parse_known_args(words)
    if not command:
        _check_task(parser, parsed)
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)!r}" + ("" if command else _HINT))
    options = vars(parsed)
    if not command and _may_detach(options):
        from lazarus.server import background

        if not background.is_host():
            return background.stand_in(again)
        background.end_with_stand_in()
    if argv is None:
        _prepare_process(is_long=not command and (_may_detach(options) or _has_goal(options)))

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


def _is_interactive(options: dict[str, object]) -> bool:
    for_script = options["prompt"] is not None or options["json"] or options["quiet"] or options["completion"]
    return not for_script and os.isatty(0) and os.isatty(1)


def _may_detach(options: dict[str, object]) -> bool:
    return bool(options["detach"]) or _is_interactive(options)


def _has_goal(options: dict[str, object]) -> bool:
    return bool(options["until"] or options["score"] or options["review"])


def _prepare_process(*, is_long: bool) -> None:
    """These changes affect the whole process, so a program that calls `main` itself does not get them."""
    from lazarus.worker import programs

    programs.use_in_libraries()
    atexit.register(gc.freeze)  # Looking for garbage would only delay the exit.
    if is_long:
        from lazarus.system import own_code

        own_code.use_copy()


def _dispatch(command: str, options: dict[str, object]) -> int:
    _enter_folder(options)
    if command:
        return _functions_of(command)[1](**options)
    interactive = _is_interactive(options)
    if shell := options.pop("completion"):
        return _print_completion(str(shell))
    if (task := options.pop("task")) is not None:
        options["prompt"] = task
    if options.pop("detach"):
        return _load("frontends.detached").run(**options)
    if not interactive:
        return _load("frontends.script").run(**options)
    del options["json"], options["quiet"]
    return _load("frontends.terminal").run(**options)


def _enter_folder(options: dict[str, object]) -> None:
    """`-C` changes the directory, as git's does. With `--on`, it names a folder over there."""
    if (folder := options.pop("cwd")) is None:
        return
    from lazarus import config
    from lazarus.data.paths import working_directory

    if "on" in options and config.load({"on": options["on"]}).is_remote:
        options["cwd"] = folder
    else:
        os.chdir(place := working_directory(os.path.expanduser(str(folder))))
        os.environ["PWD"] = str(place)


def _check_task(parser: argparse.ArgumentParser, parsed: argparse.Namespace) -> None:
    """A single plain word is far more likely a mistyped subcommand than a task."""
    if parsed.task in _SUBCOMMANDS:
        parser.error(f"put the command before its options, as in: lazarus {parsed.task} --help")
    if parsed.task is not None and re.fullmatch("[A-Za-z_-]*", parsed.task):
        import difflib

        near = difflib.get_close_matches(parsed.task.lower(), [*_SUBCOMMANDS, "--resume", "--continue"], 1)
        parser.error(
            f"there is no command {parsed.task!r}." + (f" Did you mean {near[0]}?" if near else "") + _HINT
        )
    if parsed.files and parsed.task is None and parsed.prompt is None:
        parser.error(f"--file needs a task to go with.{_HINT}")


def _print_completion(shell: str) -> int:
    from typing import get_args

    import shtab

    from lazarus.data.providers import PROVIDERS
    from lazarus.data.settings import Effort, SandboxMode

    values = {"provider": PROVIDERS, "thinking_effort": get_args(Effort), "sandbox": get_args(SandboxMode)}
    parser = argparse.ArgumentParser(prog="lazarus")
    _add_options(parser)
    subparsers = parser.add_subparsers()
    for name, (_, summary) in _SUBCOMMANDS.items():
        _functions_of(name)[0](subparsers.add_parser(name, help=summary))
    for each in (parser, *subparsers.choices.values()):
        for action in each._actions:  # pyright: ignore[reportPrivateUsage]
            action.choices = action.choices or list(values.get(action.dest, ())) or None
            if action.metavar in ("PATH", "FILE", "DIR", "DIR|ID"):
                vars(action)["complete"] = shtab.FILE
    print(shtab.complete(parser, shell))
    return 0


def _functions_of(command: str) -> tuple[Callable[[argparse.ArgumentParser], None], Callable[..., int]]:
    """The one that declares a subcommand's arguments, and the one that runs it."""
    module = _load(_SUBCOMMANDS[command][0])
    if hasattr(module, "run"):
        return module.add_arguments, module.run
    return getattr(module, f"{command}_arguments"), getattr(module, command)


def _load(module: str) -> ModuleType:
    """Import only the front end or subcommand that is wanted."""
    gc.disable()  # Loading makes no garbage worth looking for, now or at exit.
    try:
        return importlib.import_module(f"lazarus.{module}")
    finally:
        gc.freeze()
        gc.set_threshold(7000)  # The usual 700 would slow the later import of the HTTP library.
        gc.enable()


def _parser(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"lazarus {command}".strip(),
        formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, max_help_position=32),
        allow_abbrev=False,  # Otherwise each new flag could break a script that shortens an old one.
    )
    if command:
        parser.add_argument("-C", dest="cwd", metavar="DIR", help="run in this folder")
        _, summary = _SUBCOMMANDS[command]
        parser.description = f"{summary[0].upper()}{summary[1:]}."
        _functions_of(command)[0](parser)
    else:
        listed = "".join(f"  lazarus {name:10}{summary}\n" for name, (_, summary) in _SUBCOMMANDS.items())
        parser.usage, parser.description = '%(prog)s [options] ["TASK"]', _SUMMARY
        parser.epilog = f"other commands (each has its own --help):\n{listed}\nexit status: {_EXIT_STATUS}"
        _add_options(parser, with_task=True)
    return parser


def _add_options(parser: argparse.ArgumentParser, *, with_task: bool = False) -> None:
    add = parser.add_argument
    add("-C", dest="cwd", metavar="DIR", help="run in this folder; with --on, the project's folder there")
    add("--version", action="version", version=f"lazarus {__version__}")
    add(
        "--completion",
        choices=("bash", "zsh", "fish"),
        metavar="SHELL",
        help="print a completion script for bash, zsh or fish",
    )
    task = parser.add_mutually_exclusive_group().add_argument
    if with_task:
        task("task", nargs="?", metavar='"TASK"', help="open a conversation with this task")
    task("-p", "--prompt", metavar="TEXT", help="do one task and exit; - reads it from stdin")
    add(
        "--file",
        dest="files",
        action="append",
        default=[],
        metavar="PATH",
        help="attach text or an image; - is stdin",
    )
    output = parser.add_mutually_exclusive_group().add_argument
    output("--json", action="store_true", help="print JSON Lines events, and nothing else, on stdout")
    output("-q", "--quiet", action="store_true", help="print only the final answer on stdout")
    add("--verbose", action="store_const", const=True, help="show whole cells and whole output")
    group = parser.add_argument_group("sessions")
    which = group.add_mutually_exclusive_group()
    which.add_argument(
        "-c", "--continue", dest="latest", action="store_true", help="go on with this project's latest"
    )
    which.add_argument(
        "--resume", nargs="?", const="", metavar="DIR|ID", help="go on with a session; alone, choose one"
    )
    group.add_argument("--fork", action="store_true", help="go on with a copy, and leave the original")
    group.add_argument("--session-dir", metavar="DIR", help="keep the new session here")
    group.add_argument(
        "--detach", action="store_true", help="print the session's id, and work in the background"
    )
    group.add_argument("--worktree", metavar="NAME", help="work in a git worktree and branch of that name")
    add_settings(parser)


if __name__ == "__main__":
    raise SystemExit(main())
