"""A list to choose from, which narrows as the user types."""

import difflib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from lazarus.data.text import one_line
from lazarus.frontends.terminal import rows
from lazarus.frontends.terminal.rows import ACCENT, styled

HINT = "type to search · ↑↓ · Enter chooses · Esc cancels"
_ROWS = 8
_STEPS = {"up": -1, "c-p": -1, "down": 1, "c-n": 1, "c-i": 1, "pageup": -_ROWS, "pagedown": _ROWS}


class Choice(NamedTuple):
    value: str
    label: str
    detail: str = ""


class Picker:
    def __init__(
        self, choices: Sequence[Choice], typed: Callable[[], str], *, open_ended: bool = False
    ) -> None:
        """If it is `open_ended`, a word that was typed is offered too, after what matches it."""
        self._choices = choices
        self._typed = typed
        self._open_ended = open_ended
        self._query: str | None = None
        self._matches: list[Choice] = []
        self._index = 0

    @property
    def chosen(self) -> Choice | None:
        self._search()
        return self._matches[self._index] if self._matches else None

    def move(self, step: int) -> None:
        self._search()
        self._index = max(0, min(self._index + step, len(self._matches) - 1))

    def draw(self, width: int) -> list[str]:
        chosen, first = self.chosen, max(0, self._index - _ROWS + 1)
        column = min(max((len(choice.label) for choice in self._matches), default=0), width * 2 // 3)
        done: list[str] = []
        for choice in self._matches[first : first + _ROWS]:
            text = styled(choice.label.ljust(column), f"bold {ACCENT}" if choice is chosen else "")
            text += styled(f"  {one_line(choice.detail, width)}", "" if choice is chosen else "dim")
            mark = styled("▸ ", ACCENT) if choice is chosen else "  "
            done.append(rows.paint(mark, rows.cut(text, width - 2)))
        if (more := len(self._matches) - first - _ROWS) > 0 or not chosen:
            done.append(rows.paint("  ", rows.left_out(f"{more} more" if chosen else "nothing matches")))
        return done

    def _search(self) -> None:
        if (query := self._typed().strip()) == self._query:
            return
        words = query.lower().split()
        found = [
            c for c in self._choices if all(w in f"{c.value} {c.label} {c.detail}".lower() for w in words)
        ]
        near = difflib.get_close_matches(query, [choice.label for choice in self._choices], 3, 0.8)
        found = found or [choice for choice in self._choices if choice.label in near]
        found.sort(key=lambda choice: query not in (choice.value, choice.label))
        if self._open_ended and len(words) == 1 and all(choice.label != query for choice in found):
            found.append(Choice(query, query, "as typed; it is not in the list"))
        self._query, self._matches, self._index = query, found, 0


def bindings(picker: Callable[[], Picker | None]) -> KeyBindings:
    def move(event: KeyPressEvent) -> None:
        if current := picker():
            current.move(_STEPS[event.key_sequence[0].key])

    keys = KeyBindings()
    for key in _STEPS:
        keys.add(key)(move)
    return keys


def pick_alone(title: str, choices: Sequence[Choice], *, open_ended: bool = False) -> str | None:
    """Ask before there is a session, and so before the prompt is up."""
    from prompt_toolkit.application import Application
    from prompt_toolkit.formatted_text import ANSI
    from prompt_toolkit.layout import HSplit, Layout
    from prompt_toolkit.widgets import Label, TextArea

    from lazarus.frontends.terminal.device import Display

    def text() -> ANSI:
        width = display.get_size().columns - 1
        return ANSI("\n".join(picker.draw(width) + rows.wrap(styled(HINT, "dim"), width, "  ")))

    display, field = Display(), TextArea(multiline=False, prompt=[("bold ansiyellow", "? ")])
    picker = Picker(choices, lambda: field.text, open_ended=open_ended)
    keys = bindings(lambda: picker)

    @keys.add("enter")
    def _(_: KeyPressEvent) -> None:
        if picker.chosen:
            app.exit(result=picker.chosen.value)

    @keys.add("escape", eager=True)
    @keys.add("c-c")
    @keys.add("c-d")
    def _(_: KeyPressEvent) -> None:
        app.exit()

    layout = Layout(HSplit([Label(title, "bold"), field, Label(text)]))
    app: Application[str | None] = Application(
        layout, key_bindings=keys, erase_when_done=True, output=display
    )
    return app.run()
