"""Large values, failed saves, shared objects, and what an undo does to the variables."""

import os
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from lazarus import events
from lazarus.journal.folder import SessionFolder
from lazarus.machine.variables import not_rewindable
from lazarus.worker.variables.lock import wait_for_saves
from tests.support.driving import LAZARUS, eventually, journal, of, play, results
from tests.support.model_server import call, cell, say

SAMPLE = Path(__file__).parent.parent / "samples/session-snapshots-2.tar.gz"
CRASH = "import os; os._exit(1)"
MIB = 1 << 20
NEARLY_FULL = """
import shutil; usage = shutil.disk_usage('.')._replace(free=3 << 20)
shutil.disk_usage = lambda _, usage=usage: usage; del usage"""


def parts(agent):
    """Each large part's size and time of writing, once the saves have ended."""
    wait_for_saves(agent.status.directory, 60)
    files = agent.status.directory.glob("snapshots/parts/*")
    return {path.name: (path.stat().st_size, path.stat().st_mtime_ns) for path in files}


def warnings(agent, model, *cells):
    """What the user is told in one turn for each cell, and in one more."""
    stream = []
    for code in (*cells, "pass"):
        stream += play(agent, model, code)
        wait_for_saves(agent.status.directory, 60)
    return [notice.text for notice in of(events.Notice, stream) if notice.level == "warning"]


def staying(agent):
    """What the plan to undo the last turn is told."""
    folder = agent.status.directory
    names = ["start", *(record["snapshot"] for record in journal(folder) if record["type"] == "turn")]
    return not_rewindable(SessionFolder(folder), names, names[:-1])


def test_a_value_that_cannot_be_pickled_is_told_but_a_commands_handle_is_only_marked(agent, model):
    code = "job = sh('true', background=True); job.wait(); rows, state = (n for n in [1]), [job, 'results']"
    [told] = warnings(agent, model, code)
    assert "lose: rows (a generator); state (a process)." in told
    assert agent.variables().count("[not saved: a process]") == 2


def test_a_value_past_the_limit_is_told_once_and_saved_when_it_shrinks_in_place(start, model):
    agent = start(save_limit_mib=2)
    [told] = warnings(agent, model, f"big = [bytes([n]) * {MIB} for n in range(3)]", "len(big)")
    assert "big (past the limit of 2 MiB" in told and model.requests[-1].text.count(told) == 1
    assert "big: list of 3  [not saved: past the limit" in agent.variables()
    assert results(play(agent, model, "del big[1:]", CRASH, "revive()"))[-1] == "revived: big"


def test_a_value_that_was_slow_to_fail_is_saved_once_another_makes_room(start, model):
    agent = start(save_limit_mib=2)
    all_are_slow = "import _lazarus.variables.write as write; write._SLOW = -1"
    assert warnings(agent, model, all_are_slow, f"one, two = [b'a' * {MIB}], [b'b' * {MIB}]")
    assert results(play(agent, model, "del one", CRASH, "revive()"))[-1] == "revived: write, two"


def test_a_large_value_counts_and_is_written_once_whatever_holds_it_and_however_often_it_is_saved(
    start, model
):
    agent = start(save_limit_mib=2)
    assert not warnings(
        agent, model, f"import os; a = b = bytearray(os.urandom({MIB})); c, d = [a], {{1: a}}"
    )
    first = parts(agent)
    play(agent, model, "x = len(a)")
    assert parts(agent) == first and [size for size, _ in first.values()] == [MIB]
    assert results(play(agent, model, CRASH, "revive(); a is b is c[0] is d[1]"))[1].endswith("\nTrue")


def test_older_snapshots_lose_their_large_values_at_twice_the_limit_which_the_plan_says(start, model):
    agent = start(save_limit_mib=2)
    for number in range(5):
        play(agent, model, f"big, n = bytes([{number}]) * {MIB * 3 // 2}, {number}")
        assert sum(size for size, _ in parts(agent).values()) <= 4 * MIB
    assert agent.undo(agent.plan_undo()) == []
    plan = agent.plan_undo()
    assert "big (dropped to save disk)" in plan.remark
    agent.undo(plan)
    assert results(play(agent, model, "big[0], n")) == ["(3, 2)"]


def test_a_loss_is_not_told_again_after_an_undo_that_leaves_a_value_which_can_be_saved(start, model):
    agent = start(save_limit_mib=2)
    assert warnings(agent, model, f"rows = bytearray({3 * MIB})")
    play(agent, model, "rows = rows[:9]")
    plan = agent.plan_undo()
    assert "rows (past the limit" in plan.remark
    agent.undo(plan)
    assert not warnings(agent, model)


