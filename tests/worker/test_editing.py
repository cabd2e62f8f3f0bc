import codecs
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lazarus.worker import report
from lazarus.worker.helpers.editing import EditError, edit, write
from lazarus.worker.helpers.reading import read

pytestmark = pytest.mark.usefixtures("services")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "file.py"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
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


def test_a_file_whose_lines_end_in_cr_is_read_and_changed_by_lines(file, capsys):
    file.write_bytes(b"one\rtwo\rthree\r")
    read(file, 2, 3)
    assert capsys.readouterr().out == f"[{file} 2-3 of 3]\ntwo\nthree\n"
    edit(file, "two\rthree", "2\n3")
    assert file.read_bytes() == b"one\r2\r3\r" and ":2 +2 -2" in capsys.readouterr().out
    write(file, "a\r\nb\n")
    assert file.read_bytes() == b"a\rb\r"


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


def test_the_model_gets_one_line_and_the_user_a_diff_with_true_line_numbers(file, capsys):
    file.write_text("".join(f"line {n}\n" for n in range(1, 1001)))
    edit(file, "line 500\n", "five hundred\n")
    assert capsys.readouterr().out == f"edited {file}:500 +1 -1\n"
    assert report.fields()["edits"][-1]["diff"].splitlines()[2:] == [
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


def test_all_replaces_every_match_with_the_line_ends_of_its_place(file, capsys):
    file.write_bytes(b"a\r\nb\na\n")
    edit(file, "a", "c\nd", all=True)
    assert file.read_bytes() == b"c\r\nd\r\nb\nc\nd\n"
    assert capsys.readouterr().out == f"edited {file}:1 +4 -2; 2 matches\n"


def test_a_change_to_every_other_line_of_a_long_file_is_counted(tmp_path, capsys):
    (file := tmp_path / "long").write_text("".join(f"{n} {'ab'[n % 2]}\n" for n in range(50_000)))
    edit(file, "a", "c", all=True)
    assert "+25000 -25000" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "added", "encoding"),
    [
        ("// 設定を読む\nold", "東京", "shift_jis"),
        ("// 读取配置文件\nold", "北京", "gbk"),
        ("// 설정 읽기\nold", "서울", "euc_kr"),
        ("x\n" * 50_000 + "# città però\nold", "€", "cp1252"),
        ("# Привет\nold", "мир", "cp1251"),
        ("# Błąd połączenia\nold", "gęś", "cp1250"),
        ('<?xml version="1.0" encoding="ISO-8859-1"?>\n<a>old</a>', "é", "latin-1"),
        ('<!doctype html>\n<meta charset="windows-1250">\nold', "ł", "cp1250"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_new_text_is_written_in_the_files_encoding_which_is_named(tmp_path, capsys, text, added, encoding):
    (file := tmp_path / "file").write_bytes(text.encode(encoding))
    edit(file, "old", added)
    assert file.read_bytes() == text.replace("old", added).encode(encoding)
    write(file, text + added)
    assert file.read_bytes() == (text + added).encode(encoding)
    assert capsys.readouterr().out.count("; assumed ") == 2


def test_a_given_encoding_overrides_the_guess(file):
    file.write_bytes("# é old".encode("cp1250"))
    with pytest.raises(EditError, match=r"cp1252, which cannot hold.*encoding="):
        edit(file, "old", "ł")
    edit(file, "old", "ł", encoding="cp1250")
    assert file.read_bytes() == "# é ł".encode("cp1250")


def test_the_bytes_follow_an_edit_of_the_declared_encoding(file, capsys):
    file.write_bytes("# coding: latin-1\nx = 'é'\n".encode("latin-1"))
    edit(file, "latin-1", "utf-8")
    assert file.read_bytes() == "# coding: utf-8\nx = 'é'\n".encode()
    assert "converted from iso8859-1 to utf-8" in capsys.readouterr().out
    with pytest.raises(EditError, match="cannot hold"):
        edit(file, "utf-8", "ascii")


def test_markup_in_a_programs_string_declares_nothing(file):
    file.write_text("""page = '<meta charset="latin-1">old'""")
    edit(file, "old", "é")
    assert file.read_text(encoding="utf-8").endswith("é'")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", 'x = "old"'),
        ("a.json", '\ufeff["old"]'),
        ("a.ipynb", '{"cells": "old"}'),
        ("a.toml", 'x = "old"'),
        ("a.yaml", 'x: "old"'),
        ("a.xml", '<a b="old"/>'),
    ],
)
def test_breaking_and_mending_the_syntax_are_both_told(tmp_path, capsys, name, text):
    (file := tmp_path / name).write_text(text)
    for old, new in (("old", "new"), ('new"', "new"), ("new", 'new"')):
        edit(file, old, new)
    fine, broken, mended = capsys.readouterr().out.splitlines()
    assert fine.endswith("+1 -1") and "SYNTAX ERROR" in broken and mended.endswith("parses again")


