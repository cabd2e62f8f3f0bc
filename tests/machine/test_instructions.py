import os

import pytest

from lazarus.data import paths
from lazarus.machine.project.instructions import LIMIT, read_instructions


def write(path, text, **how):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, **how)
    return path


def test_files_run_from_the_users_own_to_the_nearest(project):
    files = [paths.config_dir() / "AGENTS.md", project / "AGENTS.md", project / "a/CLAUDE.md"]
    files.append(project / "a/b/agents.md")
    unread = [project.parent / "AGENTS.md", project / "CLAUDE.md", project / "a/b/c/AGENTS.md"]
    for number, path in enumerate(files + unread):
        write(path, f"Rule {number}\n")
    expected = "\n\n".join(f"## {path}\n\nRule {number}" for number, path in enumerate(files))
    assert read_instructions(project / "a/b") == (expected, [])


def test_outside_a_repository_only_the_folder_itself_is_read(tmp_path):
    write(tmp_path / "AGENTS.md", "Above")
    write(tmp_path / "a/AGENTS.md", " \n")
    assert read_instructions(tmp_path / "a") == ("", [])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_any_unicode_encoding_gives_the_same_text(project, encoding):
    path = write(project / "AGENTS.md", "Café\nUse 日本語\n", encoding=encoding, newline="\r\n")
    assert read_instructions(project) == (f"## {path}\n\nCafé\nUse 日本語", [])


def test_legacy_bytes_are_read_with_a_warning(project):
    (project / "AGENTS.md").write_bytes("Café ".encode() + "“naïve”".encode("cp1252"))
    text, [warning] = read_instructions(project)
    assert text.endswith("Café “naïve”")
    assert "Windows-1252" in warning


def test_past_the_limit_the_nearest_files_survive(project):
    write(project / "AGENTS.md", "Farthest")
    write(project / "a/AGENTS.md", "日" * 4 * LIMIT)
    write(project / "a/b/AGENTS.md", "Nearest")
    text, warnings = read_instructions(project / "a/b")
    assert LIMIT - 3 <= len(text.encode()) <= LIMIT
    assert text.endswith("Nearest")
    assert "日\n[Cut short" in text
    assert [warning.split(":")[0] for warning in warnings] == [
        f"{project}/a/AGENTS.md was cut short",
        f"{project}/AGENTS.md was left out",
    ]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (os.mkfifo, "not a regular file"),
        (os.mkdir, "cannot be read"),
        (lambda path: path.symlink_to(path), "cannot be read"),
        (lambda path: path.symlink_to("missing"), "link to nothing"),
        (lambda path: path.write_bytes(bytes(range(256))), "not text"),
        (lambda path: path.symlink_to(write(path.parent.parent / "id_rsa", "key")), "out of the project"),
    ],
)
def test_what_cannot_be_used_is_skipped_with_its_cause(project, make, cause):
    make(project / "AGENTS.md")
    text, [warning] = read_instructions(project)
    assert text == ""
    assert cause in warning


def test_a_file_reached_twice_by_links_is_read_once(project):
    (project / "AGENTS.md").symlink_to(write(paths.config_dir() / "AGENTS.md", "Shared rule"))
    assert read_instructions(project)[0].count("Shared rule") == 1


def test_an_override_takes_the_place_of_the_file_beside_it(project):
    write(project / "AGENTS.md", "Usual")
    override = write(project / "AGENTS.override.md", "Mine")
    assert read_instructions(project) == (f"## {override}\n\nMine", [])


def test_imports_follow_their_file_and_cycles_end(project):
    write(project / "AGENTS.md", "See @docs/rules.md. Not `@a.md`, me@a.md or @types/node\n```\n@a.md\n```")
    write(project / "a.md", "Never")
    write(project / "docs/rules.md", "Use tabs (@./more.md)")
    write(project / "docs/more.md", "Test first\n@../AGENTS.md")
    text, warnings = read_instructions(project)
    headings = [line for line in text.splitlines() if line.startswith("## ")]
    assert headings == [f"## {project}/{name}" for name in ("AGENTS.md", "docs/rules.md", "docs/more.md")]
    assert "Test first" in text and warnings == []


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("../private.md", "outside the project"),
        ("~/private.md", "outside the project"),
        ("out.md", "outside the project"),
        ("env.md", "not Markdown"),
        ("hidden.md", "sandbox hides"),
        ("absent.md", "gone"),
    ],
)
def test_a_project_cannot_import_what_is_private(project, home, name, cause):
    for path in (project.parent / "private.md", home / "private.md", project / "hidden.md", project / ".env"):
        write(path, "SECRET")
    (project / "out.md").symlink_to(home / "private.md")
    (project / "env.md").symlink_to(".env")
    write(project / "AGENTS.md", f"@{name}")
    text, [warning] = read_instructions(project, lambda path: path.name == "hidden.md")
    assert "SECRET" not in text and cause in warning


def test_the_users_own_file_may_import_from_anywhere(project, home):
    write(paths.config_dir() / "AGENTS.md", "@~/style.md")
    write(home / "style.md", "Be brief")
    assert read_instructions(project)[0].endswith("Be brief")


def test_a_legacy_encoding_is_read_and_named(project):
    write(project / "AGENTS.md", "タブを使ってください。", encoding="shift_jis")
    text, [warning] = read_instructions(project)
    assert text.endswith("タブを使ってください。") and "Shift-JIS" in warning