@pytest.mark.slow
def test_only_a_values_own_pickling_can_count_as_hanging(agent, model):
    impatient = """
import time, _lazarus.variables.save as save, _lazarus.variables.pickling as pickling
save._PATIENCE, save._peak_memory = 1, int
class Hangs:
    def __reduce__(self): time.sleep(100)
def slow_listing(self):
    time.sleep(1.2 * any(item[1] is many for item in self.memo.copy().values()))
    return {}
hangs, many, pickling.Pickler.objects = Hangs(), [1], slow_listing
"""
    [told] = warnings(agent, model, impatient)
    assert "hangs (hung while being saved)" in told and "many" not in told


def test_values_that_wait_for_revive_outlast_newer_snapshots(agent, model):
    play(agent, model, "old = [1]", CRASH)
    play(agent, model, "import _lazarus.variables.storage as s; s.KEPT_SNAPSHOTS = 1")
    for number in range(3):
        play(agent, model, f"x = {number}")
    assert results(play(agent, model, "revive('old'); old")) == ["revived: old\n[1]"]


@pytest.mark.parametrize("value", ["'x' * 100_000", "bytearray(100_000)"])
def test_a_failed_save_is_told_once_and_what_is_older_is_named_stale(agent, model, value):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))"
    [told] = warnings(agent, model, "x = 1", full, f"x = {value}", "y = len(x)")
    assert "could not be saved (File too large)" in told and model.requests[-1].text.count(told) == 1
    assert "y: 100000  [not saved: File too large]" in agent.variables()
    crashed, revived = results(play(agent, model, CRASH, "revive()"))
    assert "may be stale: x, resource (a later save failed: File too large)" in crashed
    assert "may be stale: x, resource (a later save failed" in revived


def test_a_fork_that_crashes_at_once_is_told_as_a_failed_save(agent, model):
    as_on_a_mac = "import os; os.register_at_fork(after_in_child=lambda: os.kill(os.getpid(), 9))"
    [told] = warnings(agent, model, as_on_a_mac, "x = bytearray(100_000)")
    assert "could not be saved (the saving process crashed)" in told


def test_a_failed_save_on_a_full_disk_takes_nothing_from_the_last_good_snapshot(agent, model):
    full = f"{NEARLY_FULL}\nimport resource; resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))"
    assert warnings(agent, model, "big = b'a' * 500_000", f"{full}; x = 'x' * 100_000")
    assert results(play(agent, model, CRASH, "revive(); len(big)"))[1].endswith("\n500000")


def test_a_large_value_leaves_room_on_the_disk_and_the_others_are_still_saved(agent, model):
    cells = "big, n = b'a' * 500_000, 1", NEARLY_FULL, "big, n = b'b' * 500_000, 2"
    [told] = warnings(agent, model, *cells)
    assert "big (the disk has too little room)" in told
    revived = results(play(agent, model, CRASH, "revive(); big[:1], n"))[1]
    assert revived.endswith("may be stale: big (the disk has too little room)\n(b'a', 2)")


def test_variables_are_saved_again_after_a_cell_deletes_their_snapshot(agent, model):
    play(agent, model, "big = b'a' * 500_000")
    assert parts(agent)
    wipe = f"!rm -r {agent.status.directory}/snapshots"
    assert results(play(agent, model, wipe, CRASH, "revive(); len(big)"))[2].endswith("\n500000")


def test_a_damaged_part_is_never_loaded(agent, model):
    play(agent, model, "big, small = b'a' * 500_000, 1", CRASH)
    [name] = parts(agent)
    (agent.status.directory / "snapshots/parts" / name).write_bytes(b"b" * 500_000)
    assert results(play(agent, model, "revive()")) == [
        "revived: small\nnot revived: big (ValueError: its file is damaged)"
    ]


