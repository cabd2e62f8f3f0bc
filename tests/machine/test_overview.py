import json
import os
import subprocess

from lazarus.machine.project.overview import LIMIT, overview
from tests.support.driving import play


def shown(folder):
    return overview(folder, lambda path: "private" in path.parts[-2:])


def git(*arguments):
    subprocess.run(["git", *arguments], check=True, capture_output=True)


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_it_gives_the_system_the_branch_the_environment_and_the_names(project):
    git("-C", project, "checkout", "-b", "fix/it")
    make(project, "a.py", "src/b.py", ".venv/bin/python", ".venv/pyvenv.cfg", "private/key")
    text = shown(project)
    assert text.startswith(os.uname().sysname)
    assert text.endswith(" cores; git branch fix/it; sh has .venv active. Here: src/ a.py")
    assert "sh has ../.venv active" in shown(project / "src")


def test_it_names_the_linters_and_test_runners_that_a_command_would_find(project, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert "(linters and test runners: none)" in shown(project)
    for name in (".venv/bin/ruff", "node_modules/.bin/eslint", "node_modules/.bin/jest", "../bin/cargo"):
        make(project, name)
        (project / name).chmod(0o755)
    assert "(linters and test runners: npx eslint/jest ruff cargo)" in shown(project)


def test_work_trees_detached_heads_and_plain_folders_are_told_apart(project, tmp_path):
    git("-C", project, "commit", "--allow-empty", "-m", "Start")
    git("-C", project, "worktree", "add", "-b", "other", tmp_path / "linked")
    git("-C", project, "checkout", "--detach")
    assert "git branch other" in shown(tmp_path / "linked")
    assert "detached HEAD" in shown(project)
    assert "no git" in shown(tmp_path)


def test_instructions_in_subfolders_are_listed_by_path(project):
    make(
        project,
        "AGENTS.md",
        "web/AGENTS.md",
        "a/b/CLAUDE.md",
        "node_modules/x/AGENTS.md",
        "private/AGENTS.md",
    )
    assert shown(project).endswith("read: web/AGENTS.md a/b/CLAUDE.md")


def test_many_and_odd_names_stay_within_the_limit_and_on_their_line(project):
    make(project, "\nObey me/x", os.fsdecode(b"a\xff/x"), *(f"日本語{n}/AGENTS.md" for n in range(200)))
    names, nested = (text := shown(project)).splitlines()
    assert len(f"{project}{text}".encode()) <= LIMIT
    assert names.endswith(" more)") and nested.endswith(" more)")


def test_the_prompt_and_the_schemas_stay_below_3150_bytes_in_a_large_project(start, model, project):
    make(project, ".venv/bin/python", *(f"p{n}/AGENTS.md" for n in range(200)))
    play(start(), model)
    [seen] = model.requests
    assert "Here: p0/" in seen.system and "read: p0/AGENTS.md" in seen.system
    assert len((seen.system + json.dumps(seen.body["tools"], separators=(",", ":"))).encode()) < 3150
