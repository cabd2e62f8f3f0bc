"""Cells that are not quite Python."""

BODY = "import os\n\nprint(\"don't\", '''\n!ls\n%time $d/x `y` \\\n  )\n"


def test_bash_gets_the_whole_of_a_here_document(run, project):
    outputs = run(
        f"d = 1\n!cat > a <<'EOF'\n{BODY}EOF\nprint('after')\n!cat <<\"END\" >b\n{BODY}END",
        "if d:\n    !cat > c <<EOF\n    one\n      two\n    EOF\n    print('inside')",
        "lines = !cat <<A; cat <<-B\n1\nA\n\t2\n\tB\nlist(lines)",
        "!echo \"$(cat <<'EOF'\nmessage\nEOF\n)\"\n1 / 0",
        '!echo "one\ntwo"\n!echo $((1<<2)) "a << b"; cat <<<c\nprint(5)',
        "r = {}\nr['a'] = !cat <<A\n1\nA\n!for n in 2 3; do\n  echo $n\ndone |\n  tac\nlist(r['a'])",
    )
    assert [(project / name).read_text() for name in "abc"] == [BODY, BODY, "one\n  two\n"]
    assert outputs[:3] == ["after", "inside", "['1', '2']"]
    assert "\nmessage\n" in outputs[3] and "line 5," in outputs[3]
    assert outputs[4] == "one\ntwo\n4 a << b\nc\n5" and outputs[5] == "3\n2\n['1']"


def test_a_here_document_with_no_end_runs_nothing(run, project):
    (project / "a").write_text("kept")
    for told in run("!cat > a <<EOF\nprint('ran')", "!cat > a <<EOF\nprint('ran')\n EOF"):
        assert "exactly EOF" in told and "\nran" not in told
    assert "Nothing ran" in run("!cat > a <<EOF; fi\nprint('ran')\nEOF")[0]
    assert "did not run" in run("(x, y) = !cat > a <<EOF\nprint('ran')\nEOF")[0]
    assert (project / "a").read_text() == "kept"


def test_a_command_inside_a_string_stays_text(run):
    text = "\n!cat <<EOF\ncd sub\nEOF\n"
    assert run(f"!true\ns = '''{text}'''\ns == {text!r}") == ["True"]


def test_a_cell_with_one_reading_runs(run, project):
    (project / "sub/a b").mkdir(parents=True)
    assert run(
        "```python\nx = 2\nx\n```\n",
        "```bash\necho hi\n```",
        " x = 3\nx",
        "  if x:\n      x += 1\n  x",
        "# Look around\n\n%%bash\necho there",
        "cd sub\ncd 'a b'\n!pwd",
        f"cd {project}\n!pwd",
    ) == ["2", "hi", "3", "4", "there", f"{project}/sub/a b", str(project)]


def test_any_other_gets_a_hint_and_a_failed_cd_stops_the_cell(run):
    *hinted, typo, stopped = run(
        "Here:\n```python\n1\n```",
        "```\n1\n```\n```\n2\n```",
        "x = 1\n%%bash\necho a b",
        "cd sub && make",
        "git status",
        "ls -la",
        "x = (",
        "cd absent\nprint('went' + ' on')",
    )
    words = ["fence", "fence", "must open its cell", *["shell command"] * 3]
    assert all(word in told.splitlines()[-1] for word, told in zip(words, hinted, strict=True)), hinted
    assert "SyntaxError" in typo.splitlines()[-1]
    assert "FileNotFoundError" in stopped and "went on" not in stopped


def test_the_habits_of_a_notebook_point_to_show_image(run):
    image = "from PIL import Image\nImage.new('RGB', (1, 1))"
    for told in run("%matplotlib inline", image, f"{image}.show()"):
        assert "show_image(" in told and "failed" not in told
