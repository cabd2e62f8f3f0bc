"""A simple model of a project, with two sessions in it, and all that can happen to it apart from goals."""

import errno
import inspect
import itertools
import os
import random
import shutil
import subprocess
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from lazarus import LazarusError, UsageError
from lazarus.agent import restore
from lazarus.journal.file import Journal
from lazarus.machine.checkpoints import restoring, store
from tests.support.driving import LAZARUS, eventually, lazarus, play
from tests.support.killing import lazarus_killed_at
from tests.support.model_server import cell, say

PATHS = ("a", "b", "c", "d", "d/x", "d/y", "e/x", "e/f/g", "e/f/h")
GIT = (
    "git add -A && git commit -qm work",
    "git checkout -qb branch$RANDOM",
    "git checkout -q main",
    "git stash -q",
)


def put(changes):
    """Write or delete files, clearing away whatever is in the way. Cells run this function too."""
    for name, content in changes.items():
        path = Path(name)
        for place in (*path.parents, path):
            if place.is_file():
                place.unlink()
        shutil.rmtree(path, ignore_errors=True)
        if content:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)


def tree():
    found = {}
    for folder, folders, names in os.walk("."):
        folders[:] = set(folders) - {".git"}
        found |= {str(Path(folder, name)): Path(folder, name).read_text() for name in names}
    return found


def differing(one, other):
    return {path for path in one.keys() | other.keys() if one.get(path) != other.get(path)}


def git_state():
    command = "git symbolic-ref HEAD; git show-ref --heads"
    return subprocess.run(command, shell=True, capture_output=True, text=True).stdout.splitlines()


@dataclass
class Step:
    """A turn or an undo, which took the paths in `own` from `before` to `after`."""

    task: str
    before: dict
    after: dict
    own: set
    git: list
    is_clean: bool = True
    """Whether it ran to its end with no other session at work, so that nothing about it is in doubt."""
    turn: "Step | None" = None


@dataclass
class Person:
    agent: object
    turns: list = field(default_factory=list)
    undos: list = field(default_factory=list)
    was_killed: bool = False
    """Whether its last turn has no end on record, so that the other session must take it to be at work."""