def test_a_file_that_never_parsed_is_not_remarked_on_unless_it_is_new(tmp_path, capsys):
    (file := tmp_path / "tsconfig.json").write_text("// A comment\n{}")
    edit(file, "{}", "[]")
    write(tmp_path / "new.py", "x = 1\ndef f(:\n")
    old, new = capsys.readouterr().out.splitlines()
    assert "SYNTAX" not in old and "SYNTAX ERROR, saved anyway: line 2" in new


@pytest.mark.parametrize(
    ("text", "old", "difference"),
    [
        ("x = 'a\xa0b'", "a b", r"U\+00A0 NO-BREAK SPACE, which it has"),
        ("x = 'a b'", "a\xa0b", "NO-BREAK SPACE, which `old` has"),
        ("é a\u200bb", "ab", "ZERO WIDTH SPACE"),
        ("it\u2019s", "it's", "RIGHT SINGLE QUOTATION MARK"),
        ("cafe\u0301 = 1", "café", r"accents, which are decomposed"),
        ("café = 1", "cafe\u0301", r"accents, which are composed"),
        ("a = 1  \r\nb = 2", "a = 1\nb", "trailing spaces"),
        ("\tb = 2", "    b = 2", "a tab"),
    ],
)
def test_a_difference_that_cannot_be_seen_is_named(file, text, old, difference):
    file.write_bytes(f"first\n{text}\n".encode())
    with pytest.raises(EditError, match=f"Line 2 differs in .*{difference}"):
        edit(file, old, "new")


def test_a_file_name_that_only_looks_the_same_is_named(run, project):
    (project / "a\xa0b").mkdir()
    edited, opened, written = run("edit('a b/c', 'x', 'y')", "open('a b/c')", "write('a b/c', '')")
    assert all(r"'a\xa0b' exists, and differs in U+00A0" in told for told in (edited, opened, written))


def test_write_makes_folders_and_gives_a_new_file_the_usual_mode(tmp_path, capsys):
    write(file := tmp_path / "a/b/c.txt", "é\r\nb\n")
    (usual := tmp_path / "usual").touch()
    assert file.read_bytes() == "é\r\nb\n".encode() and file.stat().st_mode == usual.stat().st_mode
    assert capsys.readouterr().out == f"wrote {file}:1 +2 -0\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_write_keeps_the_mode_the_line_ends_the_encoding_and_links(file, tmp_path, encoding):
    file.write_text("one\ntwo\n", encoding=encoding, newline="\r\n")
    file.chmod(0o751)
    (link := tmp_path / "link").symlink_to(file)
    write(link, "é\nb\n")
    assert file.read_bytes() == "é\r\nb\r\n".encode(encoding)
    assert link.is_symlink() and file.stat().st_mode & 0o777 == 0o751


@pytest.mark.parametrize(("text", "error"), [(None, TypeError), (b"x", TypeError), ("\ud800", EditError)])
def test_a_refused_write_leaves_the_file(file, text, error):
    file.write_text("old")
    with pytest.raises(error):
        write(file, text)
    assert file.read_text() == "old"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.md", "# Output encoding: latin-1 or UTF-8\nold\n"),
        ("a.yaml", "# Legacy encoding: cp1252\nkey: old\n"),
        ("a.html", '<!-- <meta charset="iso-8859-1"> -->\n<meta charset="utf-8">old'),
        ("a.py", "# coding: latin-1\nold = 'ü'\n"),
    ],
)
def test_what_only_looks_like_a_declaration_does_not_change_the_encoding(tmp_path, name, text):
    (file := tmp_path / name).write_text(text)
    edit(file, "old", "é")
    write(file, f"{file.read_text()}\n")
    assert file.read_text() == text.replace("old", "é") + "\n"


def test_an_attempt_to_convert_line_ends_is_not_reported_as_done(file, capsys):
    file.write_bytes(b"a\r\nb\r\n")
    with pytest.raises(EditError, match="write_bytes"):
        edit(file, "\r\n", "\n", all=True)
    write(file, "a\nb\n")
    assert "nothing changed" in capsys.readouterr().out


