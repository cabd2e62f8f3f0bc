"""Finding llama.cpp's server and its downloaded models, and running it as a child process."""

import contextlib
import os
import re
import shutil
import socket
import tempfile
from collections.abc import Collection
from pathlib import Path

from lazarus.data.errors import UsageError
from lazarus.data.text import clip, plain
from lazarus.system.watchdog import Watchdog
from lazarus.worker import programs

# A model's full window, or the server's 8 GiB of saved prompts, can take more memory than the weights.
# The user's own values win.
_DEFAULTS = {"LLAMA_ARG_CTX_SIZE": "32768", "LLAMA_ARG_N_PARALLEL": "1", "LLAMA_ARG_CACHE_RAM": "1024"}


def find_program() -> str:
    program = shutil.which("llama-server")
    if program is None:
        raise UsageError(
            "The provider local needs llama.cpp's llama-server on PATH. "
            "Install it with `brew install llama.cpp` or `conda install -c conda-forge llama.cpp`, "
            "or from https://github.com/ggml-org/llama.cpp/releases."
        )
    return os.path.abspath(program)


def downloaded(program: str, environment: dict[str, str]) -> list[str]:
    """The models in the server's cache, each as OWNER/REPO:QUANT."""
    try:
        listing = programs.run([program, "--cache-list"], env=environment, timeout=30).stdout
    except (OSError, programs.TimeoutExpired):
        return []
    return re.findall(r"\s(\S+/\S+)$", listing.decode(errors="replace"), re.MULTILINE)


def bytes_downloaded(model: str) -> int:
    """The server shows its progress only to a terminal, so this looks where it keeps its downloads."""
    variable = os.environ.get
    home = Path(
        variable("HF_HOME") or Path(variable("XDG_CACHE_HOME") or Path.home() / ".cache", "huggingface")
    )
    cache = variable("LLAMA_CACHE") or variable("HF_HUB_CACHE") or variable("HUGGINGFACE_HUB_CACHE")
    folder = Path(cache or home / "hub", "models--" + model.partition(":")[0].replace("/", "--"), "blobs")
    try:
        return sum(blob.stat().st_size for blob in folder.iterdir())
    except OSError:
        return 0


class LlamaServer:
    """Listens on a free loopback port, and answers only to `key`: any web page can reach loopback."""

    def __init__(self, program: str, arguments: list[str], environment: dict[str, str]) -> None:
        self.key = os.urandom(16).hex()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port: int = probe.getsockname()[1]
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the process
        address = ["--host", "127.0.0.1", "--port", str(self.port)]
        try:
            self._process = programs.start(
                [program, *arguments, *address, "--jinja"],
                stdout=self._log,
                stderr=programs.STDOUT,
                env=environment | {"LLAMA_API_KEY": self.key},
                start_new_session=True,  # The terminal's Ctrl-C must not reach it.
            )
        except OSError as error:
            self._log.close()
            raise UsageError(f"Cannot run {program}: {error.strerror}. Install llama.cpp again.") from None
        self._watchdog = Watchdog(self._process.pid)

    @property
    def status(self) -> int | None:
        return self._process.poll()

    def log_excerpt(self) -> str:
        """The first errors near the end of the server's log, or the last lines if there are none."""
        log = self._log.fileno()
        end = os.pread(log, 65536, max(0, os.fstat(log).st_size - 65536))
        lines = plain(end.decode(errors="replace")).splitlines()
        errors = [line for line in lines if re.search(r" E |error|failed", line)]
        return clip("\n".join(errors[:4] or lines[-4:]), 1000)

    def stop(self) -> None:
        self._watchdog.kill_group()
        with contextlib.suppress(programs.TimeoutExpired):
            self._process.wait(5)
        self._log.close()


def environment_without(withheld: Collection[str]) -> dict[str, str]:
    return _DEFAULTS | {name: value for name, value in os.environ.items() if name not in withheld}
