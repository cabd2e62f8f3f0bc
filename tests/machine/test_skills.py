import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from lazarus.data.decoding import UnreadableError
from lazarus.machine.project.skills import Skill, find_skills, front_matter


def place(folder, name):
    path = folder / ".agents/skills" / name / "SKILL.md"
    path.parent.mkdir(parents=True)
    return path


def add(folder, name, extra=""):
    path = place(folder, name)
    path.write_text(f"---\nname: {path.parent.name}\ndescription: Does it.\n{extra}---\nBody\n")
    return Skill(path.parent.name, "Does it.", str(path))


def test_the_nearest_skill_of_a_name_wins(project, home):
    add(home, "deploy")
    add(project, "deploy")
    add(project.parent, "outside")
    expected = [add(project / "sub", "deploy"), add(project, "group/lint"), add(home, "review")]
    add(home, "review/examples/inner")
    assert find_skills(project / "sub") == (expected, [])


def test_a_hidden_skill_also_hides_farther_ones(project, home):
    add(home, "deploy")
    add(project, "deploy", "disable-model-invocation: True # by hand only\n")
    shown = add(project, "lint", "disable-model-invocation: false\n")
    assert find_skills(project) == ([shown], [])


def test_two_of_one_name_in_one_place_get_a_warning(project):
    first, second = add(project, "a/lint"), add(project, "b/lint")
    assert find_skills(project) == (
        [first],
        [f"Skipped the skill {second.path}: {first.path} has the same name."],
    )


def test_links_are_followed_and_cycles_end(project, tmp_path):
    real = add(tmp_path / "elsewhere", "lint")
    top = place(project, "group").parent.parent
    (top / "lint").symlink_to(Path(real.path).parent)
    (top / "group/back").symlink_to(top)
    (top / "loop").symlink_to("loop")
    skills, [warning] = find_skills(project)
    assert skills == [Skill("lint", "Does it.", str(top / "lint/SKILL.md"))]
    assert str(top / "loop") in warning


@pytest.mark.parametrize(
    "text",
    [
        "---\nname: pdf\ndescription: Use when: café\n---\n",
        "---\ndescription: >-\n  Use when:\n  café\nmetadata:\n  name: other\n---",
        "\n --- \nName :  pdf \nDESCRIPTION: 'Use when: café'\n---  \n",
        "---\nname:pdf\ndescription: Use when:\n\tcafé\n# comment\nbad: [\n---\n",
        '---\nname: "pdf"\ndescription:\xa0"Use \\e[31mwhen:\\ncafé"\n...\n',
        "---\n\x1b[32mdescription\x1b[0m: Use when: café\n---\n",
        "  ---\n  name: pdf\n  description: Use when: café\n  ---\n",
        "---\ndescription: Use when: café\n---\n" + "Long body\n" * 10_000,
    ],
    ids=["colon", "folded", "spaces-and-case", "not-yaml", "escapes", "coloured", "indented", "long"],
)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_front_matter_is_read_as_people_write_it(project, text, encoding, newline):
    path = place(project, "pdf")
    path.write_text(text, encoding=encoding, newline=newline)
    assert find_skills(project) == ([Skill("pdf", "Use when: café", str(path))], [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# Title", "does not start with front matter"),
        ("---\nname: a\n", "not closed"),
        ("---\nname: a\n---", "no description"),
        (f"---\nname: {'a' * 65}\ndescription: b\n---", "longer than 64"),
        (None, "not a regular file"),
    ],
)
def test_a_bad_skill_is_skipped_with_its_file_and_cause(project, text, cause):
    good, path = add(project, "good"), place(project, "bad")
    os.mkfifo(path) if text is None else path.write_text(text)
    skills, [warning] = find_skills(project)
    assert skills == [good]
    assert str(path) in warning
    assert cause in warning


def test_a_long_description_is_cut(project):
    place(project, "long").write_text(f"---\ndescription: {'[' * 20_000}\n---")
    [skill], [warning] = find_skills(project)
    assert skill.description == "[" * 1024
    assert "cut to 1024" in warning


@given(st.text(), st.sampled_from([None, '"', "|", ">"]), st.integers(10, 80))
def test_whatever_yaml_writes_is_read_back(description, style, width):
    fields = {"description": description, "name": "x"}
    block = yaml.safe_dump(fields, default_style=style, width=width)
    assert front_matter(f"---\n{block}---\nname: body\n") == fields


PIECES = [*"\n\n\t :#'\"[]{}|>&*!%-?\\a\x85\x07", "name", "---", "description: ", "\\U99999999", "<<"]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_front_matter_gives_text_or_a_cause(noise):
    with suppress(UnreadableError):
        assert all(isinstance(value, str) for value in front_matter(f"---\n{noise}").values())
    assert "first" in front_matter(f"---\nfirst: x\n{noise}\n---\n")


def test_without_skills_yaml_is_not_imported(project):
    script = (
        "import sys, pathlib, lazarus.machine.project.skills as s;"
        "print(s.find_skills(pathlib.Path.cwd()), 'yaml' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "([], []) False\n"


def test_hidden_skills_are_listed_on_request(project):
    secret = add(project, "deploy", "disable-model-invocation: true\n")
    expected = [Skill("deploy", "Does it.", secret.path, hidden=True), add(project, "lint")]
    assert find_skills(project, include_hidden=True) == (expected, [])


def test_skills_under_dot_claude_are_found_and_copies_count_once(project, home):
    for folder, name in ((project, "lint"), (project, "deploy"), (home, "review")):
        add(folder, name)
    for folder in (project, home):
        (folder / ".agents").rename(folder / ".claude")
    add(project, "lint")
    skills, warnings = find_skills(project)
    assert [Path(skill.path).parents[2] for skill in skills] == [
        project / ".claude",
        project / ".agents",
        home / ".claude",
    ]
    assert warnings == []


def test_past_the_limit_the_farthest_skills_are_hidden_with_one_warning(project, home):
    for number in range(50):
        place(home, f"a{number}").write_text(f"---\ndescription: {'x' * 1000}\n---")
    nearest = add(project, "z")
    skills, [warning] = find_skills(project)
    assert nearest in skills and 20 < len(skills) < 33
    assert f"not told of {51 - len(skills)} skills" in warning and "32 KiB" in warning
    assert len(find_skills(project, include_hidden=True)[0]) == 51
