import fcntl

import pytest

from lazarus.system.locks import wait_for_lock


def test_a_wait_ends_with_the_timeout_a_cancellation_or_the_lock(tmp_path):
    def cancel():
        raise InterruptedError

    with open(tmp_path / "lock", "w") as holder, open(tmp_path / "lock") as waiter:
        fcntl.flock(holder, fcntl.LOCK_EX)
        assert not wait_for_lock(waiter.fileno(), 0, lambda: None)
        with pytest.raises(InterruptedError):
            wait_for_lock(waiter.fileno(), 600, cancel)
        assert wait_for_lock(waiter.fileno(), 600, holder.close)
