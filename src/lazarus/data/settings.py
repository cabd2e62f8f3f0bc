"""What a user can set. The names are those of the flags, the config file and `Agent.open`."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

ProviderName = Literal["kimi", "chatgpt", "openai", "anthropic", "google", "openai-legacy", "local"]
Effort = Literal["off", "low", "medium", "high", "xhigh", "max"]
SandboxMode = Literal["off", "workspace", "read-only"]

KEY_VARIABLES = (
    "KIMI_API_KEY",
    "MOONSHOT_API_KEY",
    "OPENAI_API_KEY",
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "GOOGLE_API_KEY",
    "GEMINI_API_KEY",
)


class McpServer(Struct, frozen=True, forbid_unknown_fields=True):
    """Either `command` (stdio) or `url` (streamable HTTP). `timeout` is in seconds, per call."""

    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict[str, str])
    url: str | None = None
    headers: dict[str, str] = field(default_factory=dict[str, str])
    timeout: Annotated[float, Meta(gt=0)] = 60.0


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    provider: ProviderName | None = None
    model: str | None = None
    thinking_effort: Effort | None = None
    account: str = "default"
    idle_timeout: Annotated[float, Meta(gt=0)] = 300.0
    """Seconds that a provider's stream may stay silent."""
    allow_download: bool = False
    """Whether the `local` provider may download a model without asking."""

    loop_token_limit: Annotated[int, Meta(gt=0)] = 150_000
    tool_output_limit_kib: Annotated[int, Meta(gt=0)] = 48
    verbose: bool = False

    max_steps: Annotated[int, Meta(gt=0)] | None = None
    max_cost: Annotated[float, Meta(gt=0)] | None = None
    max_time: Annotated[float, Meta(gt=0)] | None = None
    """Seconds."""
    check: str | None = None

    approve: bool = False
    sandbox: SandboxMode = "off"
    allow_network: bool = False
    allow_write: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()

    python: str | None = None
    pass_env: tuple[str, ...] = ()
    """Provider keys that the worker gets after all."""
    mcp: dict[str, McpServer] = field(default_factory=dict[str, McpServer])
