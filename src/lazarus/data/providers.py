"""The facts about each provider, as plain data. `lazarus.providers.connect` turns a row into a provider."""

from typing import Literal

from msgspec import Struct

Api = Literal["chat", "kimi", "openrouter", "responses", "anthropic", "gemini", "chatgpt", "llama"]
"""How a provider is spoken to. "kimi", "openrouter" and "llama" are dialects of "chat"."""


class ProviderFacts(Struct, frozen=True, kw_only=True):
    name: str
    """What `--provider` takes."""
    label: str
    """What people call it."""
    api: Api
    key_variables: tuple[str, ...] = ()
    """The environment variables that may hold its key. The first one that is set is used."""
    url_variable: str = ""
    """The environment variable that replaces `default_url`."""
    default_url: str = ""
    default_model: str = ""
    prices: str = ""
    """Whose prices apply, as a provider's id in genai-prices. If it is empty, the base URL decides."""
    automatic: bool = False
    """Whether it may be chosen when the user names no provider."""
    needs_key: Literal["always", "off_loopback", "never"] = "always"
    own_models: str = ""
    """A pattern for how the names of its own models start, if it serves no others."""
    key_advice: str = ""
    """What else to try when it refuses a key."""


_ROWS = (
    ProviderFacts(
        name="kimi",
        label="Kimi",
        api="kimi",
        key_variables=("KIMI_API_KEY", "MOONSHOT_API_KEY"),
        url_variable="KIMI_BASE_URL",
        default_url="https://api.moonshot.ai/v1",
        default_model="kimi-k3",
        prices="moonshotai",
        own_models="kimi-|moonshot-",
        key_advice="A key works on one host only: KIMI_BASE_URL is https://api.moonshot.ai/v1 for the global"
        " platform, https://api.moonshot.cn/v1 for the Chinese one, and https://api.kimi.com/coding/v1 for"
        " Kimi Code.",
        automatic=True,
    ),
    ProviderFacts(
        name="chatgpt",
        label="ChatGPT",
        api="chatgpt",
        url_variable="LAZARUS_CHATGPT_BASE_URL",
        default_url="https://api.openai.com/v1",
        automatic=True,
    ),
    ProviderFacts(
        name="openai",
        label="OpenAI",
        api="responses",
        key_variables=("OPENAI_API_KEY",),
        url_variable="OPENAI_BASE_URL",
        default_url="https://api.openai.com/v1",
        default_model="gpt-5.6-sol",
        prices="openai",
        own_models=r"gpt-\d|o\d",
        automatic=True,
    ),
    ProviderFacts(
        name="anthropic",
        label="Anthropic",
        api="anthropic",
        key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        url_variable="ANTHROPIC_BASE_URL",
        default_url="https://api.anthropic.com",
        default_model="claude-opus-5",
        prices="anthropic",
        own_models="claude-",
        automatic=True,
    ),
    ProviderFacts(
        name="google",
        label="Gemini",
        api="gemini",
        key_variables=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        url_variable="GOOGLE_GEMINI_BASE_URL",
        default_url="https://generativelanguage.googleapis.com",
        default_model="gemini-3.7-flash",
        prices="google",
        own_models="gemini-",
        automatic=True,
    ),
    ProviderFacts(
        name="openrouter",
        label="OpenRouter",
        api="openrouter",
        key_variables=("OPENROUTER_API_KEY",),
        url_variable="OPENROUTER_BASE_URL",
        default_url="https://openrouter.ai/api/v1",
        prices="openrouter",
    ),
    ProviderFacts(
        name="ollama",
        label="Ollama",
        api="chat",
        url_variable="OLLAMA_BASE_URL",
        default_url="http://localhost:11434/v1",
        needs_key="never",
    ),
    ProviderFacts(
        name="lmstudio",
        label="LM Studio",
        api="chat",
        url_variable="LMSTUDIO_BASE_URL",
        default_url="http://localhost:1234/v1",
        needs_key="never",
    ),
    ProviderFacts(
        name="openai-legacy",
        label="OpenAI-compatible server",
        api="chat",
        key_variables=("OPENAI_API_KEY",),
        url_variable="OPENAI_BASE_URL",
        default_url="https://api.openai.com/v1",
        needs_key="off_loopback",
    ),
    ProviderFacts(
        name="local",
        label="llama.cpp",
        api="llama",
        default_model="unsloth/Qwen3.5-9B-GGUF:Q4_K_M",
    ),
)

PROVIDERS: dict[str, ProviderFacts] = {row.name: row for row in _ROWS}
"""When the user names no provider, the first `automatic` one here that has credentials is chosen."""

KEY_VARIABLES = tuple(dict.fromkeys(variable for row in _ROWS for variable in row.key_variables))
"""The variables that may hold a built-in provider's key."""
