"""What the user is typing: the draft of the next message, or the answer to a question."""

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import ThreadedCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition

from lazarus.data.paths import state_dir
from lazarus.data.text import one_line, scrub
from lazarus.frontends.terminal.completion import Completions, may_complete
from lazarus.frontends.terminal.conversation import Question
from lazarus.frontends.terminal.dispatcher import Dispatcher
from lazarus.frontends.terminal.draft import Draft, Pastes
from lazarus.frontends.terminal.history import InputHistory
from lazarus.frontends.terminal.picker import Picker
from lazarus.frontends.terminal.typed import is_message


class Composer:
    def __init__(self, dispatcher: Dispatcher, *, dumb: bool) -> None:
        self._dispatcher = dispatcher
        self._conversation = dispatcher.conversation
        self._warned_about = ""
        self.hint = ""
        """Shown below the input until its text changes."""
        self.question: Question | None = None
        """The question that has the keyboard."""
        self.picker: Picker | None = None
        self.pastes = Pastes()
        self.history = InputHistory(state_dir() / "history.jsonl", self.pastes)
        self.answer = Buffer(multiline=False)
        self.draft = Draft(
            self.pastes,
            lambda: dispatcher.ended,
            history=self.history,
            completer=ThreadedCompleter(Completions(self._conversation)),
            complete_while_typing=Condition(lambda: not dumb and may_complete(self.draft.document)),
            tempfile_suffix=".md",
            on_text_changed=self._drop_hint,
        )

    def send_draft(self) -> None:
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
