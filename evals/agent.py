"""Lazarus as a Harbor agent: `harbor run --agent evals.agent:Lazarus --ak source=WHEEL_OR_GIT_URL`."""

import contextlib
import json
import math
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from harbor.agents.agent_auth_resolution import ModelConnectionSpec
from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed import base as harbor
from harbor.agents.options import Cli, InstalledAgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext
from harbor.models.task.config import TaskConfig
from harbor.models.trial.config import TrialConfig
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

_HOME = "/installed-agent"
_LAZARUS = f"{_HOME}/venv/bin/lazarus"
_FINISHED = (0, 3, 4)
"""The exit statuses for done, a spent budget, and a goal that was not met. The verifier judges all three."""
_WRONG_SET_UP = 2
# By the error's class, Harbor decides whether to retry a trial and whether its reward counts.
_ERRORS = {
    "unavailable": harbor.ApiOverloadedError,
    "quota": harbor.ApiUsageLimitError,
    "auth": harbor.AgentAuthenticationError,
    "no_model": harbor.ModelNotFoundError,
    "rejected": harbor.UnsupportedModelParametersError,
    "usage": harbor.UnsupportedModelParametersError,
    "refusal": harbor.AgentSafetyRefusalError,
    "overflow": harbor.ContextWindowExceededError,
    "length": harbor.OutputTokenExceededError,
}
_ALIASES = {"gemini": "google", "moonshot": "kimi"}
# Each provider's variable for the key comes first, and that for the base URL second.
_VARIABLES = {
    "kimi": ("KIMI_API_KEY", "KIMI_BASE_URL", "MOONSHOT_API_KEY"),
    "openai": ("OPENAI_API_KEY", "OPENAI_BASE_URL"),
    "anthropic": (
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_BASE_URL",
        "ANTHROPIC_AUTH_TOKEN",
        "ANTHROPIC_WORKSPACE_ID",
    ),
    "google": ("GOOGLE_API_KEY", "GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY"),
    "openrouter": ("OPENROUTER_API_KEY", "OPENROUTER_BASE_URL"),
    "openai-legacy": ("OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_REASONING_KEY"),
}
# A verifier runs after Lazarus has exited, and Lazarus takes its subprocesses with it.
_INSTRUCTIONS = """\
Nobody will answer questions. When you finish, your subprocesses are ended. Start any that must outlive you \
with sh("setsid -f COMMAND </dev/null >LOG 2>&1").
"""
_STOP = """\
if pid=$(cat {pid_file} 2>/dev/null) && kill "$pid" 2>/dev/null; then
    for _ in $(seq 50); do kill -0 "$pid" 2>/dev/null || exit 0; sleep 0.2; done
    kill -9 "$pid"
fi"""


class Options(InstalledAgentOptions):
    source: str | None = Field(None, description="A Lazarus wheel, a folder of wheels, or git+URL[@REF].")
    reasoning_effort: Annotated[
        Literal["off", "low", "medium", "high", "xhigh", "max"] | None, Cli("--thinking-effort")
    ] = None
    max_steps: Annotated[PositiveInt | None, Cli("--max-steps")] = None
    max_cost: Annotated[PositiveFloat | None, Cli("--max-cost")] = None
    max_time: str | None = Field(
        None, description="A duration, or off. Default: just under the task's limit."
    )
    wait: Annotated[str | None, Cli("--wait")] = None
    check: Annotated[str | None, Cli("--check")] = None
    until: Annotated[str | None, Cli("--until")] = None
    score: Annotated[str | None, Cli("--score")] = None
    minimize: Annotated[bool | None, Cli("--minimize")] = None
    target: Annotated[float | None, Cli("--target", format="--target={value}")] = None
    patience: Annotated[PositiveInt | None, Cli("--patience")] = None
    score_pattern: Annotated[str | None, Cli("--score-pattern")] = None
    measure_timeout: Annotated[str | None, Cli("--measure-timeout")] = None
    junit: Annotated[str | None, Cli("--junit")] = None
    holdout: Annotated[str | None, Cli("--holdout")] = None
    setup: Annotated[str | None, Cli("--setup")] = None
    review: Annotated[bool | None, Cli("--review")] = None
    only: list[str] | str = Field([], description="A path, or a list of paths.")
    protect: list[str] | str = Field([], description="A path, or a list of paths.")
    loop_token_limit: Annotated[PositiveInt | None, Cli("--loop-token-limit")] = None
    tool_output_limit_kib: Annotated[PositiveInt | None, Cli("--tool-output-limit-kib")] = None

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        source = self.source or ""
        is_wheel = source.endswith(".whl") and Path(source).is_file()
        is_folder = source and len(list(Path(source).glob("lazarus-*.whl"))) == 1
        if not (is_wheel or is_folder or source.startswith("git+") or self.skip_install):
            raise ValueError(
                "source must be a wheel that exists (`uv build --wheel` makes one), a folder of wheels that"
                " has one, or git+URL. The package named lazarus on PyPI is another project."
            )
        return self