class World:
    def __init__(self, seed, start, model, home):
        self.random, self.start, self.model, self.home = random.Random(seed), start, model, home
        self.serial = itertools.count()
        self.replaced = set()
        """The contents that a turn, an undo, a redo or a restore has taken out of the tree."""
        self.seen = Counter()
        put(self.changes())
        if seed % 4 == 3:
            shutil.rmtree(".git")
        else:
            subprocess.run(GIT[0], shell=True, capture_output=True)
        self.people = [Person(start()), Person(start())]
        for person in self.people:
            self.turn(person)

    def changes(self):
        paths = self.random.sample(PATHS, self.random.randint(1, 4))
        return {path: self.random.random() < 0.8 and f"content {next(self.serial)}\n" for path in paths}

    def code(self, changes=None):
        imports = "import os, shutil, time; from pathlib import Path"
        return f"{imports}\n{inspect.getsource(put)}put({changes or self.changes()})"

    def wait_code(self):
        """A cell that says when it has begun, and runs until it is let go."""
        begun, go = (self.home / f"flag{next(self.serial)}" for _ in range(2))
        return f"open('{begun}', 'w').close()\nwhile not os.path.exists('{go}'): time.sleep(0.005)", begun, go

    def add_turn(self, person, task, before, git, *, others=(), is_clean=True):
        after = tree()
        own = differing(before, after).difference(others)
        person.was_killed = False
        is_clean &= not any(each.was_killed for each in self.people)
        person.turns.append(Step(task, before, after, own, git, is_clean))
        person.undos.clear()
        self.replaced |= set(before.values()) - set(after.values())

    def reopen(self, person):
        person.agent = self.start(person.agent.status.directory)

    # The operations

    def turn(self, person, *more):
        task, before, git = f"Task {next(self.serial)}.", tree(), git_state()
        play(person.agent, self.model, self.code(), *more, task=task)
        self.add_turn(person, task, before, git)

    def turn_with_git(self, person):
        self.turn(person, f"!{self.git_command()}")

    def turn_beside_another(self, person):
        task, before, git = f"Task {next(self.serial)}.", tree(), git_state()
        wait, begun, go = self.wait_code()
        self.model.script(cell(f"{self.code()}\n{wait}", yield_after=60))
        stream = person.agent.run(task)
        next(stream)
        eventually(begun.exists)
        [other] = [each for each in self.people if each is not person]
        self.turn(other)
        other.turns[-1].is_clean = False
        self.model.script(say("Done."))
        go.touch()
        assert list(stream)[-1].outcome == "done"
        self.add_turn(person, task, before, git, others=other.turns[-1].own, is_clean=False)

    def killed_turn(self, person):
        task, before, git = f"Task {next(self.serial)}.", tree(), git_state()
        wait, begun, _ = self.wait_code()
        person.agent.close()
        self.model.script(cell(self.code(), yield_after=60), cell(f"{self.code()}\n{wait}", yield_after=60))
        command = [*LAZARUS, "--resume", person.agent.status.directory, "--prompt", task]
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        with subprocess.Popen(command, **quiet) as host:
            try:
                eventually(begun.exists)
            finally:
                host.kill()
        self.add_turn(person, task, before, git, is_clean=False)
        person.was_killed, killed = True, time.time()
        eventually(lambda: begun.touch() or begun.stat().st_ctime > killed)  # A file's clock lags.
        self.reopen(person)

    def edit(self, _):
        put(self.changes())

    def move(self, _):
        """Move a folder of the project, or bring in one from outside."""
        source, target = self.random.sample(["d", "e", "e/f", "m"], 2)
        if not os.path.isdir(source) or target.startswith(source):
            put({f"{(source := self.home / f'mine{next(self.serial)}')}/x": f"content {next(self.serial)}\n"})
        if not os.path.lexists(target):
            os.renames(source, target)

    def git(self, _):
        subprocess.run(["bash", "-c", self.git_command()], capture_output=True)

    def git_command(self):
        return self.random.choice(GIT).replace("$RANDOM", str(next(self.serial)))

    def undo(self, person, *, redo=None, disaster=None):
        redo = bool(person.undos) and self.random.random() < 0.5 if redo is None else redo
        if not (steps := person.undos if redo else person.turns):
            with pytest.raises(UsageError, match="There is no"):
                person.agent.plan_undo(redo=redo)
            return
        step, before, git = steps[-1], tree(), git_state()
        overwrite = self.random.random() < 0.25
        plan = person.agent.plan_undo(redo=redo)
        self.check_plan(step, plan, before, git)
        said = disaster(person, plan, overwrite) if disaster else None
        if said is None:
            if disaster:
                assert self.finished_or_untouched(step, before, tree())
                self.seen["cut short with files changed"] += before != tree()
                put(mine := {f"note{next(self.serial) % 2}": f"content {next(self.serial)}\n"})
                before |= mine
                plan = person.agent.plan_undo(redo=redo)
                assert plan.task == step.task
            said = "\n".join(person.agent.undo(plan, overwrite=overwrite))
        after = tree()
        self.check_result(step, plan, said, before, after, overwrite=overwrite)
        assert git_state() == git
        self.replaced |= set(before.values()) - set(after.values())
        steps.pop()
        if redo:
            person.turns.append(step.turn)
        else:
            person.undos.append(Step(step.task, before, after, differing(before, after), git, turn=step))
        self.seen.update({"redo" if redo else "undo": 1, "with conflicts": bool(plan.conflicts)})

    def undo_on_a_full_disk(self, person):
        def disaster(person, plan, overwrite):
            room = itertools.count(self.random.randint(0, 5), -1)

            def limited(write):
                def write_if_there_is_room(*arguments, **options):
                    if next(room) > 0:
                        return write(*arguments, **options)
                    raise OSError(errno.ENOSPC, "No space left on device")

                return write_if_there_is_room

            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(restoring, "_create", limited(restoring._create))
                patch.setattr(store.Store, "keep", limited(store.Store.keep))
                patch.setattr(Journal, "_repair_tail", limited(Journal._repair_tail))
                person.agent._context.session._journal._tail_is_whole = False
                try:
                    return "\n".join(person.agent.undo(plan, overwrite=overwrite))
                except LazarusError as error:
                    assert "No space left" in str(error)

        self.undo(person, disaster=disaster)

    def killed_undo(self, person):
        def disaster(person, plan, overwrite):
            person.agent.close()
            flags = [
                "--yes",
                *(["--overwrite"] if overwrite else []),
                *(["--redo"] if plan.action == "redo" else []),
            ]
            done = lazarus_killed_at(self.random.randint(1, 5), "undo", person.agent.status.directory, *flags)
            self.reopen(person)
            assert done.returncode in (0, -9) or "every file is a conflict" in done.stderr, done.stderr
            return done.stdout if done.returncode == 0 else None

        self.undo(person, disaster=disaster)

    def restore_and_take_it_back(self, person):
        folder, before = person.agent.status.directory, tree()
        turn = self.random.choice([each for each in restore.checkpoints(folder) if "start" in each.name])
        person.agent.close()
        done = lazarus("restore", folder, turn.name, "--yes", "--overwrite")
        assert done.returncode == 0, done.stderr
        if "Left " not in done.stdout:
            assert set(tree().values()) == self.contents([turn.files])
        if tree() != before:
            assert lazarus("restore", folder, done.stdout.split()[-1], "--yes", "--overwrite").returncode == 0
        assert tree() == before
        self.reopen(person)

    # The checks

    def check_plan(self, step, plan, now, git):
        assert plan.task == step.task and tree() == now
        assert {path for path in step.own if now.get(path) != step.before.get(path)} <= {
            change.path for change in plan.files
        }
        assert ("HEAD moved" in plan.remark) == (git[:1] != step.git[:1])
        assert ("Git's own state" in plan.remark) == (git != step.git)
        if step.is_clean and "two branches" not in plan.remark:
            assert set(plan.conflicts) <= differing(now, step.after), plan.remark

    def finished_or_untouched(self, step, before, now):
        changed = {path for path in differing(before, now) if not path.endswith(".tmp")}
        return all(now.get(path) == step.before.get(path) for path in changed)

    def check_result(self, step, plan, said, before, after, *, overwrite):
        changed = differing(before, after)
        assert changed <= {change.path for change in plan.files}
        assert all(after.get(path) == step.before.get(path) for path in changed)
        for path in step.own:
            assert (
                after.get(path) == step.before.get(path)
                or f"{path} was left" in said
                or f"Left {path}:" in said
            )
        if not overwrite:
            assert changed <= step.own and all(before.get(path) == step.after.get(path) for path in changed)

    def contents(self, checkpoints):
        command = ["git", f"--git-dir={store.Store(Path.cwd()).path}", "grep", "-h", "^content", *checkpoints]
        found = subprocess.run([*command, "--", "files"], capture_output=True, text=True)
        assert not found.stderr
        return set(found.stdout.splitlines(keepends=True))

    def check_nothing_is_lost(self):
        folders = [person.agent.status.directory for person in self.people]
        listed = {each.files for folder in folders for each in restore.checkpoints(folder)}
        assert self.replaced <= self.contents(listed)
