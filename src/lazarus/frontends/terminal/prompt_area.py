"""The bottom of the screen: live rows, the input and the status line. Finished rows are printed above it."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable

from prompt_toolkit.application import Application, run_in_terminal
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.data_structures import Point
from prompt_toolkit.filters import Condition, is_searching
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples
from prompt_toolkit.layout import processors
from prompt_toolkit.layout.containers import ConditionalContainer, Window
from prompt_toolkit.layout.controls import BufferControl, FormattedTextControl, SearchBufferControl
from prompt_toolkit.layout.dimension import Dimension
from prompt_toolkit.layout.layout import Layout
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar

from lazarus.data.clock import duration
from lazarus.data.text import one_line, visible
from lazarus.frontends.terminal import completion, rows, status_rows
from lazarus.frontends.terminal.composer import Composer, key_bindings
from lazarus.frontends.terminal.conversation import Question
from lazarus.frontends.terminal.device import MARGIN, Display, Keyboard, Region, WordWrap
from lazarus.frontends.terminal.dispatcher import Dispatcher
from lazarus.frontends.terminal.input_buffer import run_program
from lazarus.frontends.terminal.rows import ACCENT, styled

_QUIET = 0.7
"""Seconds with no key before a question takes the keyboard, so that what was being typed is no answer."""
_STYLES = {
    "mark": f"bold ansi{ACCENT}",
    "asking": "bold ansiyellow",
    "faint": "dim",
    "incsearch.current": "reverse",
}


class _Application(Application[None]):
    def _on_resize(self) -> None:
        assert isinstance(self.output, Display)
        if not self._running_in_terminal:  # While an editor is open, a redraw would erase a part of it.
            self.output.allow_for_reflow()
            super()._on_resize()


class PromptArea:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher = dispatcher
        self.conversation = dispatcher.conversation
        self.display = Display()
        self.composer = Composer(dispatcher, dumb=self.display.dumb)
        self._keyboard = Keyboard()
        self._busy = False
        """Read once for each frame, so that all of its parts agree."""
        self._above: list[str] = []
        self._below: list[str] = []
        self._app = _Application(
            Layout(self._layout(), self.composer.draft),
            style=Style.from_dict(_STYLES),
            include_default_pygments_style=False,
            key_bindings=key_bindings(self.composer, dispatcher, dumb=self.display.dumb),
            erase_when_done=True,
            min_redraw_interval=0.025,
            before_render=lambda _: self._before_frame(),
            after_render=lambda _: self._after_frame(),
            input=self._keyboard,
            output=self.display,
        )
        self._app.ttimeoutlen, self._app.timeoutlen = 0.1, 0.5
        self._once_drawn: Callable[[], None] | None = None
        self.conversation.changed, self.conversation.run_program = self._redraw, self._run_program

    def run(self, once_drawn: Callable[[], None]) -> None:
        """Read keys and draw until the conversation has ended, or the terminal is gone."""
        self._once_drawn = once_drawn
        self.conversation.view.width = self._width
        self.conversation.greet()
        if self.composer.history.problem:
            self.conversation.say(self.composer.history.problem, "yellow")
        try:
            with contextlib.suppress(EOFError):
                self._app.run(pre_run=self._start_clock, set_exception_handler=False)
        finally:
            self.display.draw_line("")
            self.display.show_title("")
            self.display.end_frame()
            self.display.disable_bracketed_paste()
            self.display.flush()

    @property
    def _width(self) -> int:
        return max(self.display.get_size().columns - 1, 10)

    def _redraw(self) -> None:
        with contextlib.suppress(RuntimeError, AttributeError):  # The event loop may be closing just now.
            self._app.invalidate()

    def _run_program(self, command: list[str]) -> bool:
        def run() -> int | None:
            return run_program(command, lambda: self.conversation.exit_status is not None)

        async def with_prompt_hidden() -> int | None:
            return await run_in_terminal(run, in_executor=True)

        assert self._app.loop is not None
        return asyncio.run_coroutine_threadsafe(with_prompt_hidden(), self._app.loop).result() == 0

    def _start_clock(self) -> None:
        async def tick() -> None:
            while True:
                waits = self.conversation.view.waiting_until > time.time()
                await asyncio.sleep(1 if waits else 0.1)  # A wait may last hours, and shows only seconds.
                busy = self._busy or self.dispatcher.busy
                if self.dispatcher.ended or (busy and not self.composer.question):
                    self._app.invalidate()

        self._app.create_background_task(tick())

    def _before_frame(self) -> None:
        conversation, view = self.conversation, self.conversation.view
        view.width = self._width
        # Read these before the frame, so that it has all the rows that came before they changed.
        ended, question, self._busy = self.dispatcher.ended, conversation.question, self.dispatcher.busy
        self._move_focus(question)
        self.composer.take_back_unsent()
        frame = view.frame()
        self.display.begin_frame()
        if frame.finished:
            self._app.renderer.erase()
            self.display.print_rows(frame.finished)
        if frame.bell:
            self.display.bell()
        if frame.to_copy:
            self.display.copy(frame.to_copy)
        self.display.show_title(conversation.title)
        self._above, self._below = [*frame.live, "", *self._activity_rows()], self._footer()
        if ended and not self._app.is_done and not self.composer.draft.in_editor:
            self._app.exit()

    def _after_frame(self) -> None:
        if self.display.dumb:
            self.display.draw_line(self._dumb_line())
        self.display.end_frame()
        if start := self._once_drawn:
            self._once_drawn = None
            start()

    def _move_focus(self, question: Question | None) -> None:
        composer = self.composer
        if composer.question and question != composer.question:
            composer.close_question()
            self._app.layout.focus(composer.draft)
        if not question or composer.question or is_searching():
            return
        if (question.literal and not composer.draft.text) or self._keyboard.quiet_for(_QUIET):
            composer.open_question(question)
            self._app.layout.focus(composer.answer)
            if self.display.dumb:
                choices = composer.picker.draw(self._width) if composer.picker else []
                self.display.print_rows([f"{visible(question.text)} [{question.hint}]", *choices])

    def _activity_rows(self) -> list[str]:
        conversation, view, width = self.conversation, self.conversation.view, self._width
        notes = status_rows.beside(tuple(conversation.beside), width)
        if not self._busy:
            return [*notes, ""] if notes else []
        notes += status_rows.waiting(conversation.agent.status, tuple(conversation.held), width)
        if self.composer.question:
            return notes + rows.wrap(styled(self.composer.question.text, "bold"), width)
        doing, since = view.activity, view.since
        if (left := view.waiting_until - time.time()) > 0:
            doing, since = f"Trying again in {duration(math.ceil(left))}", None
        if conversation.question:
            doing = "About to ask you"
        elif conversation.interrupted and conversation.exit_status is None:
            doing = "Stopping"
        return [status_rows.activity(doing, since, width), *notes, ""]

    def _footer(self) -> list[str]:
        width = self._width
        hint = self.composer.question.hint if self.composer.question else self.composer.hint
        if hint:
            choices = self.composer.picker.draw(width) if self.composer.picker else []
            return choices + rows.wrap(styled(hint, "dim"), width, MARGIN)
        if not (state := self.composer.draft.complete_state):
            return status_rows.figures(self.conversation.agent.status, width)
        if not state.completions:  # They are being looked up, and until then nothing should flicker.
            return self._below
        return completion.menu(state, width)

    def _dumb_line(self) -> str:
        """The one line that a dumb terminal can redraw."""
        view, typed = self.conversation.view, self._app.current_buffer.document.current_line_before_cursor
        if self.composer.question:
            return "? " + ("" if self.composer.question.secret else visible(typed)[2 - self._width :])
        if self._busy and not typed:
            elapsed = duration(time.monotonic() - view.since)
            return one_line(f"{view.activity} {elapsed}", self._width)
        return "> " + visible(typed)[2 - self._width :]

    def _layout(self) -> Region:
        asking = Condition(lambda: self.composer.question is not None)
        secret = Condition(lambda: bool(self.composer.question and self.composer.question.secret))
        search = SearchToolbar(
            backward_search_prompt="  search: ", forward_search_prompt="  search: ", ignore_case=True
        )
        placeholder = processors.ConditionalProcessor(
            processors.AfterInput("Type to steer", "class:faint"),
            Condition(lambda: self.conversation.agent.status.steerable and not self.composer.draft.text)
            & ~is_searching,
        )
        hidden = processors.ConditionalProcessor(processors.PasswordProcessor(), secret)
        above = FormattedTextControl(
            lambda: ANSI("\n".join(self._above)), get_cursor_position=lambda: Point(0, len(self._above) - 1)
        )
        below = FormattedTextControl(lambda: ANSI("\n".join(self._below)))
        draft = self._field(self.composer.draft, ("class:mark", "› "), placeholder, search.control)
        answer = self._field(self.composer.answer, ("class:asking", "? "), hidden)
        children = [
            Window(above, height=self._half_height, dont_extend_height=True),
            ConditionalContainer(draft, ~asking),
            ConditionalContainer(answer, asking),
            search,
            ConditionalContainer(Window(below, dont_extend_height=True), ~is_searching),
        ]
        return Region(children, self.display, Condition(lambda: self._busy))

    def _field(
        self,
        buffer: Buffer,
        mark: tuple[str, str],
        look: processors.Processor,
        search: SearchBufferControl | None = None,
    ) -> Window:
        """A place to type in: a mark, then text that wraps at words."""

        def prefix(line: int, wrap: int) -> StyleAndTextTuples:
            return [("", MARGIN) if line or wrap else mark]

        steps = [processors.TabsProcessor(4, " ", " ", ""), look, WordWrap()]
        control = BufferControl(buffer, steps, search_buffer_control=search, preview_search=True)
        return Window(
            control,
            wrap_lines=True,
            get_line_prefix=prefix,
            dont_extend_height=True,
            height=self._half_height,
        )

    def _half_height(self) -> Dimension:
        """A prompt that outgrew the screen would spill into the scrollback, so a part gets half."""
        return Dimension(min=1, max=max(1, self.display.get_size().rows // 2 - 1))
