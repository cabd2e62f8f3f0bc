"""What the user is typing, which is a draft or the answer to a question, and what the keys do to it."""

import asyncio
import contextlib
from pathlib import Path

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import CompleteEvent, ThreadedCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_completions, has_focus, is_searching
from prompt_toolkit.key_binding import (
    ConditionalKeyBindings,
    KeyBindings,
    KeyBindingsBase,
    KeyPressEvent,
    merge_key_bindings,
)
from prompt_toolkit.keys import Keys

from lazarus.data.paths import state_dir
from lazarus.data.text import one_line, scrub
from lazarus.frontends.terminal import clipboard, picker
from lazarus.frontends.terminal.completion import Completions, may_complete
from lazarus.frontends.terminal.conversation import Question
from lazarus.frontends.terminal.dispatcher import Dispatcher
from lazarus.frontends.terminal.input_buffer import InputBuffer, InputHistory, Pastes
from lazarus.frontends.terminal.picker import Picker
from lazarus.frontends.terminal.status_rows import short_path
from lazarus.frontends.terminal.typed import is_message


class Composer:
    def __init__(self, dispatcher: Dispatcher, *, dumb: bool) -> None:
        self._dispatcher = dispatcher
        self._conversation = dispatcher.conversation
        self._warned_about = ""
        self._awaited_images = 0
        """Only the event loop changes this, so it always agrees with what the draft shows."""
        self.hint = ""
        """Shown below the input until its text changes."""
        self.question: Question | None = None
        """The question that has the keyboard."""
        self.picker: Picker | None = None
        self.pastes = Pastes()
        self.history = InputHistory(state_dir() / "history.jsonl", self.pastes)
        self.answer = Buffer(multiline=False)
        self.draft = InputBuffer(
            self.pastes,
            lambda: dispatcher.ended,
            history=self.history,
            completer=ThreadedCompleter(Completions(self._conversation)),
            complete_while_typing=Condition(lambda: not dumb and may_complete(self.draft.document)),
            tempfile_suffix=".md",
            on_text_changed=self._drop_hint,
        )

    def send_draft(self) -> None:
        if self._awaited_images and self.draft.text != self._warned_about:
            self._warned_about = self.draft.text
            self.hint = "The image has not arrived yet. Enter again sends without it."
            return
        label = self.pastes.damaged(self.draft.text)
        if label and self.draft.text != self._warned_about:
            self._warned_about = self.draft.text
            advice = "Mend it, or press Enter again to send without the paste."
            self._conversation.say(f"Only a part of {label} is left. {advice}", "yellow")
            return
        self._warned_about = ""
        text = scrub(self.pastes.unfold(self.draft.text))
        self.move_draft_to_history()
        if text.strip():
            self._dispatcher.submit(text.rstrip())

    def paste_image(self, loop: asyncio.AbstractEventLoop) -> None:
        """The clipboard's owner may be slow to answer, so it is asked on another thread."""

        def insert(image: tuple[Path, tuple[int, int]] | None) -> None:
            self._awaited_images -= 1
            if image is None:
                return
            path, (width, height) = image
            before = self.draft.document.char_before_cursor
            label = self.pastes.label(f"(@{short_path(path)})", f"{width}x{height} image")
            self.draft.insert_text(f" {label} " if before.strip() else f"{label} ")

        def paste() -> None:
            image = None
            try:
                image = clipboard.save_image(self._conversation)
            finally:
                with contextlib.suppress(RuntimeError):  # The user may have left meanwhile.
                    loop.call_soon_threadsafe(insert, image)

        self._awaited_images += 1
        self._conversation.run_beside("Ctrl-V", paste)

    def open_question(self, question: Question) -> None:
        self.question, self.draft.complete_state = question, None
        if question.choices is not None:
            self.answer.document = Document(question.search or "")
            self.picker = Picker(
                question.choices, lambda: self.answer.text, open_ended=question.search is not None
            )

    def send_answer(self) -> None:
        text = self.answer.text
        if self.picker:
            text = self.picker.chosen.value if self.picker.chosen else ""
        if self.question and text.strip():
            self._dispatcher.reply(self.question, scrub(text))
            self.answer.reset()

    def close_question(self) -> None:
        """Move a half-typed answer to the draft, unless it is a secret or a search."""
        if self.question and self.answer.text and not self.question.secret and not self.picker:
            self._conversation.returned.append(self.answer.text)
        self.question = self.picker = None
        self.answer.reset()

    def move_draft_to_history(self) -> None:
        # The last working line is what the user was typing before they browsed the history with ↑.
        self.history.add(self.draft._working_lines[-1])  # pyright: ignore[reportPrivateUsage]
        self.history.add(self.draft.text)
        self.draft.reset()

    def take_back_unsent(self) -> None:
        """Put unsent messages before the draft, and unsent commands in the history.

        Text that is joined to a command would run as a part of it, so only a lone command goes to the draft.
        """
        returned, typed = self._conversation.returned, self.draft.text
        if not returned:
            return
        texts = [returned.popleft() for _ in range(len(returned))]
        if len(texts) == 1 and not typed:
            joined = texts
        elif is_message(self.pastes.unfold(typed)):
            joined = [text for text in texts if is_message(text)]
        else:
            joined = []
        if others := [text for text in texts if text not in joined]:
            self.move_draft_to_history()
            for text in others:
                self.history.add(self.pastes.fold_if_huge(text))
            unsent = one_line(" · ".join(others), 200)
            self._conversation.say(f"Not sent, and kept in the history (↑): {unsent}")
        parts = [*map(self.pastes.fold_if_huge, joined), typed]
        self.draft.document = Document("\n".join(filter(None, parts)))

    def save_unsent(self) -> None:
        """On leaving, keep what was typed and never sent in the history."""
        for text in (*self._conversation.returned, *self._conversation.held):
            self.history.add(text)
        self.move_draft_to_history()

    def _drop_hint(self, _: Buffer) -> None:
        self.hint = ""


