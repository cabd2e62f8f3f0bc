"""`revive`, `recall`, and the snapshots behind them."""

import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from lazarus.worker.variables import format as snapshots
from lazarus.worker.variables import storage
from lazarus.worker.variables.pickling import is_small_and_plain
from tests.support.driving import eventually, play, results
from tests.support.model_server import call, say

TOO_LARGE = "past the limit of {} MiB, which --save-limit-mib raises"
SAMPLE = Path(__file__).parent.parent / "samples/session-1"


@pytest.fixture
def across_a_resume(start, model):
    """Runs `before`, resumes, and returns what the model is told on waking and by the cells `after`."""

    def run(before, *after):
        agent = start()
        assert not any("failed" in text for text in results(play(agent, model, *before)))
        agent.close()
        woken = len(model.requests)
        outputs = results(play(start(agent.status.directory), model, *after))
        return model.requests[woken].news, *outputs

    return run


def saved(agent, name):
    folder = agent.status.directory / "snapshots"
    return any(name in snapshots.read_index(path).saved for path in folder.glob("*.zip"))


def test_functions_classes_and_sharing_come_back_and_only_when_asked(across_a_resume, project):
    before = """
import enum, functools, dataclasses, xml.dom.minidom
open('effects', 'a').write('x')
factor = 2
def scale(n): return n * factor
def counter():
    count = 0
    def step():
        nonlocal count
        count += factor
        return count
    return step
step = counter(); step()
cached = functools.lru_cache(lambda n: n + factor)
class Colour(enum.Enum): RED = 1
@dataclasses.dataclass
class Point:
    x: int
    def scaled(self): return self.x * factor
point, colour, result = Point(3), Colour.RED, sh('echo hi', quiet=True)
a = []; b = {'same': a}
"""
    check = """
factor = 10
assert (scale(1), step(), cached(1), point.scaled()) == (10, 12, 11, 30)
assert isinstance(point, Point) and colour is Colour.RED and b['same'] is a
assert xml.dom.minidom and result.text == 'hi\\n'
"""
    told, unasked, _, checked = across_a_resume([before], "factor", "revive()", check)
    assert "fresh interpreter" in told and "scale (function(n))" in told and "factor (2)" in told
    assert "NameError" in unasked and checked == "(no output)"
    assert (project / "effects").read_text() == "x"


def test_one_bad_value_loses_only_itself_and_the_model_is_told_why(across_a_resume, project):
    before = """
import os, subprocess, threading
writing = open('kept', 'w'); writing.write('unflushed')
reading, child, lock = open('kept'), subprocess.Popen(['true']), threading.Lock()
handle, nested, numbers = sh('true', background=True), [reading], (n for n in [1])
huge = bytes(2049 << 20)
class Crashes:
    def __reduce__(self): os._exit(1)
class Unloadable:
    def __reduce__(self): return int, ('x',)
crashes, unloadable, good = Crashes(), Unloadable(), [1]
def uses_a_file(): return reading
"""
    told, revived, good = across_a_resume([before], "revive()", "good, callable(uses_a_file)")
    reasons = {"writing": "a file", "reading": "a file", "nested": "a file", "child": "a process"}
    reasons |= {"handle": "a process", "numbers": "a generator", "huge": TOO_LARGE.format(2048)}
    for name, reason in (reasons | {"crashes": "crashed while being saved"}).items():
        assert f"{name} ({reason})" in told.partition("Not revivable")[2]
    assert "not revived: unloadable (ValueError" in revived
    assert good == "([1], True)"
    assert (project / "kept").read_text() == "unflushed"


def test_revive_spares_names_in_use_unless_they_are_asked_for(across_a_resume):
    _, _, kept, replaced = across_a_resume(
        ["x, y, gone = 1, 2, 3", "del gone"], "x = 'new'; revive()", "x, y", "revive('x', 'gone'); x"
    )
    assert kept == "('new', 2)"
    assert replaced == "revived: x\nnot revived: gone (never saved)\n1"


