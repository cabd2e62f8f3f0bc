import codecs
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lazarus.machine.services import SERVICES
from lazarus.worker import host
from lazarus.worker.helpers.files import EditError, edit


@pytest.fixture(autouse=True)
def services(monkeypatch):
    """For the tests that call `edit` in this process, where there is no channel to a host."""
    monkeypatch.setattr(host, "call", lambda service, **arguments: {"result": SERVICES[service](**arguments)})


@pytest.fixture
def file(tmp_path):
    return tmp_path / "file.py"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_encoding_and_line_ends_are_kept(file, encoding, newline):
    file.write_bytes("é one\ntwo\nthree".replace("\n", newline).encode(encoding))
    edit(file, "one\ntwo", "ü\n€\n2")
    assert file.read_bytes() == "é ü\n€\n2\nthree".replace("\n", newline).encode(encoding)


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_cell_edits_a_wide_file_in_its_own_byte_order(run, project, encoding, mark):
    (project / "wide").write_bytes(f"{mark}one and two\n".encode(encoding))
    run("edit('wide', 'two', 'zwölf')")
    assert (project / "wide").read_bytes() == f"{mark}one and zwölf\n".encode(encoding)


@pytest.mark.parametrize("rest", [b"", b"\xc3\xa9 \x93", b"\0\0\0", codecs.BOM_UTF8])
def test_utf_8_with_stray_bytes_is_edited_as_utf_8(file, rest):
    file.write_bytes(b"old " + rest)
    edit(file, "old", "né")
    assert file.read_bytes() == "né ".encode() + rest


def test_a_declared_encoding_is_used(file):
    file.write_bytes("# coding: shift_jis\nx = '日本'\n".encode("shift_jis"))
    edit(file, "日本", "東京")
    assert file.read_bytes() == "# coding: shift_jis\nx = '東京'\n".encode("shift_jis")


def test_mixed_line_ends_stay_mixed(file):
    file.write_bytes(b"a\r\nb\nc\r\n")
    edit(file, "b", "b\nb")
    assert file.read_bytes() == b"a\r\nb\nb\nc\r\n"


@given(before=st.binary(max_size=30), after=st.binary(max_size=30))
def test_no_other_byte_changes(tmp_path_factory, before, after):
    file = tmp_path_factory.getbasetemp() / "bytes"
    file.write_bytes(b" " + before + b" NEEDLE " + after)
    edit(file, "NEEDLE", "thread")
    assert file.read_bytes() == b" " + before + b" thread " + after


def test_mode_and_symlink_are_kept_and_no_temporary_file_is_left(file, tmp_path):
    file.write_text("old")
    file.chmod(0o751)
    (link := tmp_path / "link").symlink_to(file)
    edit(link, "old", "new")
    assert link.is_symlink() and file.read_text() == "new" and file.stat().st_mode & 0o777 == 0o751
    assert sorted(os.listdir(tmp_path)) == ["file.py", "home", "link"]


def test_the_diff_is_short_and_has_true_line_numbers(file, capsys):
    file.write_text("".join(f"line {n}\n" for n in range(1, 1001)))
    edit(file, "line 500\n", "five hundred\n")
    assert capsys.readouterr().out.splitlines()[2:] == [
        "@@ -498,5 +498,5 @@",
        *(" line 498", " line 499", "-line 500", "+five hundred", " line 501", " line 502"),
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("def total(items):\n  return sum(items)", "x", r"(?s)no match.*41\| def total\(items\):"),
        ("def totl(item):", "x", r"(?s)no match.*41\| def total"),
        ("pass", "x", r"(?s)more than 5 matches.*1\| pass"),
        ("aa", "x", "2 matches"),
        ("", "x", "neither empty"),
        ("total", "\ud800", "cannot hold"),
    ],
)
def test_a_refused_edit_changes_nothing_and_shows_the_nearest_lines(file, old, new, message):
    file.write_text(text := "pass\n" * 40 + "def total(items):\n    return sum(items)\naaa\n")
    with pytest.raises(EditError, match=message):
        edit(file, old, new)
    assert file.read_text() == text


def test_what_is_not_a_regular_file_is_refused_at_once(file):
    os.mkfifo(file)
    with pytest.raises(EditError, match="not a regular file"):
        edit(file, "a", "b")
