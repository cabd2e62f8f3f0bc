"""The `local` provider: a model on this machine, served by a llama-server that we start."""

import os
import re
import time

from lazarus.data.errors import ProviderError, UsageError
from lazarus.data.messages import Request, Usage
from lazarus.data.settings import Settings
from lazarus.events import Notice, Progress
from lazarus.providers import llama
from lazarus.providers.base import Cancelled, DownloadNeededError, Emit, pause
from lazarus.providers.endpoint import Endpoint
from lazarus.providers.faults import Fault
from lazarus.providers.loose import Json
from lazarus.providers.remote import RemoteProvider
from lazarus.providers.transport import Transport
from lazarus.providers.wires.base import Object
from lazarus.providers.wires.chat import ChatWire

DEFAULT_MODEL = "unsloth/Qwen3.5-9B-GGUF:Q4_K_M"
_REPOSITORY = re.compile(r"\w[\w.-]*/[\w.-]+(:[\w.-]+)?", re.ASCII)


class LocalProvider(RemoteProvider):
    retries = 2

    def __init__(self, settings: Settings) -> None:
        self._program = llama.find_program()
        model, self._arguments = self._locate(settings.model or DEFAULT_MODEL, settings.allow_download)
        wire = _LlamaWire(model, f"local/{model}", settings.thinking_effort)
        super().__init__("local", wire, Endpoint(False, "127.0.0.1", 0), settings.idle_timeout)
        self._server: llama.Server | None = None
        self._headers: dict[str, str] = {}
        self._window: int | None = None

    def prepare(self, emit: Emit, cancelled: Cancelled) -> None:
        if self._server and self._server.status is None:
            return
        if self._server:
            emit(
                Notice(f"llama-server ended with status {self._server.status}. Starting it again.", "warning")
            )
        self.close()
        server = self._server = llama.Server(self._program, self._arguments)
        self._headers = self.wire.headers(server.key)
        self.transport = Transport(
            Endpoint(False, "127.0.0.1", server.port, "/v1"), self.transport.idle_timeout
        )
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

    def context_window(self) -> int | None:
        return self._window

    def cost(self, usage: Usage) -> float:
        return 0.0

    def close(self) -> None:
        super().close()
        if self._server:
            self._server.stop()
            self._server = None

    def _locate(self, model: str, allow_download: bool) -> tuple[str, list[str]]:
        """The model's lasting name, and the arguments that give it to the server."""
        path = os.path.abspath(os.path.expanduser(model))
        if os.path.isfile(path):
            return path, ["--model", path]
        if model.lower().endswith(".gguf") or not _REPOSITORY.fullmatch(model):
            raise UsageError(
                f"{model!r} is neither a file nor a Hugging Face repository. "
                "Give --model the path of a GGUF file, or OWNER/REPO[:QUANT]."
            )
        if llama.is_downloaded(self._program, model):
            return model, ["--hf-repo", model, "--offline"]
        if not allow_download:
            size = "about 6 GB" if model == DEFAULT_MODEL else "usually several GB"
            raise DownloadNeededError(
                f"The model {model} must be downloaded from Hugging Face ({size}). "
                "Pass --allow-download to permit that."
            )
        return model, ["--hf-repo", model]

    def _wait_for(self, server: llama.Server, emit: Emit, cancelled: Cancelled) -> Json:
        """The server's properties, once it is ready. It begins to listen when any download is over."""
        probe = Transport(Endpoint(False, "127.0.0.1", server.port), 5)
        downloading = "--hf-repo" in self._arguments and "--offline" not in self._arguments
        started, shown = time.monotonic(), ""
        while server.status is None:
            try:
                with probe.request("/props", self._headers, None, cancelled) as response:
                    body = response.read(2**22)
                if response.status != 503:
                    return Json.parse(body)
                downloading = False
            except Fault:
                pass
            finally:
                probe.close()
            if downloading:
                progress = (
                    f"Downloading {self.model}: {llama.bytes_downloaded(self.model) / 1e9:.1f} GB so far"
                )
            else:
                progress = f"Loading {os.path.basename(self.model)}: {time.monotonic() - started:.0f} s"
            if progress != shown:
                emit(Progress(shown := progress))
            pause(0.1, cancelled)
        raise ProviderError(
            f"llama-server could not load {self.model} (status {server.status}). "
            f"Check the model, free memory, and that llama.cpp is recent. It said:\n{server.last_words()}",
            "unavailable",
        )


class _LlamaWire(ChatWire):
    def options(self, request: Request) -> Object:
        # Reading a long prompt on a CPU can outlast the idle timeout. Reports of progress fill the silence.
        options: Object = {"return_progress": True}
        if self.effort == "off":
            options["chat_template_kwargs"] = {"enable_thinking": False}
        elif self.effort:
            level = self.effort if self.effort in ("low", "medium") else "high"
            options["chat_template_kwargs"] = {"reasoning_effort": level}
        return options
