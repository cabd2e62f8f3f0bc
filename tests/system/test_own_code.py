import fcntl
import os

from lazarus.system import own_code


def test_a_new_copy_replaces_only_the_copies_that_no_run_holds(tmp_path):
    copies, installed = tmp_path / "code", tmp_path / "installed"
    for folder in (copies / "held", copies / "free", copies / "unfinished/lazarus", installed):
        folder.mkdir(parents=True)
    fcntl.flock(held := os.open(copies / "held", os.O_RDONLY), fcntl.LOCK_SH)
    own_code._make(str(installed), copies / "new")
    os.close(held)
    assert sorted(os.listdir(copies)) == ["held", "new"]