def test_edits_from_several_threads_all_arrive(file):
    file.write_text("".join(f"old{n};" for n in range(8)))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: edit(file, f"old{n}", "new"), range(8)))
    assert file.read_text() == "new;" * 8


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_through_replaces_up_to_the_end_of_the_next_such_text(tmp_path, newline):
    file = tmp_path / "a.js"
    file.write_text("}\nfunction f() {\n  a(.*);\n}\nfunction g() {\n}\n", newline=newline)
    edit(file, "function f() {", "const f = 1;\nconst h = 2;", through="\n}")
    assert (
        file.read_bytes()
        == "}\nconst f = 1;\nconst h = 2;\nfunction g() {\n}\n".replace("\n", newline).encode()
    )


def test_through_is_looked_for_only_after_old_and_works_with_all(file):
    file.write_text("|a| keep |b| end")
    edit(file, "|", "X", through="|", all=True)
    assert file.read_text() == "X keep X end"


@pytest.mark.parametrize(
    ("old", "through", "message"),
    [
        ("two", "one", r"at .*:2, but `through` does not come after it"),
        ("t", "e", "2 matches"),
        ("one", "", "empty"),
    ],
)
def test_a_refused_edit_with_through_changes_nothing(file, old, through, message):
    file.write_text("one\ntwo\nthree\n")
    with pytest.raises(EditError, match=message):
        edit(file, old, "new", through=through)
    assert file.read_text() == "one\ntwo\nthree\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_appended_text_gets_the_files_encoding_and_line_ends(tmp_path, capsys, encoding):
    (file := tmp_path / "notes").write_text("café\n", encoding=encoding, newline="\r\n")
    write(file, "thé\n", append=True)
    assert file.read_bytes() == "café\r\nthé\r\n".encode(encoding)
    assert capsys.readouterr().out.startswith(f"appended to {file}:2 +1 -0")


def test_appending_makes_a_missing_file_and_keeps_another_writers_lines(tmp_path):
    write(file := tmp_path / "new/log", "a\n", append=True)
    with file.open("a") as other:
        write(file, "b\n", append=True)
        other.write("c\n")
    assert file.read_text() == "a\nb\nc\n"


def test_appending_to_an_unfinished_line_is_remarked_on(tmp_path, capsys):
    (file := tmp_path / "notes").write_text("a")
    write(file, "b", append=True)
    assert "no line end" in capsys.readouterr().out


def test_a_cells_edits_to_one_file_are_confirmed_in_one_line_before_its_next_output(run, project):
    (project / "a.py").write_text("a = (1)\nb = 2\nc = 3\n")
    (project / "b").write_text("x\n")
    broken_and_mended = "edit('a.py', '(1)', '(4'); edit('b', 'x', 'y'); edit('a.py', '(4', '4')"
    first, failed = run(
        f"{broken_and_mended}; print('then'); edit('a.py', '3', '(')",
        "edit('b', 'y', 'z'); edit('b', 'no', '')",
    )
    assert first.splitlines()[:3] == ["edited a.py:1,1 +2 -2", "edited b:1 +1 -1", "then"]
    assert first.splitlines()[3].startswith("edited a.py:3 +1 -1; SYNTAX ERROR")
    assert failed.index("edited b:1") < failed.index("Traceback")


@pytest.mark.parametrize(
    ("name", "text", "is_accepted"),
    [
        ("tsconfig.json", '{\n  // Why\n  "a": ["//b", /* c */ 1,],\n}', True),
        ("tsconfig.base.json", '{"a": 1,}', True),
        (".vscode/tasks.json", '{"a": 1,}', True),
        ("any.json", '// Why\n{"a": 1}', True),
        ("empty.json", "", True),
        ("templates/a.yaml", "{{- if .Values.a }}\na: 1\n{{- end }}\n", True),
        ("tsconfig.json", '// Why\n{"a": }', False),
        ("data.json", '{"url": "http://a", "b": "{{ c }}",}', False),
        ("package.json", "// Why\n{}", False),
        ("ci.yaml", "a: ${{ b }}\n  c: [", False),
    ],
)
def test_there_is_no_remark_on_a_file_that_its_own_tools_accept(tmp_path, capsys, name, text, is_accepted):
    write(tmp_path / name, text)
    assert ("SYNTAX ERROR" not in capsys.readouterr().out) == is_accepted


def test_syntax_that_the_projects_newer_python_accepts_gets_no_remark(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("lazarus.worker.host.root", tmp_path)
    (python := tmp_path / ".venv/bin/python").parent.mkdir(parents=True)
    python.write_text("#!/bin/sh\ngrep -q 'future syntax'")
    python.chmod(0o755)
    write(tmp_path / "new.py", "future syntax")
    write(tmp_path / "bad.py", "bad syntax")
    assert ["SYNTAX ERROR" in line for line in capsys.readouterr().out.splitlines()] == [False, True]
