"""The `local` provider: a model on this machine, served by a llama-server that we start."""

import os
import re
import time
from contextlib import closing, suppress
from typing import ClassVar

from lazarus.data.errors import ProviderError, UsageError
from lazarus.data.messages import Request, Usage
from lazarus.data.providers import ProviderFacts
from lazarus.data.settings import Settings
from lazarus.events import Notice, Progress
from lazarus.providers.base import Cancelled, DownloadNeededError, Emit, ModelInfo, pause
from lazarus.providers.errors import AttemptError, ServerError
from lazarus.providers.http import HttpClient
from lazarus.providers.lenient_json import Json
from lazarus.providers.local import llama
from lazarus.providers.remote import RemoteProvider
from lazarus.providers.urls import Url
from lazarus.providers.wires.base import Object
from lazarus.providers.wires.chat import ChatWire

_REPOSITORY = re.compile(r"\w[\w.-]*/[\w.-]+(:[\w.-]+)?", re.ASCII)
_DOWNLOAD_OUTAGE = r"(?i)(status|code|http)\D{0,20}(429|50\d)\b|establish connection|timed? ?out"


class LocalProvider(RemoteProvider):
    retries = 2

    def __init__(self, facts: ProviderFacts, settings: Settings) -> None:
        self._program = llama.find_program()
        self._environment = llama.environment_without(settings.key_variables)
        model, self._arguments = self._locate(facts, settings)
        wire = _LlamaWire(model, f"local/{model}", settings.thinking_effort)
        super().__init__(facts.name, wire, Url("http", "127.0.0.1", 0), settings.idle_timeout)
        self._server: llama.LlamaServer | None = None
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
        server = self._server = llama.LlamaServer(self._program, self._arguments, self._environment)
        self._headers = self.wire.headers(server.key)
        self.client = HttpClient(Url("http", "127.0.0.1", server.port, "/v1"), self.idle_timeout)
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

    def models(self, emit: Emit, cancelled: Cancelled) -> list[ModelInfo]:
        return [ModelInfo(name, "downloaded") for name in self._downloaded()] or [ModelInfo(self.model)]

    def context_window(self) -> int | None:
        return self._window

    def cost(self, usage: Usage) -> float:
        return 0.0

    def close(self) -> None:
        super().close()
        if self._server:
            self._server.stop()
            self._server = None

    def _downloaded(self) -> list[str]:
        return llama.downloaded(self._program, self._environment)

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
            raise DownloadNeededError(f"The model {model} must be downloaded from Hugging Face ({size}).")
        return model, ["--hf-repo", model]

    def _wait_for(self, server: llama.LlamaServer, emit: Emit, cancelled: Cancelled) -> Json:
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
                progress = (
                    f"Downloading {self.model}: {llama.bytes_downloaded(self.model) / 1e9:.1f} GB so far"
                )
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
