"""Runs on one machine take turns to measure."""

import os
import subprocess
import sys

from lazarus.machine.checks.measuring_turn import MeasuringTurn


def test_turns_go_in_the_order_of_asking():
    first, second, third = MeasuringTurn(), MeasuringTurn(), MeasuringTurn()
    assert [turn.take(0) for turn in (first, second, third)] == [True, False, False]
    first.release()
    assert [turn.take(0) for turn in (first, third, second)] == [False, False, True]
    second.release()
    assert [turn.take(0) for turn in (first, third)] == [False, True]
    third.release()


def test_a_waiter_that_has_gone_silent_loses_its_place(home):
    holder, silent = MeasuringTurn(), MeasuringTurn()
    holder.take(0)
    silent.take(0)
    holder.release()
    (ticket,) = home.rglob("*.ticket")
    os.utime(ticket, (0, 0))
    assert holder.take(0)
    holder.release()


def test_the_turn_dies_with_its_holder():
    code = f"import {MeasuringTurn.__module__} as m; t = m.MeasuringTurn(); print(t.take(0)); input()"
    turn = MeasuringTurn()
    with subprocess.Popen([sys.executable, "-uc", code], stdin=-1, stdout=-1) as holder:
        assert holder.stdout.readline() == b"True\n"
        assert not turn.take(0)
        holder.kill()
    assert turn.take(10)
    turn.release()


def test_a_cache_that_cannot_be_written_does_not_stop_a_measurement(home):
    (home / ".cache").write_text("")
    assert MeasuringTurn().take(0)