@pytest.mark.also_far
def test_values_wait_through_later_interpreters_that_did_not_revive_them(start, model):
    agent = start()
    for code in ("first = 1", "second = 2"):
        play(agent, model, code)
        agent.close()
        agent = start(agent.status.directory)
    assert results(play(agent, model, "revive(); first + second"))[0].endswith("3")


def test_a_load_that_kills_the_worker_leaves_the_snapshot_good(across_a_resume):
    bomb = "import os\nclass Bomb:\n    def __reduce__(self): return os._exit, (9,)\nbomb, good = Bomb(), [1]"
    _, lost, again = across_a_resume([bomb], "revive()", "revive('good'); good")
    assert " lost " in lost and again.endswith("[1]")


def test_a_change_in_place_survives_a_crash_in_the_very_next_cell(run):
    slow = "import time\nclass Slow:\n"
    slow += "    def __reduce__(self): return time.sleep(0.2) or (int, ())\nslow = Slow()"
    outputs = run(slow, "items = []", "items.append(5)", "import os; os._exit(1)", "revive(); items")
    assert "items (list of 1)" in outputs[3] and outputs[4].endswith("[5]")


def test_a_cell_that_names_no_variable_is_not_followed_by_a_save(agent, model):
    play(agent, model, "data = [1]")
    eventually(lambda: saved(agent, "data"))
    play(agent, model, "!true", "print(1)")
    assert len(list((agent.status.directory / "snapshots").glob("*.zip"))) == 1


def test_a_damaged_snapshot_is_reported_and_an_older_one_serves(start, model):
    agent = start()
    play(agent, model, "x = 1")
    eventually(lambda: saved(agent, "x"))
    [older] = (folder := agent.status.directory / "snapshots").glob("*.zip")
    play(agent, model, "x = 2")
    agent.close()
    [newer] = set(folder.glob("*.zip")) - {older}
    newer.write_bytes(newer.read_bytes()[:-30])
    assert results(play(start(agent.status.directory), model, "revive(); x"))[0].endswith("1")
    assert f"{newer.name} cannot be used: it is damaged" in model.requests[-2].news


@pytest.mark.slow
def test_disk_use_is_bounded(agent, model):
    for number in range(storage.KEPT_SNAPSHOTS + 3):
        play(agent, model, f"x = {number}")
    agent.close()
    sizes = [path.stat().st_size for path in (agent.status.directory / "snapshots").glob("*.zip")]
    assert len([size for size in sizes if size]) == storage.KEPT_SNAPSHOTS < len(sizes)


def test_a_snapshot_of_a_newer_format_or_behind_a_link_is_refused(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "new.zip", "w") as archive:
        archive.writestr("index.json", '{"version": 3}')
    with pytest.raises(snapshots.SnapshotError, match="format 3"):
        snapshots.read_index(path)
    (link := tmp_path / "link.zip").symlink_to(next((SAMPLE / "snapshots").glob("*.zip")))
    with pytest.raises(snapshots.SnapshotError):
        snapshots.read_index(link)


def test_the_frozen_sample_resumes_and_revives(start, model, project, tmp_path):
    folder = shutil.copytree(SAMPLE, tmp_path / "sample")
    text = (folder / "journal.jsonl").read_text()
    (folder / "journal.jsonl").write_text(text.replace("/home/user/project", str(project)))
    revived, values = results(play(start(folder), model, "revive()", "table, result.text, json.__name__"))
    assert values == "({'a': [1, 2]}, 'hi\\n', 'json')"
    if sys.version_info[:2] == (3, 11):
        assert "not revived" not in revived and "double" in revived
    else:
        assert "not revived: double (ValueError: it holds bytecode of Python 3.11)" in revived
    woken = model.requests[0]
    assert "Use tabs." in woken.text and "An undone request" not in woken.text and "Look again." in woken.text