class Lazarus(harbor.BaseInstalledAgent):
    capabilities = AgentCapabilities(
        atif=True, reasoning_effort=True, skills=True, mcp_servers=True, mcp_http_headers=True, base_url=True
    )
    MODEL_CONNECTION = ModelConnectionSpec(base_url_destination_names={"default": None})
    options_model = Options
    options: Options

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        provider, _, self._model = (self.model_name or "").partition("/")
        self._provider = _ALIASES.get(provider, provider)
        if self._provider not in _VARIABLES or not self._model:
            raise ValueError(f"--model must be PROVIDER/MODEL, with one of {', '.join(_VARIABLES)}.")
        if legacy := [server.name for server in self.mcp_servers if server.transport == "sse"]:
            raise ValueError(f"Lazarus has no legacy SSE transport, which the MCP server {legacy[0]} needs.")

    @staticmethod
    def name() -> str:
        return "lazarus"

    def get_version_command(self) -> str:
        return f"{_LAZARUS} --version"

    def parse_version(self, stdout: str) -> str:
        return stdout.split()[-1]

    async def install(self, environment: BaseEnvironment) -> None:
        source = self.options.source or ""
        if source.startswith("git+"):
            await self.ensure_system_dependencies(environment, ("git",))
            requirement = f"lazarus @ {source}"
        elif Path(source).is_dir():
            requirement = f"{_HOME}/wheels"
            await environment.upload_dir(source, requirement)
        else:
            requirement = f"{_HOME}/{Path(source).name}"
            await environment.upload_file(source, requirement)
        probe = await environment.exec("command -v uv || command -v curl", user="root")
        if probe.return_code and not Path(source).is_dir():
            await self.ensure_system_dependencies(environment, ("curl", "ca_certificates"))
        await environment.upload_file(Path(__file__).with_name("install.sh"), f"{_HOME}/install.sh")
        await self.exec_as_root(environment, f"sh {_HOME}/install.sh {shlex.quote(requirement)}")

    async def configure(self, environment: BaseEnvironment) -> None:
        folder = '"${XDG_CONFIG_HOME:-$HOME/.config}/lazarus"'
        # Not worth failing for: an image's user may have no home.
        await environment.exec(f"mkdir -p {folder} && echo {shlex.quote(_INSTRUCTIONS)} >>{folder}/AGENTS.md")
        if self.skills_dir:
            skills, home = shlex.quote(self.skills_dir), '"$HOME/.agents/skills"'
            await self.exec_as_agent(
                environment, f"[ ! -d {skills} ] || {{ mkdir -p {home} && cp -RL {skills}/. {home}; }}"
            )
        if self.mcp_servers:
            await self.exec_as_agent(
                environment, f"printf %s {shlex.quote(self._mcp_json())} >{folder}/mcp.json"
            )

    @harbor.with_prompt_template
    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        # As a file, the task meets no shell and no limit on arguments, and a `pkill -f` cannot match it.
        await self._upload_config_text(
            environment, content=instruction, remote_path=f"{_HOME}/task.md", filename="task.md"
        )
        try:
            variables = self._credentials() | self.mcp_header_env.env
            ended = await environment.exec(self._command(), env=variables)
        finally:
            await self._wind_up(environment)
        _raise_if_failed(ended.return_code, ended.stdout or "", ended.stderr or "")

    def populate_context_post_run(self, context: AgentContext) -> None:
        """From the last event that has totals: the result, or after a kill, the last reply."""
        last: Mapping[str, Any] = {}
        with contextlib.suppress(OSError), (self.logs_dir / "events.jsonl").open("rb") as lines:
            for line in lines:
                with contextlib.suppress(ValueError):  # A kill may tear the last line.
                    last = event if "totals" in (event := json.loads(line)) else last
        if not last:
            return
        totals, usage = last["totals"], last["totals"]["usage"]
        context.n_input_tokens = (
            usage["input_other"] + usage["input_cache_read"] + usage["input_cache_creation"]
        )
        context.n_cache_tokens = usage["input_cache_read"]
        context.n_output_tokens = usage["output"]
        context.cost_usd = totals["cost"]
        context.metadata = {
            "outcome": last.get("outcome", "killed"),
            "steps": totals["steps"],
            "resets": totals["loops_started"],
            **{
                name: last[name]
                for name in ("error_kind", "score", "best_score", "gain", "goal")
                if last.get(name) is not None
            },
        }

    def _mcp_json(self) -> str:
        """Headers name variables, so that no credential is written to a file."""
        servers: dict[str, object] = {}
        for server in self.mcp_servers:
            variables = self.mcp_header_env.refs.get(server.name, {})
            headers = {header: f"${{{variable}}}" for header, variable in variables.items()}
            local = {"command": server.command, "args": server.args}
            servers[server.name] = (
                local if server.transport == "stdio" else {"url": server.url, "headers": headers}
            )
        return json.dumps({"mcpServers": servers})

    def _max_time(self) -> str | None:
        """Harbor does not tell an agent its time limit, so this works it out from the trial's own files."""
        if self.options.max_time:
            return None if self.options.max_time == "off" else self.options.max_time
        try:
            trial = TrialConfig.model_validate_json((self.logs_dir.parent / "config.json").read_text())
            task = TaskConfig.model_validate_toml((trial.task.get_local_path() / "task.toml").read_text())
        except (OSError, ValueError) as error:
            self.logger.warning("The task's time limit is unknown, so give --ak max_time=: %s", error)
            return None
        limit = trial.agent.override_timeout_sec or task.agent.timeout_sec
        if limit is None or task.steps:  # Each step may have a limit of its own.
            return None
        limit = min(limit, trial.agent.max_timeout_sec or math.inf)
        limit *= trial.agent_timeout_multiplier or trial.timeout_multiplier
        # What is left over is for starting, restoring the best files and exporting.
        return f"{max(limit - min(max(limit / 20, 30), 300), limit / 2):.1f}s"

    def _credentials(self) -> dict[str, str]:
        """Harbor's --base-url and --api-key-name win over the provider's own variables."""
        key_variable, url_variable, *_ = names = _VARIABLES[self._provider]
        values = {name: self._get_env(name) for name in names}
        if self._base_url:
            values[url_variable] = self._base_url
        if self._model_api_key_name:
            values[key_variable] = self._get_env(self._model_api_key_name)
        return {name: value for name, value in values.items() if value}

    def _command(self) -> str:
        events, errors, pid_file = map(self._log, ("events.jsonl", "stderr.txt", "pid"))
        flags = [f"--provider={self._provider}", f"--model={self._model}"]
        for name, paths in (("protect", self.options.protect), ("only", self.options.only)):
            flags += [f"--{name}={path}" for path in ([paths] if isinstance(paths, str) else paths)]
        flags += [f"--max-time={limit}"] if (limit := self._max_time()) else []
        return (
            f"""sh -c 'echo $$ >"$0"; exec "$@"' {pid_file} {_LAZARUS} {shlex.join(flags)}"""
            f" {self.build_cli_flags()} --json --prompt - --session-dir {self._log('session')}"
            f" <{_HOME}/task.md >{events} 2>{errors}; status=$?; rm -f {pid_file};"
            f""" grep -E '"type": ?"(reply|retry|waiting|result)"' {events} | tail -n 2;"""
            f" tail -n 20 {errors} >&2; exit $status"
        )

    async def _wind_up(self, environment: BaseEnvironment) -> None:
        """A time-out only ends Harbor's wait, and Lazarus must not work on while the verifier runs."""
        export = (
            f"{_LAZARUS} export {self._log('session')} --format atif --output {self._log('trajectory.json')}"
        )
        for command in (_STOP.format(pid_file=self._log("pid")), export):
            try:
                await self.exec_as_agent(environment, command, timeout_sec=120)
            except Exception as error:  # It must not hide how the run ended.
                self.logger.warning("Could not wind up Lazarus's run: %s", error)

    def _log(self, name: str) -> str:
        return shlex.quote(str(self.environment_logs_dir / name))


def _raise_if_failed(status: int, last_events: str, stderr: str) -> None:
    """A budget that ran out while the provider was down is an outage too, and no measure of the model."""
    events: dict[str, dict[str, Any]] = {}
    for line in last_events.split("\n"):
        with contextlib.suppress(ValueError):  # A kill may tear the last line.
            event = json.loads(line)
            events[event["type"]] = event
    result, outage = events.get("result", {}), events.get("waiting") or events.get("retry")
    kind, message = result.get("error_kind"), result.get("error") or stderr
    if outage and result.get("outcome") == "budget":
        kind, message = outage.get("kind", "unavailable"), f"{message} {outage['reason']}"
    if status == _WRONG_SET_UP and kind not in _ERRORS:
        kind = "usage"
    if kind in _ERRORS or status not in _FINISHED:
        raise _ERRORS.get(kind, harbor.NonZeroAgentExitCodeError)(f"Lazarus exited with {status}: {message}")
