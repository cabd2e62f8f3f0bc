"""The first program on the far side. It is sent as text, so it can use only the standard library.

It installs what the cache lacks, finds the session's daemon or starts one, and then copies bytes between its
own stdin and stdout and the daemon's socket. A relay ends with its link. The daemon does not.

Until the copying starts, it talks to `transport.py` in lines of JSON that begin with a marker, because a
login script may print anything.
"""

import contextlib
import io
import json
import os
import platform
import select
import shutil
import socket
import subprocess  # noqa: TID251
import sys
import sysconfig
import tempfile
import threading
import zlib
from collections.abc import Callable
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

_CHUNK = 1 << 16
_WARM_UP = "import lazarus.machine.remote.daemon, lazarus.machine.checkpoints, lazarus.worker.main_loop"
"""This shows that the packages work here, and leaves their bytecode for a sandbox that cannot write it."""


def describe_python() -> dict[str, str]:
    """What decides which compiled packages work with this Python."""
    return {
        "version": "{}.{}".format(*sys.version_info),
        "build": EXTENSION_SUFFIXES[0].split(".")[1],
        "processor": os.uname().machine,
        "glibc": platform.libc_ver()[1] if "-gnu" in EXTENSION_SUFFIXES[0] else "",
        "macos": platform.mac_ver()[0],
    }


def packages_folder(cache: Path, version: str) -> Path:
    return cache / "-".join(["packages", *filter(None, describe_python().values()), version])


class Relay:
    def __init__(self, order: dict[str, str]) -> None:
        self._order = order
        self._cache = Path(os.environ.pop("lazarus_cache"))
        self._daemon: subprocess.Popen[bytes] | None = None

    def run(self) -> None:
        try:
            if os.isatty(0):
                raise OSError("the command made a terminal, which garbles data. Leave out its -t or --pty")
            address = self._order["address"]
            if (connection := self._connect(address)) is None:
                address, connection = self._start_daemon(self._install())
        except OSError as error:
            self._say("failed", reason=str(error))
            return
        self._say("ready", address=address)
        _copy_both_ways(connection)
        with contextlib.suppress(subprocess.TimeoutExpired):  # In a container, nobody else may reap it.
            if self._daemon:
                self._daemon.wait(1)

    def _say(self, state: str, **details: object) -> None:
        print(f"\n{self._order['marker']} {json.dumps({'state': state, **details})}", flush=True)

    def _connect(self, address: str) -> socket.socket | None:
        """None if no daemon of ours listens there."""
        connection = socket.socket(socket.AF_UNIX)
        with contextlib.suppress(FileNotFoundError, ConnectionError):
            if address:
                connection.connect(address)
                connection.sendall(self._order["token"].encode())
                if connection.recv(1):
                    return connection
        connection.close()
        return None

    def _install(self) -> Path:
        """Returns the Python of a virtual environment that has Lazarus and its packages."""
        if not shutil.which("bash"):
            raise OSError("it has no bash, which runs the agent's commands. Install bash there")
        self._cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        bundles = {
            "code": self._cache / f"code-{self._order['code']}",
            "packages": packages_folder(self._cache, self._order["packages"]),
        }
        for name, folder in bundles.items():
            if not folder.exists():
                self._say("needs", bundle=name, python=describe_python())
                _make_whole(folder, _receive_bundle)
        paths = "".join(f"{folder}/site-packages\n" for folder in bundles.values())
        environment = self._cache / f"venv-{zlib.crc32(os.fsencode(sys.executable + paths)):08x}"
        if not environment.exists():
            _make_whole(environment, lambda folder: _make_environment(folder, paths))
        return environment / "bin/python"

    def _start_daemon(self, python: Path) -> tuple[str, socket.socket]:
        # The socket must have a short path, and must not be on a home folder that other computers share.
        folder = tempfile.mkdtemp(prefix="lazarus-", dir="/tmp" if os.access("/tmp", os.W_OK) else None)
        address, log = f"{folder}/socket", Path(folder, "log")
        with socket.socket(socket.AF_UNIX) as listener, log.open("wb") as output:
            listener.bind(address)
            listener.listen()
            command = [python, "-I", "-X", "utf8", "-m", "lazarus.machine.remote.daemon"]
            self._daemon = subprocess.Popen(
                [*command, self._order["token"], self._order["lease"]],
                stdin=listener.fileno(),
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        if connection := self._connect(address):
            return address, connection
        said = log.read_text(errors="replace")
        shutil.rmtree(folder)
        raise OSError(f"Lazarus does not start there: {said[-500:]}")


def _make_whole(folder: Path, fill: Callable[[Path], None]) -> None:
    """Fill a scratch folder and rename it, so that no other session sees half an installation."""
    with tempfile.TemporaryDirectory(".tmp", dir=folder.parent) as scratch:
        fill(staged := Path(scratch, "new"))
        try:
            staged.rename(folder)
        except OSError:
            if not folder.exists():  # Otherwise another session was quicker.
                raise


def _receive_bundle(folder: Path) -> None:
    import zipfile

    size = int(sys.stdin.buffer.readline() or 0)
    if not size or len(data := sys.stdin.buffer.read(size)) < size:
        raise OSError("the link ended")
    zipfile.ZipFile(io.BytesIO(data)).extractall(folder / "site-packages")


def _make_environment(folder: Path, paths: str) -> None:
    import venv

    venv.create(folder, symlinks=True)
    packages = sysconfig.get_path("purelib", "venv", {"base": str(folder)})
    Path(packages, "lazarus.pth").write_bytes(os.fsencode(paths))
    trial = subprocess.run([folder / "bin/python", "-I", "-c", _WARM_UP], input=b"", capture_output=True)
    if trial.returncode:
        error = trial.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise OSError(f"Lazarus does not run under its {sys.executable}: {error}")


def _copy_both_ways(connection: socket.socket) -> None:
    """Return when either side has hung up, even if the other is stalled."""

    def inward() -> None:
        with contextlib.suppress(OSError):
            while data := os.read(0, _CHUNK):
                connection.sendall(data)
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)

    def outward() -> None:
        with contextlib.suppress(OSError):
            while data := connection.recv(_CHUNK):
                while data:
                    data = data[os.write(1, data) :]
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)

    threading.Thread(target=inward, daemon=True).start()
    (last_words := threading.Thread(target=outward, daemon=True)).start()
    hang_up = select.poll()
    hang_up.register(connection, select.POLLHUP)
    hang_up.poll()
    last_words.join(1)


if __name__ == "__main__":
    Relay(json.loads(sys.argv[1])).run()
