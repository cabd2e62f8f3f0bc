"""Whether the sandbox can be tested here. In CI on Linux it must be."""

import functools
import os
import shutil
import subprocess
import sys

import pytest

_IN_CI = os.environ.get("CI") == "true" and sys.platform == "linux"


@functools.cache
def works():
    trial = ["bwrap", "--unshare-all", "--unshare-user", "--disable-userns", "--ro-bind", "/", "/", "true"]
    return shutil.which("bwrap") and not subprocess.run(trial, capture_output=True).returncode


needs_sandbox = pytest.mark.skipif(not (_IN_CI or works()), reason="bubblewrap does not work here")


def unavailable(reason):
    (pytest.fail if _IN_CI else pytest.skip)(reason)
