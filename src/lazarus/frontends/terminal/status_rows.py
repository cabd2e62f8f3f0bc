"""The rows around the input: what is going on, what waits, and the session's figures."""

import os
import time
from collections.abc import Sequence

from rich.text import Text

from lazarus import commands
from lazarus.agent.agent import Status
from lazarus.data.clock import duration
from lazarus.data.masking import mask
from lazarus.data.text import one_line
from lazarus.frontends.terminal import goals, rows, typed
from lazarus.frontends.terminal.rows import ACCENT, styled

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_WAITING_SHOWN = 4


def activity(doing: str, since: float | None, width: int) -> str:
    now = time.monotonic()
    text = styled(f"{_SPINNER[int(now * 10) % len(_SPINNER)]} ", ACCENT) + styled(one_line(doing, 200))
    if since is not None:
        text += styled(f" · {duration(now - since)}", "dim")
    if text.cell_len + len(hint := " · Ctrl-C stops") <= width:
        text += styled(hint, "dim")
    return rows.paint(rows.cut(text, width))


def beside(lines: Sequence[str], width: int) -> list[str]:
    """The commands that are running beside the turn."""
    texts = [styled("↳ working on: ", "dim") + styled(one_line(mask(line), width)) for line in lines]
    return [rows.paint(rows.cut(text, width)) for text in texts[:_WAITING_SHOWN]]


def waiting(status: Status, held: Sequence[str], width: int) -> list[str]:
    """What is in the agent's queue, and then the lines that the terminal holds."""
    items: list[tuple[str, str]] = []
    for work in status.queued:
        steers = status.steerable and commands.joins_the_turn(work)
        items.append(("next step" if steers else "queued", typed.from_work(work)))
    items += [("queued", line) for line in held]
    texts = [styled(f"↳ {when}: ", "dim") + styled(one_line(mask(text), width)) for when, text in items]
    if len(texts) > _WAITING_SHOWN:
        texts[_WAITING_SHOWN - 1 :] = [styled(f"↳ and {len(texts) - _WAITING_SHOWN + 1} more", "dim")]
    return [rows.paint(rows.cut(text, width)) for text in texts]


def figures(status: Status, width: int) -> list[str]:
    """The model, context, tokens and cost, on as few rows as they fit."""
    usage, cost = status.totals.usage, status.totals.cost
    model = f"{os.path.basename(status.model) or status.provider} {status.thinking_effort or ''}".rstrip()
    full = status.context >= 0.8 * status.limit
    parts = [
        (model, "dim"),
        (f"context {_short(status.context)}/{_short(status.limit)}", "yellow" if full else "dim"),
    ]
    if usage.total:
        parts.append((f"↑{_short(usage.input)} ↓{_short(usage.output)}", "dim"))
    if usage.input_cache_read:
        parts.append((f"{usage.input_cache_read / usage.input:.0%} cached", "dim"))
    if cost:
        parts.append((money(cost), "dim"))
    if goal := goals.in_status_line(status):
        parts.append((goal, "magenta"))
    lines: list[Text] = []
    for part in (styled(*part) for part in parts):
        if lines and lines[-1].cell_len + 3 + part.cell_len <= width - 2:
            lines[-1] += styled(" · ", "dim") + part
        else:
            lines.append(part)
    return [rows.paint("  ", rows.cut(line, width - 2)) for line in lines]


def model_in_use(status: Status) -> str:
    effort = f"{status.thinking_effort or 'default'} effort"
    return " · ".join((status.provider, status.model or "default model", effort))


def money(cost: float) -> str:
    return f"${cost:.2f}" if cost >= 0.1 or not cost else f"${cost:.3f}"


def short_path(path: str | os.PathLike[str]) -> str:
    """The path, with ~ for the home folder."""
    home, name = os.path.expanduser("~").rstrip("/"), os.fspath(path)
    return f"~{name[len(home) :]}" if home and f"{name}/".startswith(f"{home}/") else name


def _short(tokens: int) -> str:
    if tokens < 1000:
        return str(tokens)
    value, unit = (tokens / 1e3, "k") if tokens < 999_500 else (tokens / 1e6, "M")
    return f"{value:.1f}".removesuffix(".0") + unit if value < 10 else f"{value:.0f}{unit}"
