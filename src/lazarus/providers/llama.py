"""The `local` provider: a model on this machine, served by a llama-server that Lazarus starts.

The server may need minutes to download and load a model, and may die at any time. It must never outlive us.
"""

import os
import re
import shutil
import socket
import tempfile
import time
from collections.abc import Collection
from contextlib import closing, suppress
from pathlib import Path
from typing import ClassVar, Self

from lazarus.data.errors import DownloadNeededError, ProviderError, UsageError
from lazarus.data.messages import Request, Usage
from lazarus.data.providers import ProviderFacts
from lazarus.data.settings import Settings
from lazarus.data.text import clip, plain
from lazarus.events import Notice, Progress
from lazarus.providers.base import Cancelled, Emit, ModelInfo, pause
from lazarus.providers.failures import AttemptError, ServerError
from lazarus.providers.http import HttpClient
from lazarus.providers.http_provider import HttpProvider
from lazarus.providers.lenient_json import Json
from lazarus.providers.urls import Url
from lazarus.providers.wires.chat import ChatWire
from lazarus.providers.wires.wire import Object
from lazarus.system.watchdog import Watchdog
from lazarus.worker import programs

# A model's full window, or the server's 8 GiB of saved prompts, can take more memory than the weights.
# The user's own values win.
_DEFAULTS = {"LLAMA_ARG_CTX_SIZE": "32768", "LLAMA_ARG_N_PARALLEL": "1", "LLAMA_ARG_CACHE_RAM": "1024"}


def _find_command() -> list[str]:
    """The command that runs the server. llama.cpp's own installer gives only the program `llama`."""
    for name, *arguments in (["llama-server"], ["llama", "serve"]):
        if program := shutil.which(name):
            return [os.path.abspath(program), *arguments]
    raise UsageError(
        "The provider local needs llama.cpp's llama-server, or its program llama, on PATH. "
        "Install it with `brew install llama.cpp` or `conda install -c conda-forge llama.cpp`, "
        "or from https://github.com/ggml-org/llama.cpp/releases."
    )


def _cached_models(command: list[str], environment: dict[str, str]) -> list[str]:
    """The models in the server's cache, each as OWNER/REPO:QUANT."""
    try:
        listing = programs.run([*command, "--cache-list"], env=environment, timeout=30).stdout
    except (OSError, programs.TimeoutExpired):
        return []
    return re.findall(r"\s(\S+/\S+)$", listing.decode(errors="replace"), re.MULTILINE)


def _bytes_downloaded(model: str) -> int:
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

    def __init__(self, command: list[str], arguments: list[str], environment: dict[str, str]) -> None:
        self.key = os.urandom(16).hex()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port: int = probe.getsockname()[1]
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the process
        address = ["--host", "127.0.0.1", "--port", str(self.port)]
        try:
            self._process = programs.start(
                [*command, *arguments, *address, "--jinja"],
                stdout=self._log,
                stderr=programs.STDOUT,
                env=environment | {"LLAMA_API_KEY": self.key},
                start_new_session=True,  # The terminal's Ctrl-C must not reach it.
            )
        except OSError as error:
            self._log.close()
            raise UsageError(f"Cannot run {command[0]}: {error.strerror}. Install llama.cpp again.") from None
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
        with suppress(programs.TimeoutExpired):
            self._process.wait(5)
        self._log.close()


def _environment_without(withheld: Collection[str]) -> dict[str, str]:
    return _DEFAULTS | {name: value for name, value in os.environ.items() if name not in withheld}


_REPOSITORY = re.compile(r"\w[\w.-]*/[\w.-]+(:[\w.-]+)?", re.ASCII)
_DOWNLOAD_OUTAGE = r"(?i)(status|code|http)\D{0,20}(429|50\d)\b|establish connection|timed? ?out"


