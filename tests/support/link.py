"""A link to a far side that a test can delay, stall and cut: `link.py FOLDER DELAY COMMAND...`.

It adds DELAY seconds to each round trip. FOLDER gets its process id, and a copy of all that home has sent.
"""

import contextlib
import os
import queue
import subprocess
import sys
import threading
import time
from pathlib import Path


def carry(source, sink, delay, copy=None):
    chunks = queue.SimpleQueue()

    def read():
        with contextlib.suppress(OSError):
            while chunk := os.read(source, 1 << 20):
                chunks.put((time.monotonic() + delay, chunk))
        chunks.put((0, b""))

    threading.Thread(target=read, daemon=True).start()
    with contextlib.suppress(OSError), sink:
        while (item := chunks.get())[1]:
            time.sleep(max(0, item[0] - time.monotonic()))
            if copy:
                copy.write(item[1])
            sink.write(item[1])
            sink.flush()


def main(folder, delay, *command):
    far = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    Path(folder, "pid.new").write_text(str(os.getpid()))
    Path(folder, "pid.new").replace(Path(folder, "pid"))
    with Path(folder, "sent").open("ab", 0) as sent:
        threading.Thread(target=carry, args=(0, far.stdin, float(delay) / 2, sent), daemon=True).start()
        carry(far.stdout.fileno(), sys.stdout.buffer, float(delay) / 2)
        os._exit(far.wait())


if __name__ == "__main__":
    main(*sys.argv[1:])
