"""What a user can set. The names are those of the flags, the config file and `Agent.open`.

A new setting is a field of `Settings` and a flag in `frontends/flags.py`. Then `scripts/reference.py` renews
the manual's table. It takes a setting's meaning from the flag's help, or from the field's docstring if the
setting has no flag.
"""

import re
import sys
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from lazarus.data.masking import SECRET_NAME
from lazarus.data.providers import KEY_VARIABLES

HEADER_VARIABLE = r"\$\{(\w+)\}"
"""How the value of a provider's header names an environment variable."""

LOCAL = "local"
"""The value of `on` that means this computer."""

Effort = Literal["off", "low", "medium", "high", "xhigh", "max"]
SandboxMode = Literal["off", "workspace", "read-only"]

# A description completes the error message "... must be".
_LARGEST = sys.float_info.max
_A_TIME = "a time (90s, 10m, 1h30m, 2d or seconds)"
_DURATION = {"is_duration": True}
Count = Annotated[int, Meta(gt=0, description="a whole number above zero")]
Amount = Annotated[float, Meta(gt=0, le=_LARGEST, description="a number above zero")]
Seconds = Annotated[float, Meta(gt=0, le=_LARGEST, description=f"{_A_TIME} above zero", extra=_DURATION)]
SecondsOrZero = Annotated[float, Meta(ge=0, le=_LARGEST, description=f"{_A_TIME} or 0", extra=_DURATION)]
Number = Annotated[float, Meta(ge=-_LARGEST, le=_LARGEST, description="a finite number")]
Price = Annotated[float, Meta(ge=0, le=1e6, description="a price in USD per million tokens")]
Text = Annotated[str, Meta(pattern=r"\A[^\x00]+\Z", description="text that is not empty")]
Texts = tuple[Text, ...]


class McpServer(Struct, frozen=True, forbid_unknown_fields=True):
    """Either `command` (stdio) or `url` (streamable HTTP). `timeout` is in seconds, per call."""

    command: Text | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict[str, str])
    url: Text | None = None
    headers: dict[str, str] = field(default_factory=dict[str, str])
    timeout: Seconds = 60.0


class Prices(Struct, frozen=True, forbid_unknown_fields=True):
    """USD per million tokens. Cached tokens cost as much as other input, unless they have a price."""

    input: Price
    output: Price
    cache_read: Price | None = None
    cache_write: Price | None = None


class Endpoint(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A `[providers.NAME]` table, which adds a provider or adjusts the built-in one of that name."""

    api: Literal["chat", "responses", "anthropic", "gemini"] | None = None
    base_url: Text | None = None
    model: Text | None = None
    key_env: Text | None = None
    key_command: Text | None = None
    auth_header: Text | None = None
    headers: dict[str, str] = field(default_factory=dict[str, str])
    extra_body: dict[str, Any] = field(default_factory=dict[str, Any])
    context_window: Count | None = None
    max_output_tokens: Count | None = None
    prices: Prices | None = None

    @property
    def secret_headers(self) -> list[str]:
        """The values, as written, of the headers whose names suggest a key."""
        return [value for name, value in self.headers.items() if re.search(SECRET_NAME, name)]

    @property
    def key_variables(self) -> list[str]:
        in_headers = re.findall(HEADER_VARIABLE, " ".join(self.secret_headers))
        return [self.key_env, *in_headers] if self.key_env else in_headers


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    provider: Text | None = None
    model: Text | None = None
    thinking_effort: Effort | None = None
    fallback: Texts = ()
    account: Text = "default"
    idle_timeout: Seconds | None = None
    """Seconds that a provider's stream may stay silent."""
    allow_download: bool = False
    """Whether the `local` provider may download a model without asking."""

    loop_token_limit: Count | None = None
    tool_output_limit_kib: Count = 48
    save_limit_mib: Count = 2048
    verbose: bool = False
    notify: Text | None = None
    """A command that is run when a task ends, needs an answer or begins a long wait."""
    ask_timeout: SecondsOrZero | None = None

    max_steps: Count | None = None
    max_cost: Amount | None = None
    max_time: Seconds | None = None
    check: Text | None = None
    wait: SecondsOrZero | None = None
    """Seconds for which one outage of the provider is waited out."""

    until: Text | None = None
    score: Text | None = None
    score_pattern: Text | None = None
    minimize: bool = False
    target: Number | None = None
    protect: Texts = ()
    only: Texts = ()
    junit: Text | None = None
    holdout: Text | None = None
    setup: Text | None = None
    review: bool = False
    patience: Count | None = None
    measure_timeout: Seconds | None = None
    no_goal: bool = False
    """Whether to drop the goal of a resumed session."""

    approve: bool = False
    sandbox: SandboxMode = "off"
    allow_network: bool = False
    allow_write: Texts = ()
    hide: Texts = ()

    on: Text = LOCAL
    lease: Seconds = 12 * 3600.0
    python: Text | None = None
    pass_env: Texts = ()
    """Names of provider keys to leave in the environment of cells, from which they are otherwise removed."""
    mcp: dict[str, McpServer] = field(default_factory=dict[str, McpServer])
    """One `[mcp.NAME]` table for each MCP server."""
    providers: dict[str, Endpoint] = field(default_factory=dict[str, Endpoint])
    """One `[providers.NAME]` table for each endpoint."""

    @property
    def is_remote(self) -> bool:
        return self.on != LOCAL

    @property
    def key_variables(self) -> set[str]:
        """Every variable that may hold a provider's key. They are masked, and withheld from cells."""
        return {*KEY_VARIABLES, *(name for each in self.providers.values() for name in each.key_variables)}