class LocalProvider(HttpProvider):
    most_retries = 2

    def __init__(self, facts: ProviderFacts, settings: Settings) -> None:
        self._command = _find_command()
        self._environment = _environment_without(settings.key_variables)
        model, self._arguments = self._locate(facts, settings)
        wire = _LlamaWire(model, f"local/{model}", settings.thinking_effort)
        super().__init__(facts.name, wire, Url("http", "127.0.0.1", 0), settings.idle_timeout)
        self._server: LlamaServer | None = None
        self._headers: dict[str, str] = {}
        self._window: int | None = None
        self._owns_server = True

    def prepare(self, emit: Emit, cancelled: Cancelled) -> None:
        if not self._owns_server or (self._server and self._server.status is None):
            return
        if self._server:
            emit(
                Notice(f"llama-server ended with status {self._server.status}. Starting it again.", "warning")
            )
        self.close()
        server = self._server = LlamaServer(self._command, self._arguments, self._environment)
        self._headers = self.wire.headers(server.key)
        self.url = Url("http", "127.0.0.1", server.port, "/v1")
        self.client = HttpClient(self.url, self.idle_timeout)
        try:
            properties = self._wait_for(server, emit, cancelled)
        except BaseException:
            self.close()
            raise
        self._window = properties["default_generation_settings"]["n_ctx"].count or None
        takes_tools = properties["chat_template_caps"]["supports_tools"].value
        if not ("tools" in properties["chat_template"].text if takes_tools is None else takes_tools):
            warning = (
                f"The chat template of {self.model} has no place for tools, so it is unlikely to run code. "
                "Choose another --model, or name a template in LLAMA_ARG_CHAT_TEMPLATE_FILE."
            )
            emit(Notice(warning, "warning"))

    def headers(self, request: Request, emit: Emit, cancelled: Cancelled) -> dict[str, str]:
        self.prepare(emit, cancelled)  # The server may have died during the turn.
        return self._headers

    def sibling(self) -> Self:
        if not self._server:
            raise ProviderError(f"{self.model} is not loaded yet. It is loaded for a task.", "unavailable")
        sibling = super().sibling()
        sibling._server, sibling._owns_server = None, False
        return sibling

    def models(self, emit: Emit, cancelled: Cancelled) -> list[ModelInfo]:
        return [ModelInfo(name, "downloaded") for name in self._downloaded()] or [ModelInfo(self.model)]

    def context_window(self) -> int | None:
        return self._window

    def cost(self, usage: Usage, service_tier: str = "", served_by: str = "") -> float:
        return 0.0

    def close(self) -> None:
        super().close()
        if self._server:
            self._server.stop()
            self._server = None

    def _downloaded(self) -> list[str]:
        return _cached_models(self._command, self._environment)

    def _locate(self, facts: ProviderFacts, settings: Settings) -> tuple[str, list[str]]:
        """The model's name as the session stores it, and the server's arguments that load it."""
        model = settings.model or facts.default_model
        path = os.path.abspath(os.path.expanduser(model))
        if os.path.isfile(path):
            return path, ["--model", path]
        if model.lower().endswith(".gguf") or not _REPOSITORY.fullmatch(model):
            raise UsageError(
                f"{model!r} is neither a file nor a Hugging Face repository. "
                "Give --model the path of a GGUF file, or OWNER/REPO[:QUANT]."
            )
        if any(
            model.lower() in (each.lower(), each.lower().partition(":")[0]) for each in self._downloaded()
        ):
            return model, ["--hf-repo", model, "--offline"]
        if not settings.allow_download:
            size = "about 6 GB" if model == facts.default_model else "usually several GB"
            cause = f"The model {model} must be downloaded from Hugging Face ({size})."
            raise DownloadNeededError(f"{cause} Pass --allow-download to permit that.", cause)
        return model, ["--hf-repo", model]

    def _wait_for(self, server: LlamaServer, emit: Emit, cancelled: Cancelled) -> Json:
        """The server's properties, once it is ready. It begins to listen when any download is over."""
        probe = HttpClient(Url("http", "127.0.0.1", server.port), 5)
        downloading = "--hf-repo" in self._arguments and "--offline" not in self._arguments
        started, shown = time.monotonic(), ""
        while server.status is None:
            try:
                with closing(probe), suppress(AttemptError):
                    return Json.parse(probe.fetch("/props", self._headers, None, cancelled))
            except ServerError as error:
                if error.status != 503:  # It answers 503 while it loads the model.
                    return Json()
                downloading = False
            if downloading:
                progress = f"Downloading {self.model}: {_bytes_downloaded(self.model) / 1e9:.1f} GB so far"
            else:
                progress = f"Loading {os.path.basename(self.model)}: {time.monotonic() - started:.0f} s"
            if progress != shown:
                emit(Progress(progress))
                shown = progress
            pause(0.1, cancelled)
        said = server.log_excerpt()
        raise ProviderError(
            f"llama-server could not load {self.model} (status {server.status}). "
            f"Check the model, free memory, and that llama.cpp is recent. It said:\n{said}",
            "unavailable",
            transient=downloading and bool(re.search(_DOWNLOAD_OUTAGE, said)),
        )


class _LlamaWire(ChatWire):
    nearest_levels: ClassVar = {"xhigh": "high", "max": "high"}

    def options(self, request: Request) -> Object:
        # Reading a long prompt on a CPU can outlast the idle timeout. Reports of progress fill the silence.
        options: Object = {"return_progress": True}
        if self.effort == "off":
            options["chat_template_kwargs"] = {"enable_thinking": False}
        elif self.effort:
            options["chat_template_kwargs"] = {"reasoning_effort": self.effort}
        return options
