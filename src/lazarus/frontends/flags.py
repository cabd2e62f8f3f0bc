"""The flags that stand for settings. Values stay text here: `config` checks them, wherever they come from.

The manual's table is made from the help texts. A help text may end with "(default ...)".
"""

import argparse

_PROVIDERS = (
    "kimi, chatgpt, openai, anthropic, google, openrouter, ollama, lmstudio, openai-legacy, local,"
    " or a [providers.NAME] of the config file (default the first that has credentials)"
)


def add_settings(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("model").add_argument
    add("--provider", metavar="NAME", help=_PROVIDERS)
    add("--model", metavar="ID", help="the model's id (default the provider's own)")
    add(
        "--thinking-effort",
        metavar="LEVEL",
        help="off, low, medium, high, xhigh or max (default the provider's own)",
    )
    add(
        "--fallback",
        action="append",
        metavar="PROVIDER/MODEL",
        help="go on with this model after an outage, a spent quota or a refusal; none turns that off",
    )
    add("--account", metavar="LABEL", help="the label of the ChatGPT sign-in")
    add("--allow-download", action="store_const", const=True, help="let the local provider download a model")
    add(
        "--idle-timeout",
        metavar="DURATION",
        help="retry a stream that is silent this long (default 300s; 30m for a server on loopback)",
    )
    add = parser.add_argument_group("limits").add_argument
    add(
        "--loop-token-limit",
        metavar="N",
        help="hand off at this context size (default 150000, or less if the model's price rises sooner)",
    )
    add("--tool-output-limit-kib", metavar="N", help="output that the model gets per call (default 48)")
    add("--save-limit-mib", metavar="N", help="size of the variables that are saved (default 2048)")
    add("--max-steps", metavar="N", help="stop a task after this many model calls")
    add("--max-cost", metavar="USD", help="stop a task when it has cost this much")
    add("--max-time", metavar="DURATION", help="stop a task after this long, such as 90s or 1h30m")
    add("--check", metavar="COMMAND", help="a task is done only when this command passes")
    add(
        "--wait",
        metavar="DURATION",
        help="wait this long for an outage, a rate limit or a spent plan to pass"
        " (default none; with a goal or --detach, --max-time or a day)",
    )
    add("--notify", metavar="COMMAND", help="run this when a task ends, needs an answer or has to wait")
    add(
        "--ask-timeout",
        metavar="DURATION",
        help="wait this long for the answer to the model's question"
        " (default 30m in a terminal or detached; otherwise none)",
    )
    add = parser.add_argument_group("goals").add_argument
    add("--until", metavar="COMMAND", help="work until this command passes")
    add(
        "--score", metavar="COMMAND", help="raise the number that this prints last, and end on the best files"
    )
    add("--score-pattern", metavar="REGEX", help="the score is the first group of this pattern's last match")
    add("--minimize", action="store_const", const=True, help="a lower score is better")
    add("--target", metavar="N", help="stop at this score")
    add(
        "--protect",
        action="append",
        metavar="PATH",
        help="put this path or git pattern back before each measurement",
    )
    add("--only", action="append", metavar="PATH", help="let only this path or git pattern change")
    add(
        "--junit", metavar="GLOB", help="read the tests' results from the JUnit XML that the goal writes here"
    )
    add("--holdout", metavar="COMMAND", help="a hidden check that must pass before the run ends well")
    add(
        "--setup", metavar="COMMAND", help="makes a fresh checkout usable: a worktree, or a goal's clean copy"
    )
    add("--review", action="store_const", const=True, help="have the work checked in a fresh context")
    add(
        "--measure-timeout",
        metavar="DURATION",
        help="stop one of the goal's commands after this (default 1h)",
    )
    add("--patience", metavar="N", help="stop after this many answers with no progress (default 5)")
    add("--no-goal", action="store_const", const=True, help="drop the goal of a resumed session")
    add = parser.add_argument_group("where cells run").add_argument
    add("--on", metavar="PLACE", help="ssh:HOST, docker:NAME, podman:NAME or cmd:COMMAND (default local)")
    add("--lease", metavar="DURATION", help="how long the far side works on without the link (default 12h)")
    add("--sandbox", metavar="MODE", help="off, workspace or read-only (default off)")
    add("--allow-network", action="store_const", const=True, help="let the sandbox reach the network")
    add("--allow-write", action="append", metavar="DIR", help="let the sandbox write here too")
    add("--hide", action="append", metavar="PATH", help="hide this from the sandbox")
    add("--approve", action="store_const", const=True, help="ask before each cell")
    add("--python", metavar="PATH", help="run cells under this interpreter (3.10 or later)")
