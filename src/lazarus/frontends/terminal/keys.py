"""What keys do, beyond the usual line editing."""

from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.filters import Condition, has_completions, has_focus, is_searching
from prompt_toolkit.key_binding import (
    ConditionalKeyBindings,
    KeyBindings,
    KeyBindingsBase,
    KeyPressEvent,
    merge_key_bindings,
)
from prompt_toolkit.keys import Keys

from lazarus.frontends.terminal import picker
from lazarus.frontends.terminal.composer import Composer
from lazarus.frontends.terminal.dispatcher import Dispatcher
from lazarus.frontends.terminal.typed import is_message


def bindings(composer: Composer, dispatcher: Dispatcher, *, dumb: bool) -> KeyBindingsBase:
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
