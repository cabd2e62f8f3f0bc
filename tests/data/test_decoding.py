import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from lazarus.data.decoding import Decoded, UnreadableError, decode

WIDE = ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@pytest.mark.parametrize("text", ["", "a", "é", "Run ✓", "\x1b[32mgo", "BM is short", "+/v8/src", "GIF89a é"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_short_text_is_not_taken_for_something_else(text, encoding):
    assert decode(text.encode(encoding)) == Decoded(text, cut=False, guessed="")


@pytest.mark.parametrize(
    "text",
    [
        "Use tabs.\n",
        "“x”これはテキストです。" * 9,
        "# Правила\n\n Пишите чище.\n",
        "# 規則\nUse 日本語 here.\n",
    ],
)
@pytest.mark.parametrize("encoding", WIDE)
def test_wide_text_needs_no_byte_order_mark(text, encoding):
    assert decode(text.encode(encoding)).text == text


@pytest.mark.parametrize("encoding", ["utf-8", *WIDE])
def test_a_character_that_the_limit_cuts_is_dropped(encoding):
    data = "\ufeffReady 😀".encode(encoding)
    for missing in (1, 2, 3):
        assert decode(data[:-missing], cut=True) == Decoded("Ready ", cut=True, guessed="")


@pytest.mark.parametrize("encoding", ["utf-8", *WIDE])
def test_padding_at_the_end_is_dropped(encoding):
    assert decode("Café au lait".encode(encoding) + bytes(512)).text == "Café au lait"


@pytest.mark.parametrize("text", ["é", "Café", "Use tabs.€", "“ÿ”", "città però", "# José Muñoz", "© ACME"])
def test_windows_1252_is_read_and_marked_as_a_guess(text):
    assert decode(text.encode("cp1252")) == Decoded(text, cut=False, guessed="Windows-1252")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("# 規則\nタブを使ってください。\n", "Shift-JIS"),
        ("// 读取配置\nint x;", "GBK"),
        ("# 규칙\n탭을 사용하세요.\n", "EUC-KR"),
        ("Всегда запускайте тесты перед коммитом.", "cp1251"),
        ("# Привет\nx = 1\n", "cp1251"),
        ("Błąd połączenia", "cp1250"),
    ],
)
def test_other_legacy_encodings_are_read_and_named(text, encoding):
    assert decode(text.encode(encoding)) == Decoded(text, cut=False, guessed=encoding)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\x1a\ufeff")))
@example('<?xml version="1.0" encoding="shift_jis"?> ~{ é')
def test_valid_utf_8_is_never_misread(text):
    assert decode(text.encode()) == Decoded(text, cut=False, guessed="")


def test_binary_data_is_refused():
    with pytest.raises(UnreadableError, match="NUL"):
        decode(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
