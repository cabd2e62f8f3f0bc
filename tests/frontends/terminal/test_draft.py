import pytest
from prompt_toolkit.document import Document

from lazarus.frontends.terminal.input_buffer import InputBuffer, Pastes

LABEL = "[paste 1: 500 lines]"


@pytest.fixture
def pastes():
    pastes = Pastes()
    assert pastes.fold("line\n" * 500) == LABEL
    return pastes


@pytest.mark.parametrize(
    ("at", "edit", "left"),
    [
        (21, InputBuffer.delete_before_cursor, "ab"),
        (9, InputBuffer.delete_before_cursor, "ab"),
        (1, InputBuffer.delete, "ab"),
        (9, lambda draft: draft.delete(99), "a"),
        (1, InputBuffer.delete_before_cursor, f"{LABEL}b"),
        (21, InputBuffer.delete, f"a{LABEL}"),
        (9, lambda draft: draft.insert_text("x"), f"a{LABEL}xb"),
        (1, lambda draft: draft.insert_text("x"), f"ax{LABEL}b"),
    ],
)
def test_an_edit_takes_a_label_whole_or_leaves_it_whole(pastes, at, edit, left):
    draft = InputBuffer(pastes, lambda: False, document=Document(f"a{LABEL}b", at))
    edit(draft)
    assert draft.text == left


def test_a_remnant_of_a_label_is_noticed(pastes):
    assert {pastes.damaged(text) for text in (LABEL[:-1], LABEL[1:], LABEL.upper())} == {LABEL}
    assert pastes.damaged(f"{LABEL} and [paste 12: 3 lines]") is None
