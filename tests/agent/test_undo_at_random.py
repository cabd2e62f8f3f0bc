"""Undo and goals against a simple model of the tree, under a seeded mix of all that can happen to a project.

LAZARUS_TEST_UNDO_OPERATIONS sets how many operations run, and LAZARUS_TEST_UNDO_SEED the first seed. Each
cell and each edit or pull of the user's within a goal counts as one.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from lazarus import commands
from lazarus.machine.checkpoints import store
from tests.support.driving import lazarus
from tests.support.killing import lazarus_killed_at
from tests.support.model_server import cell, say
from tests.support.random_project import World, git_state, put, tree

OPERATIONS = int(os.environ.get("LAZARUS_TEST_UNDO_OPERATIONS", "30"))
FIRST_SEED = int(os.environ.get("LAZARUS_TEST_UNDO_SEED", "0"))
PER_PROJECT = min(OPERATIONS, 100)
SHARED = ("g1", "g2", "g3")
CHECK = "! cat g1 g2 g3 2>/dev/null | grep -q BAD"
# It first does what the user does during this run, if anything.
SCORE = """\
echo >> {home}/runs; run=$(wc -l < {home}/runs)
if [ -e {home}/during-$run ]; then sh {home}/during-$run; mv {home}/during-$run {home}/happened-$run; fi
date +%N > timing; echo $(( $(cut -d' ' -f3 value) + {noise} * (run * 7 % 5 - 2) ))
"""
PAUSE = 0.03
"""A file's time lags the clock a little, so an edit at the very edge of a cell could be the cell's."""


class GoalTurn:
    """A scripted model works on a score, while the user edits the same files and pulls."""

    def __init__(self, world):
        self.world, self.random, home = world, world.random, world.home
        self.allowed = {}
        """For each path that the user wrote, that content and what the model has written there since."""
        self.during = {}
        put({"value": self.content(100), **dict.fromkeys(SHARED[:2], self.content("fine")), "g3": None})
        (home / "runs").write_text("")
        for old in (*home.glob("during-*"), *home.glob("happened-*")):
            old.unlink()
        (home / "score").write_text(SCORE.format(home=home, noise=int(self.random.random() < 0.15)))
        self.goal = {"score": f"sh {home}/score", "check": CHECK, "patience": 1}
        self.goal |= {"target": 150} if self.random.random() < 0.3 else {}
        if self.random.random() < 0.4:
            run, path = self.random.randint(1, 8), self.random.choice([*SHARED, "mine"])
            self.during[run] = (path, content := self.content("mine"))
            (home / f"during-{run}").write_text(f"printf '{content}' > {path}")
        world.model.script(*[self.step] * self.random.randint(2, 6))
        world.model.default = say("Done.")

    def content(self, word):
        return f"content {next(self.world.serial)} {word}\n"

    def note_what_happened_in_runs(self):
        for run in [run for run in self.during if (self.world.home / f"happened-{run}").exists()]:
            path, content = self.during.pop(run)
            self.allowed[path] = {content}
            self.world.operations += 1

    def step(self, _):
        self.note_what_happened_in_runs()
        time.sleep(PAUSE)
        for action in self.random.sample([self.edit, self.edit, self.pull, None, None], 2):
            if action:
                action()
                self.world.operations += 1
        time.sleep(PAUSE)
        word = self.random.choice(["idea"] * 5 + ["BAD"])
        changes = {self.random.choice(SHARED): self.random.choice([None, *[self.content(word)] * 4])}
        changes["value"] = self.content(self.random.choice([40, 70, 100, 130, 160]))
        for path in changes.keys() & self.allowed.keys():
            self.allowed[path].add(changes[path])
        self.world.operations += 1
        after = self.random.choice(
            ["", "score('an idea')", "score('an idea')", "score('back'); restore_best()"]
        )
        return cell(f"{self.world.code(changes)}\n{after}", yield_after=60)

    def edit(self):
        path = self.random.choice([*SHARED, "mine"])
        content = self.random.choice([None, self.content("BAD"), *[self.content("mine")] * 10])
        if content or os.path.exists(path):
            put({path: content})
            self.allowed[path] = {content}

    def pull(self):
        upstream, content = self.world.home / f"upstream{next(self.world.serial)}", self.content("pulled")
        commit = (
            f"printf '{content}' > pulled; git add pulled; git -c user.name=U -c user.email=u@x commit -qm up"
        )
        script = (
            f"git clone -q . {upstream} && (cd {upstream}; {commit}) && git pull -q --ff-only {upstream} HEAD"
        )
        if os.path.isdir(".git") and subprocess.run(script, shell=True, capture_output=True).returncode == 0:
            self.allowed["pulled"] = {content}

    def check(self, is_success):
        self.note_what_happened_in_runs()
        self.world.model.default = None
        self.world.model.forget_script()
        now = tree()
        for path, contents in self.allowed.items():
            assert now.get(path) in contents, f"someone else's work in {path} was changed"
        if is_success:
            assert subprocess.run(["bash", "-c", CHECK]).returncode == 0
            assert int(now["value"].split()[2]) >= self.goal.get("target", 0)
        self.world.seen["goals that succeeded" if is_success else "goals that did not"] += 1


class WorldWithGoals(World):
    operations = 0

    def goal(self, person):
        turn = GoalTurn(self)
        task, before, git = f"Task {next(self.serial)}.", tree(), git_state()
        person.agent.close()
        person.agent = self.start(person.agent.status.directory, **turn.goal)
        result = list(person.agent.run(task))[-1]
        person.agent.send(commands.SetGoal())
        person.agent.close()
        self.reopen(person)
        assert result.outcome in ("done", "check_failed"), result.error
        turn.check(result.outcome == "done")
        value = int(Path("value").read_text().split()[2])
        if result.gain:
            assert abs(result.gain.start + result.gain.value - value) <= 4
        self.seen["goals that took work back"] += bool(result.goal and result.goal.taken_back)
        os.remove("timing")
        self.add_turn(person, task, before, git, others=turn.allowed, is_clean=False)

    def killed_goal(self, person):
        """The host dies at one of its changes to the files, which is in the middle of a swap or a return."""
        person.agent.close()
        turn, folder = GoalTurn(self), self.home / f"session{next(self.serial)}"
        flags = [word for name, value in turn.goal.items() for word in (f"--{name}", value)]
        done = lazarus_killed_at(
            self.random.randint(1, 8), "-p", "Raise it.", "--session-dir", folder, *flags
        )
        if done.returncode == -9:
            self.seen["goals that were killed"] += 1
            turn.note_what_happened_in_runs()
            turn.edit()
            done = lazarus("--resume", folder)
        assert done.returncode in (0, 4), done.stderr
        turn.check(done.returncode == 0)
        os.remove("timing")
        self.reopen(person)


WEIGHTS = {
    WorldWithGoals.goal: 14,
    WorldWithGoals.killed_goal: 4,
    WorldWithGoals.turn: 18,
    WorldWithGoals.turn_with_git: 6,
    WorldWithGoals.turn_beside_another: 4,
    WorldWithGoals.killed_turn: 2,
    WorldWithGoals.edit: 17,
    WorldWithGoals.move: 9,
    WorldWithGoals.git: 9,
    WorldWithGoals.undo: 26,
    WorldWithGoals.undo_on_a_full_disk: 6,
    WorldWithGoals.killed_undo: 2,
    WorldWithGoals.restore_and_take_it_back: 1,
}


@pytest.mark.timeout(900)
@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + OPERATIONS // PER_PROJECT))
def test_nothing_is_lost_and_every_success_is_true(start, model, home, monkeypatch, seed):
    monkeypatch.setattr(store, "_MAX_PACKS", 20)
    world = WorldWithGoals(seed, start, model, home)
    waiting = world.random.sample([*WEIGHTS], len(WEIGHTS))
    while waiting or world.operations < PER_PROJECT:
        operation = waiting.pop() if waiting else world.random.choices([*WEIGHTS], [*WEIGHTS.values()])[0]
        print(operation.__name__, file=sys.stderr)
        operation(world, world.random.choices(world.people, (4, 1))[0])
        world.operations += 1
    world.check_nothing_is_lost()
    print(f"seed {seed}: {dict(world.seen)}")
