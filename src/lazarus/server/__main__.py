"""The supervisor's entry point. It imports from where its host did, whatever `PYTHONPATH` puts first."""

import os
import sys

sys.path[:] = os.environ.pop("_LAZARUS_PATH").split(os.pathsep)

from lazarus.server.supervisor import main  # noqa: E402

main()
