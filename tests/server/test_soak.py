"""Detached hosts are killed at seeded moments. LAZARUS_TEST_HOST_KILLS=1000 makes it a long run."""

import contextlib
import itertools
import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from lazarus import UsageError, cli, commands, events, rpc
from lazarus.journal import file, listing, records
from lazarus.server import client, supervisor
from lazarus.server.remote import RemoteSubscription
from tests.server.hosts import assert_nothing_is_left, detach, processes_of, row
from tests.support.driving import alive, eventually, of
from tests.support.model_server import cell, say

KILLS = int(os.environ.get("LAZARUS_TEST_HOST_KILLS", "3"))
SEED = int(os.environ.get("LAZARUS_TEST_SEED", "0"))
KILLS_A_RUN = min(KILLS, 10)


@pytest.mark.timeout(120 + 10 * KILLS)
@pytest.mark.slow
def test_killed_hosts_finish_their_work_repeat_no_effect_and_lose_no_message(model, project, home):
    dice, serials, kills, runs, messages = random.Random(SEED), itertools.count(), 0, 0, 0
    while kills < KILLS:
        finish = threading.Event()
        effect = "import time; print({}, file=open('effects', 'a'), flush=True); time.sleep(0.03)"
        model.requests.clear()
        model.default = lambda _, finish=finish, effect=effect: (
            say("Done.") if finish.is_set() else cell(effect.format(next(serials)))
        )
        folder = listing.find(detach("-p", "Work."))
        with ThreadPoolExecutor() as pool:
            followed = pool.submit(list, RemoteSubscription(folder, 0))
            sent = pool.submit(come_and_go, folder, random.Random(dice.random()), finish)
            try:
                kills += kill_again_and_again(folder, home, dice, finish)
            finally:
                finish.set()
        assert cli.main(["wait", str(folder)]) == 0
        assert_nothing_is_left(home)

        stored = list(file.read(folder))
        heard = Counter(record.message.text for record in of(records.Steer | records.Turn, stored))
        assert all(heard[text] == 1 and text in model.requests[-1].text for text in sent.result())
        assert sum(text.startswith("Message") for text in heard) == len(sent.result())
        assert len(of(events.Replied, followed.result())) == len(of(records.Answer, stored))
        assert of(events.TurnFinished, followed.result())[-1].outcome == "done"
        runs, messages = runs + 1, messages + len(sent.result())
        print(f"{kills} kills, {runs} runs, {messages} messages", flush=True)
    effects = (project / "effects").read_text().split()
    assert len(effects) == len(set(effects)) > 0


def kill_again_and_again(folder, home, dice, finish):
    """The first kill comes as the run begins, some as a host restarts, and the last as the run ends."""
    kills = 0
    for number in range(KILLS_A_RUN):
        if number % 3 == 2:  # Otherwise the supervisor would rightly give up.
            before = supervisor.finished_jobs(folder)
            eventually(lambda before=before: supervisor.finished_jobs(folder) > before, "progress")
        starting = number > 0 and number % 3 != 2 and dice.random() < 0.4
        pid = eventually(lambda starting=starting: restarted_host(home) if starting else row(folder).pid)
        host = psutil.Process(pid)
        if number == KILLS_A_RUN - 1:
            finish.set()
        time.sleep(dice.uniform(0, 0.25))
        with contextlib.suppress(psutil.NoSuchProcess):
            kills += alive(pid)
            host.kill()
        eventually(lambda pid=pid: not alive(pid))
    return kills


def restarted_host(home):
    """One that has its own supervisor already. Before that, a second death ends the run."""
    with contextlib.suppress(psutil.Error):
        ours = {each.pid: each for each in processes_of(home) if each.cmdline()[-1:] == ["lazarus.server"]}
        return next(
            (each.ppid() for each in ours.values() if each.name() == "sh" and each.ppid() in ours), None
        )


def come_and_go(folder, dice, finish):
    """Clients attach, vanish and steer. Returns the messages that were accepted."""
    accepted = []
    while not finish.wait(dice.uniform(0, 0.3)):
        with contextlib.suppress(UsageError, rpc.DisconnectedError):
            with client.connect(folder) as connection:
                connection.control.follow(connection.greeting.position, interactive=True)
            text = f"Message {len(accepted)}."
            client.send(folder, commands.Steer(text))
            accepted.append(text)
    return accepted
