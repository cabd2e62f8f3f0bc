"""How each agent is installed, pointed at the model, and asked to run a shell command."""

import json
from pathlib import Path

from benchmarks import installing
from benchmarks.installing import Installed
from benchmarks.model import Call

TASK = "Run the commands."


class Agent:
    name: str
    is_peer = True
    reads_instructions = True
    """Whether it sends a project's AGENTS.md to the model."""
    installed: Installed

    def install(self, cache: Path, source: Path) -> None:
        raise NotImplementedError

    def configure(self, home: Path, url: str) -> dict[str, str]:
        """Write its settings into `home`, with the model at `url`, and return its environment variables."""
        raise NotImplementedError

    def arguments(self) -> list[str]:
        """Those that make it do `TASK` and exit."""
        raise NotImplementedError

    def shell(self, command: str) -> Call:
        return Call("bash", {"command": command})

    def last_reply(self) -> Call | str:
        return "Done."


class Lazarus(Agent):
    name = "Lazarus"
    is_peer = False
    cell = "sh({!r})"

    def install(self, cache: Path, source: Path) -> None:
        self.installed = installing.from_checkout(cache, source)

    def configure(self, home: Path, url: str) -> dict[str, str]:
        return {"KIMI_BASE_URL": url, "KIMI_API_KEY": "benchmark-key"}

    def arguments(self) -> list[str]:
        return ["--prompt", TASK]

    def shell(self, command: str) -> Call:
        return Call("python", {"code": self.cell.format(command)})


class SavingLazarus(Lazarus):
    """Each cell assigns a variable, so the namespace is saved after every step."""

    name = "Lazarus, saving"
    cell = "result = sh({!r})"


class ForkingLazarus(SavingLazarus):
    """The variable is not plain data, so each save takes a forked process."""

    name = "Lazarus, forking"
    cell = "result = sh({!r}), object()"


class Codex(Agent):
    name = "Codex"

    def install(self, cache: Path, source: Path) -> None:
        self.installed = installing.from_npm(cache, "@openai/codex", "0.177.3", "codex")

    def configure(self, home: Path, url: str) -> dict[str, str]:
        online = "plugins remote_plugin apps daemon_updates in_app_updates api_key_model_discovery"
        settings = [
            'model = "mock"',
            'model_provider = "mock"',
            "model_context_window = 2000000",
            "check_for_update_on_startup = false",
            'web_search = "disabled"',
            "analytics.enabled = false",
            "feedback.enabled = false",
            'otel.metrics_exporter = "none"',
            *(f"features.{name} = false" for name in online.split()),
            "[model_providers.mock]",
            'name = "mock"',
            f'base_url = "{url}"',
            'wire_api = "responses"',
            'env_key = "MOCK_API_KEY"',
        ]
        _write(home / ".codex/config.toml", "\n".join(settings))
        return {"MOCK_API_KEY": "benchmark-key"}

    def arguments(self) -> list[str]:
        return ["exec", "--sandbox", "danger-full-access", TASK]

    def shell(self, command: str) -> Call:
        return Call("exec_command", {"cmd": command})


class BareCodex(Codex):
    """The native program, without the Node launcher that npm puts before it."""

    name = "Codex, bare"

    def install(self, cache: Path, source: Path) -> None:
        super().install(cache, source)
        program = next(path for path in self.installed.folder.glob("**/vendor/**/codex") if path.is_file())
        self.installed = self.installed._replace(program=program, runtime=program)


class Pi(Agent):
    name = "pi"

    def install(self, cache: Path, source: Path) -> None:
        self.installed = installing.from_npm(cache, "@earendil-works/pi-coding-agent", "1.10.0", "pi")

    def configure(self, home: Path, url: str) -> dict[str, str]:
        models = [{"id": "mock", "contextWindow": 2_000_000}]
        mock = {"baseUrl": url, "api": "openai-completions", "apiKey": "benchmark-key", "models": models}
        _write(home / ".pi/agent/models.json", json.dumps({"providers": {"mock": mock}}))
        return {"PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1", "PI_TELEMETRY": "0"}

    def arguments(self) -> list[str]:
        return ["--provider", "mock", "--model", "mock", "-p", TASK]


class Mini(Agent):
    name = "mini-swe-agent"
    reads_instructions = False

    def install(self, cache: Path, source: Path) -> None:
        self.installed = installing.from_pypi(cache, "mini-swe-agent", "2.4.6", "mini")

    def configure(self, home: Path, url: str) -> dict[str, str]:
        return {
            "OPENAI_API_BASE": url,
            "OPENAI_API_KEY": "benchmark-key",
            "MSWEA_CONFIGURED": "true",
            "MSWEA_COST_TRACKING": "ignore_errors",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        }

    def arguments(self) -> list[str]:
        return ["-y", "--exit-immediately", "-l", "0", "-m", "openai/mock", "-t", TASK]

    def last_reply(self) -> Call | str:
        return self.shell("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")


PEERS: dict[str, type[Agent]] = {"codex": Codex, "pi": Pi, "mini": Mini, "codex-bare": BareCodex}


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