def test_a_save_that_has_begun_outlives_a_killed_host(start, model, tmp_path, home):
    slow = f"""
import os, time
class Slow:
    def __reduce__(self):
        open({str(home / "begun")!r}, 'w').close()
        while not os.path.exists({str(home / "go")!r}): time.sleep(0.01)
        return int, ('7',)
slow = Slow()
"""
    model.script(cell(slow, yield_after=60), cell("time.sleep(100)", yield_after=60))
    command = [*LAZARUS, "--prompt", "Go.", "--session-dir", tmp_path / "session"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as host:
        eventually((home / "begun").exists)
        model.wait_for(2)
        os.kill(host.pid, signal.SIGKILL)
    agent = start(tmp_path / "session")
    (home / "go").touch()
    assert results(play(agent, model, "revive('slow'); slow"))[0].endswith("\n7")


@pytest.mark.parametrize(
    ("before", "later"),
    [
        (
            "import asyncio\nasync def fill():\n    await gate.wait(); items.append(1)\n"
            "gate = asyncio.gate = asyncio.Event(); asyncio.create_task(fill()); await asyncio.sleep(0)",
            "await (lambda a: a.gate.set() or a.sleep(0.01))(__import__('async' 'io'))",
        ),
        (
            "import os, threading\nos.mkfifo('in'); os.mkfifo('out')\n"
            "def fill(): open('in').read(); items.append(1); open('out', 'w').close()\n"
            "threading.Thread(target=fill).start()",
            "!echo > in; cat out",
        ),
        ("import json; json.held = items", "json.held.append(1)"),
    ],
    ids=["task", "thread", "module"],
)
def test_a_change_by_a_cell_that_does_not_name_the_variable_is_saved(run, before, later):
    assert run("items = []", before, later, CRASH, "revive('items'); items")[-1].endswith("\n[1]")


def test_any_names_revive_alone_and_still_share_objects_and_closures(run):
    before = """
import os
def make():
    count = 0
    def add():
        nonlocal count
        count += 1
    def get(n=0): return get(n - 1) if n else count
    return add, get
add, get = make(); add()
class Node:
    def __init__(self): super().__init__()
class Bomb:
    def __reduce__(self): return os._exit, (9,)
node = Node(); node.self, node.tags, node.items = node, {1, 2}, [1, 2]
bomb, a, b = [node, Bomb()], [node, {'k': 1}], {'node': node, 'tags': node.tags}
b['first'] = a[1]
"""
    check = """
revive('a', 'b', 'add', 'get'); add()
assert a[0] is b['node'] is a[0].self and a[0].tags is b['tags'] and a[1] is b['first']
revive('Node')
get(2), a[0].items, b['tags'], isinstance(a[0], Node) and isinstance(Node(), type(a[0]))
"""
    assert run(before, CRASH, check)[-1].endswith("(2, [1, 2], {1, 2}, True)")


def test_undo_replaces_only_what_the_turn_changed(agent, model):
    before = """
import os, tempfile, typing
class Point(typing.Generic[typing.TypeVar('T')]):
    def norm(self): return 0
def double(n): return 2 * n
tmp, renamed, work = (tempfile.TemporaryDirectory(dir='.') for _ in range(3))
work, point, todo = {'dir': work, 'n': 1}, Point(), [1]
plan, copied = {'todo': todo, 'point': point}, [todo]
other = Point(); other.x = 1
ids = [*map(id, (tmp, renamed, Point, double, point, todo))]
"""
    play(agent, model, before)
    turn = "import xml.dom; x = [tmp]; work['n'] = plan['n'] = other.x = 2; new = renamed; del renamed"
    play(agent, model, turn, "copied[0] = list(todo)")
    assert staying(agent) == {} and agent.undo(agent.plan_undo()) == []
    check = """
import gc; gc.collect()
assert all(os.path.isdir(each.name) for each in (tmp, renamed, work['dir']))
assert plan['todo'] is todo is copied[0] and plan['point'] is point and type(other) is Point
ids == [*map(id, (tmp, renamed, Point, double, point, todo))], work['n'], list(plan), other.x, 'x' in dir()
"""
    assert results(play(agent, model, check)) == ["(True, 1, ['todo', 'point'], 1, False)"]


def test_the_inventory_puts_functions_and_large_values_first_and_marks_cuts(agent, model):
    loop = "globals().update({f'n{i}': i for i in range(90)})\nsmall, rows = [1], [0] * 99\n"
    loop += "from os.path import join; import functools\n"
    play(
        agent,
        model,
        loop + f"@functools.cache\ndef f(expr='markdown_to_html($_)', long='x' * 99):\n    '{'y' * 300}'",
    )
    play(agent, model, say("", call("start_new_loop", code="pass")))
    lines = model.requests[-1].text.partition("modules: functools\n")[2].splitlines()
    assert lines[0].startswith("f: function(expr='markdown_to_html($_)', long=...)  # yy")
    assert lines[0].endswith("y…") and lines[1:3] == ["rows: list of 99", "small: list of 1"]
    assert lines[-1] == "(14 more names: see dir())"


def test_the_frozen_sample_of_format_2_revives(start, model, project, tmp_path):
    with tarfile.open(SAMPLE) as archive:
        archive.extractall(tmp_path / "sample", filter="tar")
    folder = tmp_path / "sample/session"
    text = (folder / "journal.jsonl").read_text()
    (folder / "journal.jsonl").write_text(text.replace("/home/user/project", str(project)))
    cells = [
        "revive()",
        "table['rows'] is rows is alias, rows, large == b'ab' * 200_000, json.__name__",
        "result.status, result.text, type(result) is type(sh('true')), [hit.kind for hit in hits]",
        "helpers == [sh, edit, show_image, recall], type(error).__name__, type(servers) is type(mcp)",
        "add(), get(), cached(2), isinstance(point, Point)",
    ]
    revived, *values, code = results(play(start(folder), model, *cells))
    assert "not revived: lock (cannot pickle" in revived and "stale" not in revived
    assert values == [
        "(True, [{'n': 0}], True, 'json')",
        "(3, 'marker\\n', True, ['output'])",
        "(True, 'EditError', True)",
    ]
    if sys.version_info[:2] == (3, 11):
        assert code == "(None, 2, 4, True)"
    else:
        assert "not revived: add (ValueError: it holds bytecode of Python 3.11)" in revived