@pytest.mark.also_far
def test_recall_finds_what_a_reset_and_the_output_limit_removed(start, model):
    flood = "for n in range(5000): print('row', n * 7919)"
    handoff = say("The password is swordfish.", call("start_new_loop", code="pass"))
    outputs = results(
        play(
            start(tool_output_limit_kib=1),
            model,
            flood,
            handoff,
            "hit, = recall('SWORD.ish'); hit.kind, hit[hit.start:][:9]",
            "hit, = recall(f'row {2500 * 7919}$'); hit.kind, f'row {2501 * 7919}' in hit.text",
            "[h.kind for h in recall('Frob+nicate')]",
            "recall('nowhere' + 'at all')",
            task="Frobnicate it.",
        )
    )
    assert outputs[2:] == ["('reply', 'swordfish')", "('log', True)", "['user', 'host']", "0 hits"]


def test_a_value_that_fails_to_load_leaves_the_others_shared(across_a_resume, project):
    (project / "src").mkdir()
    for name in ("kept", "removed"):
        (project / f"src/{name}.py").write_text("class Thing(list): pass")
    before = """
import os, sys
sys.path.insert(0, 'src')
import kept, removed
thing = removed.Thing([1]); thing.extra = 2
todo = [1]; plan = {'todo': todo}
os.remove('src/removed.py')
"""
    _, revived, shared = across_a_resume([before], "revive()", "plan['todo'] is todo, kept.__name__")
    assert "not revived: thing (ModuleNotFoundError" in revived and shared == "(True, 'kept')"


def test_a_reset_does_not_hide_what_can_be_revived(across_a_resume, model):
    across_a_resume(["x, y = 1, 2"], "revive('x')", say("", call("start_new_loop", code="pass")))
    assert model.requests[-1].text.endswith("saved earlier, for revive(): y")


def test_only_a_little_plain_data_is_saved_without_a_fork():
    cycle = []
    cycle.append(cycle)
    assert is_small_and_plain([sys, {"a": [1, 2.0, (None, b"x")]}, Path("a"), Path, len])
    assert not any(
        is_small_and_plain([v]) for v in (cycle, "x" * 10**6, [0] * 10**4, {"a": [object()]}, lambda: cycle)
    )


def test_every_module_name_that_a_stored_snapshot_may_hold_still_loads(across_a_resume):
    names = ["shell.Result", "recall.Hits", "mcp.Server", "editing.edit", "images.show_image", "host.call"]
    names += ["memory.Memory", "pickling.cached", "helpers.shell.Result", "variables.pickling.import_with"]
    names += ["helpers.files.edit", "helpers.background.Process", "rest.Rest"]
    pickles = ["c_lazarus.{}\n{}\n.".format(*name.rsplit(".", 1)).encode() for name in names]
    load = f"import pickle; [pickle.loads(data).__name__ for data in {pickles}] == "
    load += repr([name.rpartition(".")[2] for name in names])
    assert across_a_resume(["x = 1"], "revive()", load)[-1] == "True"


def test_an_exception_whose_class_takes_other_arguments_comes_back(across_a_resume):
    before = """
class Failed(Exception):
    def __init__(self, url, status):
        super().__init__(f"{url} gave {status}")
        self.status = status
errors = [Failed("/a", 404)]
"""
    assert (
        across_a_resume([before], "revive();", "str(errors[0]), errors[0].status")[2]
        == "('/a gave 404', 404)"
    )


@pytest.mark.parametrize("change", ["%run -i change.py", "grow()"])
def test_undo_takes_back_what_a_script_did_to_a_variable(agent, model, project, change):
    (project / "define.py").write_text("def grow(): items.append(2)")
    (project / "change.py").write_text("items.append(2)")
    play(agent, model, "items = [1]", "%run -i define.py")
    play(agent, model, change)
    agent.undo(agent.plan_undo())
    assert results(play(agent, model, "items")) == ["[1]"]


def test_the_answer_of_a_terminal_loads_under_the_name_that_older_snapshots_have(across_a_resume):
    load = r"import pickle; str(pickle.loads(b'c_lazarus.helpers.background\nReply\n(Vhi\ntR.'))"
    assert across_a_resume(["x = 1"], "revive()", load)[-1] == "'hi'"
