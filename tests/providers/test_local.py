"""The life of the local server, with a stand-in for llama-server. test_independent.py runs the real one."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from lazarus.data.errors import DownloadNeededError, InterruptError, ProviderError, UsageError
from lazarus.data.settings import Settings
from lazarus.events import Notice, Progress
from lazarus.providers import connect
from tests.support.driving import alive, eventually
from tests.support.wire_client import Chat


class Llama:
    def __init__(self, folder):
        self.file = folder / "my model.gguf"
        self._report = folder / "report.json"
        self.opened = []
        self.events = []
        self.plan()

    def plan(self, **behaviour):
        self.file.write_text(json.dumps({"report": str(self._report), **behaviour}))

    def connect(self, model=None, **settings):
        self.opened.append(connect(Settings(provider="local", model=model or str(self.file), **settings)))
        return self.opened[-1]

    def start(self, model=None, cancelled=lambda: False, **settings):
        provider = self.connect(model, **settings)
        provider.prepare(self.events.append, cancelled)
        return provider

    @property
    def report(self):
        return json.loads(self._report.read_text()) if self._report.exists() else None


@pytest.fixture
def llama(tmp_path, monkeypatch):
    program = tmp_path / "bin" / "llama-server"
    program.parent.mkdir()
    script = Path(__file__).parents[1] / "support/wire_llama.py"
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S -P "{script}" "$@"\n')
    program.chmod(0o755)
    llama = Llama(tmp_path)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    monkeypatch.setenv("LLAMA_PLAN", str(llama.file))
    for variable in ("LLAMA_CACHE", "HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "LLAMA_ARG_CTX_SIZE"):
        monkeypatch.delenv(variable, raising=False)
    yield llama
    for provider in llama.opened:
        provider.close()


def ends(pid):
    return eventually(lambda: not alive(pid), "the end of the server")


def test_the_server_starts_once_answers_and_ends_with_the_provider(llama, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-llama")
    provider = llama.start()
    report = llama.report
    provider.prepare(llama.events.append, lambda: False)
    reply = Chat(provider).ask()
    assert (reply.text, provider.context_window(), provider.cost(reply.usage)) == ("Hello.", 32768, 0)
    assert llama.report == report
    assert report["arguments"][:4] == ["--model", str(llama.file), "--host", "127.0.0.1"]
    assert "OPENAI_API_KEY" not in report["env"]
    assert report["session"] != os.getsid(0)
    assert {type(event) for event in llama.events} <= {Progress}
    provider.close()
    assert ends(report["pid"])


def test_the_server_ends_when_the_host_is_killed(llama):
    code = """
import os, sys
from lazarus.providers import connect
from lazarus.data.settings import Settings
provider = connect(Settings(provider="local", model=sys.argv[1]))
provider.prepare(lambda event: None, lambda: False)
os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", code, llama.file]).returncode == -signal.SIGKILL
    assert ends(llama.report["pid"])


def test_a_server_that_died_is_started_again(llama):
    chat = Chat(llama.start())
    os.kill(llama.report["pid"], signal.SIGKILL)
    assert chat.ask().text == "Hello."
    assert any(isinstance(event, Notice) and "Starting it again" in event.text for event in chat.events)


def test_a_model_that_does_not_load_is_reported_in_the_servers_words(llama):
    llama.plan(crash=True)
    with pytest.raises(
        ProviderError, match=r"(?s)could not load.*status 1.*\n0.2 E gguf_init: invalid magic$"
    ):
        llama.start()


def test_an_interrupt_while_loading_stops_the_server(llama):
    llama.plan(never_ready=True)
    with pytest.raises(InterruptError):
        llama.start(cancelled=lambda: bool(llama.report and llama.events))
    assert llama.events[0].text.startswith("Loading my model.gguf")
    assert ends(llama.report["pid"])


def test_a_template_without_tools_gets_a_warning_and_the_users_window_is_kept(llama, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_CTX_SIZE", "4096")
    llama.plan(tools=False)
    assert llama.start().context_window() == 4096
    assert "no place for tools" in llama.events[-1].text


def test_nothing_is_downloaded_unasked(llama):
    with pytest.raises(DownloadNeededError, match=r"Qwen3\.5-9B.*about 6 GB.*--allow-download"):
        connect(Settings(provider="local"))
    for other in ("acme/Kept", "acme/Kept-GGUF:Q8_0"):
        with pytest.raises(DownloadNeededError, match=other):
            llama.connect(other)
    llama.start("acme/Kept-GGUF")
    assert llama.report["arguments"][:3] == ["--hf-repo", "acme/Kept-GGUF", "--offline"]


def test_an_allowed_download_shows_its_progress(llama, home):
    blobs = home / ".cache/huggingface/hub/models--acme--New-GGUF/blobs"
    blobs.mkdir(parents=True)
    with (blobs / "abc.downloadInProgress").open("wb") as partial:
        partial.truncate(200_000_000)
    llama.plan(downloading=True)
    with pytest.raises(InterruptError):
        llama.start("acme/New-GGUF:Q8_0", lambda: bool(llama.events), allow_download=True)
    assert llama.events == [Progress("Downloading acme/New-GGUF:Q8_0: 0.2 GB so far")]


@pytest.mark.parametrize("wrong", ["models/missing.gguf", "qwen", "--help/x", "/tmp"])
def test_a_model_that_is_neither_file_nor_repository_is_refused(llama, wrong):
    with pytest.raises(UsageError, match="neither a file nor"):
        llama.connect(wrong, allow_download=True)


def test_without_llama_server_the_message_says_how_to_install_it(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match=r"brew install llama\.cpp"):
        connect(Settings(provider="local"))


def test_a_sibling_shares_the_server_and_leaves_it_running(llama):
    provider = llama.start()
    sibling = provider.sibling()
    assert Chat(sibling).ask().text == "Hello."
    sibling.close()
    assert alive(llama.report["pid"])


def test_the_one_program_of_llama_cpps_own_installer_will_do(llama, tmp_path, monkeypatch):
    without_a_real_one = (each for each in os.get_exec_path()[1:] if not Path(each, "llama-server").exists())
    monkeypatch.setenv("PATH", os.pathsep.join([str(tmp_path / "bin"), *without_a_real_one]))
    (tmp_path / "bin/llama-server").rename(tmp_path / "bin/llama")
    llama.start()
    assert llama.report["arguments"][:2] == ["serve", "--model"]