def key_bindings(composer: Composer, dispatcher: Dispatcher, *, dumb: bool) -> KeyBindingsBase:
    keys, draft, conversation = KeyBindings(), composer.draft, dispatcher.conversation
    drafting, answering = has_focus(draft), has_focus(composer.answer)
    on_dumb_terminal = Condition(lambda: dumb)

    @keys.add("enter", filter=drafting)
    @keys.add("c-j", filter=drafting & on_dumb_terminal)
    def _(event: KeyPressEvent) -> None:
        chosen = draft.complete_state and draft.complete_state.current_completion
        draft.complete_state = None
        if _is_pasted(event):
            draft.insert_text("\n")
        elif draft.document.text_before_cursor.endswith("\\"):
            draft.delete_before_cursor()
            draft.insert_text("\n")
        elif chosen and not draft.text.startswith("/"):
            draft.insert_text("" if chosen.text.endswith("/") else " ")
        else:
            composer.send_draft()

    @keys.add("c-j", filter=drafting & ~on_dumb_terminal)
    @keys.add("escape", "enter", filter=drafting)
    def _(_: KeyPressEvent) -> None:
        draft.insert_text("\n")

    @keys.add("enter", filter=answering)
    def _(_: KeyPressEvent) -> None:
        composer.send_answer()

    @keys.add(Keys.BracketedPaste)
    def _(event: KeyPressEvent) -> None:
        text = event.data.replace("\r\n", "\n").replace("\r", "\n")
        shown = composer.pastes.fold(text) if drafting() else " ".join(text.split())
        if drafting() and not draft.cursor_position and shown != text and not is_message(text):
            shown = f" {shown}"  # The space makes it a message, as a label must not hide a command.
        event.current_buffer.insert_text(shown)

    @keys.add("tab", filter=drafting)
    def _(event: KeyPressEvent) -> None:
        if _is_pasted(event):
            draft.insert_text("\t")
        elif draft.complete_state and draft.complete_state.current_completion:
            draft.complete_next()
        elif len(found := list(draft.completer.get_completions(draft.document, CompleteEvent()))) == 1:
            draft.apply_completion(found[0])  # Asked afresh, since the menu may lag behind quick typing.
        elif draft.complete_state:
            draft.complete_next()
        elif draft.text and not draft.document.current_line_before_cursor.strip():
            draft.insert_text("    ")
        else:
            draft.start_completion(select_first=True)

    @keys.add("backspace", filter=drafting & has_completions)
    def _(_: KeyPressEvent) -> None:
        draft.delete_before_cursor()
        draft.start_completion()

    @keys.add("escape", filter=has_completions)
    def _(_: KeyPressEvent) -> None:
        draft.cancel_completion()

    @keys.add("escape", filter=~has_completions & ~is_searching & Condition(lambda: dispatcher.busy))
    def _(_: KeyPressEvent) -> None:
        conversation.interrupt()

    @keys.add("c-c", filter=~is_searching)
    @keys.add("<sigint>")
    def _(_: KeyPressEvent) -> None:
        if dispatcher.busy:
            conversation.interrupt()
        elif draft.text:
            composer.move_draft_to_history()
            composer.hint = "↑ brings that back"
        else:
            composer.hint = "Ctrl-D or /quit leaves"

    @keys.add("c-d", filter=Condition(lambda: not draft.text and not composer.answer.text) & ~is_searching)
    def _(_: KeyPressEvent) -> None:
        conversation.leave()

    @keys.add("c-g", filter=drafting)
    @keys.add("c-x", "c-e", filter=drafting)
    def _(_: KeyPressEvent) -> None:
        draft.edit()

    @keys.add("c-v", filter=drafting)
    def _(_: KeyPressEvent) -> None:
        composer.paste_image(asyncio.get_running_loop())

    @keys.add("c-o")
    def _(_: KeyPressEvent) -> None:
        conversation.view.open_shortened()

    @keys.add("c-z")
    def _(event: KeyPressEvent) -> None:
        event.app.suspend_to_background()

    picking = Condition(lambda: composer.picker is not None)
    return merge_key_bindings(
        [keys, ConditionalKeyBindings(picker.bindings(lambda: composer.picker), picking)]
    )


def _is_pasted(event: KeyPressEvent) -> bool:
    """Whether more text came with the key, as in a paste on a terminal that does not mark pastes."""
    return any(len(press.key) == 1 for press in event.key_processor.input_queue)
