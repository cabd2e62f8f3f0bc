"""The foot of the screen: live rows, the input and the status line. Finished rows are printed above it."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import ThreadedCompleter
from prompt_toolkit.data_structures import Point
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, is_searching
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.layout import ConditionalContainer, FormattedTextControl, Layout, Window
from prompt_toolkit.layout.dimension import Dimension
from prompt_toolkit.layout.processors import (
    AfterInput,
    ConditionalProcessor,
    PasswordProcessor,
)
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar

from lazarus.data.paths import state_dir
from lazarus.data.text import one_line, scrub, visible
from lazarus.frontends.terminal import commands, keys, rows, status
from lazarus.frontends.terminal.completion import Completions, may_complete
from lazarus.frontends.terminal.conversation import Conversation, Question
from lazarus.frontends.terminal.device import Display, Keyboard, Region
from lazarus.frontends.terminal.draft import Draft
from lazarus.frontends.terminal.field import field
from lazarus.frontends.terminal.history import InputHistory, Pastes
from lazarus.frontends.terminal.rows import ACCENT, duration, styled

_QUIET = 0.7
"""Seconds with no key before a question takes the keyboard, so that what was being typed is no answer."""
_MENU_ROWS = 6
_STYLE = Style.from_dict(
    {
        "mark": f"bold ansi{ACCENT}",
        "asking": "bold ansiyellow",
        "faint": "dim",
        "incsearch.current": "reverse",
    }
)


class _Application(Application[None]):
    def _on_resize(self) -> None:
        assert isinstance(self.output, Display)
        if not self._running_in_terminal:  # Or this would erase a part of the editor.
            self.output.allow_for_reflow()
            super()._on_resize()


class Prompt:
    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self.display = Display()
        self.pastes = Pastes()
        self.hint = ""
        self._keyboard = Keyboard()
        self._history = InputHistory(state_dir() / "history.jsonl", self.pastes)
        self._question: Question | None = None
        self._warned_of = ""
        self._above: list[str] = []
        self._below: list[str] = []
        self.answer = Buffer(multiline=False)
        self.draft = Draft(
            self.pastes,
            lambda: conversation.ended,
            history=self._history,
            completer=ThreadedCompleter(Completions()),
            complete_while_typing=Condition(
                lambda: not self.display.dumb and may_complete(self.draft.document)
            ),
            tempfile_suffix=".md",
            on_text_changed=self._drop_hint,
        )
        self._app = _Application(
            Layout(self._layout(), self.draft),
            style=_STYLE,
            include_default_pygments_style=False,
            key_bindings=keys.bindings(self),
            erase_when_done=True,
            min_redraw_interval=0.025,
            before_render=lambda _: self._before_frame(),
            after_render=lambda _: self._after_frame(),
            input=self._keyboard,
            output=self.display,
        )
        self._app.ttimeoutlen, self._app.timeoutlen = 0.1, 0.5
        self._once_drawn: Callable[[], None] | None = None
        conversation.changed = self._redraw

    def run(self, once_drawn: Callable[[], None]) -> None:
        """Until the conversation has ended, or the terminal is gone."""
        self._once_drawn = once_drawn
        self.conversation.view.width = self._width
        self.conversation.greet()
        if self._history.problem:
            self.conversation.view.say(self._history.problem, "yellow")
        try:
            with contextlib.suppress(EOFError):
                self._app.run(pre_run=self._start_clock, set_exception_handler=False)
        finally:
            self.display.draw_line("")
            self.display.end_frame()
            self.display.disable_bracketed_paste()
            self.display.flush()

    def send(self) -> None:
        if (label := self.pastes.damaged(self.draft.text)) and self.draft.text != self._warned_of:
            self._warned_of = self.draft.text
            warning = (
                f"Only a part of {label} is left. Mend it, or press Enter again to send without the paste."
            )
            self.conversation.view.say(warning, "yellow")
            return
        self._warned_of = ""
        text = scrub(self.pastes.unfold(self.draft.text))
        self.shelve()
        if text.strip():
            self.conversation.submit(text.rstrip())

    def shelve(self) -> None:
        """Move the draft to the history; and also the one that was left for an earlier input, if any."""
        self._history.add(self.draft._working_lines[-1])  # pyright: ignore[reportPrivateUsage]
        self._history.add(self.draft.text)
        self.draft.reset()

    def reply(self) -> None:
        if self._question and self.answer.text.strip():
            self.conversation.reply(self._question, scrub(self.answer.text))
            self.answer.reset()

    def keep_unsent(self) -> None:
        """At the end: what was typed and never sent can be had from the history next time."""
        for text in (*self.conversation.steering, *self.conversation.returned):
            self._history.add(text)
        self.shelve()

    @property
    def _width(self) -> int:
        return max(self.display.get_size().columns - 1, 10)

    def _drop_hint(self, _: Buffer) -> None:
        self.hint = ""

    def _redraw(self) -> None:
        with contextlib.suppress(RuntimeError, AttributeError):  # The event loop may be closing just now.
            self._app.invalidate()

    def _start_clock(self) -> None:
        async def tick() -> None:
            while True:
                await asyncio.sleep(0.1)
                if self.conversation.ended or (self.conversation.busy and not self._question):
                    self._app.invalidate()

        self._app.create_background_task(tick())

    def _before_frame(self) -> None:
        conversation, view = self.conversation, self.conversation.view
        view.width = self._width
        # Both before the frame is taken: its rows must be on the screen when we leave, or ask about them.
        ended, question = conversation.ended, conversation.question
        self._follow(question)
        self._take_back()
        frame = view.frame()
        self.display.begin_frame()
        if frame.finished:
            self._app.renderer.erase()
            self.display.print_rows(frame.finished)
        if frame.bell:
            self.display.bell()
        self._above, self._below = [*frame.live, "", *self._notes()], self._footer()
        if ended and not self._app.is_done and not self.draft.in_editor:
            self._app.exit()

    def _after_frame(self) -> None:
        if self.display.dumb:
            self.display.draw_line(self._only_line())
        self.display.end_frame()
        if start := self._once_drawn:
            self._once_drawn = None
            start()

    def _follow(self, question: Question | None) -> None:
        if self._question and question is not self._question:
            if self.answer.text and not self._question.secret:
                self.conversation.returned.append(self.answer.text)
            self._question = None
            self.answer.reset()
            self._app.layout.focus(self.draft)
        if question and not self._question and self._keyboard.quiet_for(_QUIET) and not is_searching():
            self._question, self.draft.complete_state = question, None
            self._app.layout.focus(self.answer)
            if self.display.dumb:
                self.display.print_rows([f"{visible(question.text)} [{question.hint}]"])

    def _take_back(self) -> None:
        """Only messages are joined: joined to a command, one would run as a part of it."""
        if not (returned := self.conversation.returned):
            return
        texts, typed = [returned.popleft() for _ in range(len(returned))], self.draft.text
        if not commands.is_message(self.pastes.unfold(typed)):
            joined = []
        else:
            joined = [text for text in texts if commands.is_message(text) or (len(texts) == 1 and not typed)]
        if left := [text for text in texts if text not in joined]:
            self.shelve()
            for text in left:
                self._history.add(self.pastes.fold_if_huge(text))
        parts = [*map(self.pastes.fold_if_huge, joined), typed]
        self.draft.document = Document("\n".join(filter(None, parts)))
        if left:
            unsent = one_line(" · ".join(left), 200)
            self.conversation.view.say(f"Not sent, and kept in the history (↑): {unsent}", "dim")

    def _notes(self) -> list[str]:
        conversation, view, width = self.conversation, self.conversation.view, self._width
        if not conversation.busy:
            return []
        notes = status.waiting(tuple(conversation.steering), tuple(conversation.queued), width)
        if self._question:
            return notes + rows.wrap(styled(self._question.text, "bold"), width)
        doing = "Stopping" if conversation.interrupted and conversation.exit_status is None else view.activity
        doing = "About to ask you" if conversation.question else doing
        return [status.activity(doing, view.since, width), *notes, ""]

    def _footer(self) -> list[str]:
        width = self._width
        if self._question or self.hint:
            return rows.wrap(styled(self._question.hint if self._question else self.hint, "dim"), width, "  ")
        if not (state := self.draft.complete_state):
            return status.figures(self.conversation.agent.status, width)
        if not state.completions:  # They are being looked up, and until then nothing should flicker.
            return self._below
        first = max(0, (state.complete_index or 0) - _MENU_ROWS + 1)
        column = max(len(item.display_text) for item in state.completions) + 2
        menu: list[str] = []
        for item in state.completions[first : first + _MENU_ROWS]:
            chosen = item is state.current_completion
            text = styled(item.display_text, "reverse" if chosen else ACCENT)
            if meta := item.display_meta_text:
                text += styled(" " * (column - len(text)) + meta, "dim")
            menu.append(rows.paint("  ", rows.cut(text, width - 2)))
        if (more := len(state.completions) - first - _MENU_ROWS) > 0:
            menu.append(rows.paint(styled(f"  … {more} more", "dim")))
        return menu

    def _only_line(self) -> str:
        """All that a dumb terminal can redraw."""
        view, typed = self.conversation.view, self._app.current_buffer.document.current_line_before_cursor
        if self._question:
            return "? " + ("" if self._question.secret else visible(typed)[2 - self._width :])
        if self.conversation.busy and not typed:
            elapsed = duration(time.monotonic() - view.since, tenths=False)
            return one_line(f"{view.activity} {elapsed}", self._width)
        return "> " + visible(typed)[2 - self._width :]

    def _layout(self) -> Region:
        asking = Condition(lambda: self._question is not None)
        secret = Condition(lambda: bool(self._question and self._question.secret))
        search = SearchToolbar(
            backward_search_prompt="  search: ", forward_search_prompt="  search: ", ignore_case=True
        )
        placeholder = ConditionalProcessor(
            AfterInput(lambda: "Type to steer" * self.conversation.steerable, "class:faint"),
            Condition(lambda: not self.draft.text) & ~is_searching,
        )
        hidden = ConditionalProcessor(PasswordProcessor(), secret)
        above = FormattedTextControl(
            lambda: ANSI("\n".join(self._above)), get_cursor_position=lambda: Point(0, len(self._above) - 1)
        )
        below = FormattedTextControl(lambda: ANSI("\n".join(self._below)))

        def half() -> Dimension:
            """So that the region never outgrows the screen, and spills into the scrollback."""
            return Dimension(min=1, max=max(1, self.display.get_size().rows // 2 - 1))

        draft = field(self.draft, ("class:mark", "› "), placeholder, half, search.control)
        children = [
            Window(above, height=half, dont_extend_height=True),
            ConditionalContainer(draft, ~asking),
            ConditionalContainer(field(self.answer, ("class:asking", "? "), hidden, half), asking),
            search,
            ConditionalContainer(Window(below, dont_extend_height=True), ~is_searching),
        ]
        return Region(children, self.display, Condition(lambda: self.conversation.busy))
