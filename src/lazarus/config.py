"""Turning the config file, the environment and the flags into `Settings`.

No settings file in a repository is read: a clone must not be able to redirect keys or start programs.
"""

import os
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, Literal, Union, cast, get_args, get_origin

import msgspec

from lazarus.data import decoding, mcp_forms, paths
from lazarus.data.errors import UsageError
from lazarus.data.providers import PROVIDERS
from lazarus.data.settings import (
    Amount,
    Count,
    Endpoint,
    McpServer,
    Number,
    Price,
    Prices,
    Seconds,
    SecondsOrZero,
    Settings,
    Text,
    Texts,
)

_VERSION = 2
_FILE_LIMIT = 2**20
_TYPES: dict[str, Any] = Settings.__annotations__
_PATH_LISTS = ("allow_write", "hide")
_NAMED_TABLES = ("mcp", "providers")
_DURATION = re.compile(r"\s*".join(rf"(?:([\d.]+)\s*{unit})?" for unit in ("d", "h", "m(?:in)?", "s")))
_TRUE_WORDS, _FALSE_WORDS = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
_SWITCH_WORDS = dict.fromkeys(_TRUE_WORDS, True) | dict.fromkeys(_FALSE_WORDS, False)

_Layer = dict[str, Any]
# A long run of letters and digits is a sign of a key.
_VARIABLE_NAME = r"(?a)(?!.*(?=[A-Za-z]*\d)[A-Za-z\d]{20})[A-Za-z_]\w{0,63}"
# These are the first release's settings. Adding one would refuse variables that scripts may already set:
# LAZARUS_PROJECT, for example, looks like a misspelling of LAZARUS_PROTECT.
_CHECKED_FOR_MISSPELLING = (
    "provider model thinking_effort account idle_timeout allow_download loop_token_limit verbose"
    " tool_output_limit_kib max_steps max_cost max_time check approve sandbox allow_network allow_write"
    " hide python pass_env mcp"
)


def load(chosen: Mapping[str, object], stored: Mapping[str, object] = {}) -> Settings:
    """The settings in force. Weakest first: the config file, the environment, `stored`, `chosen`.

    `stored` is what a resumed session remembers, and `chosen` holds flags or keywords. None means not given.
    """
    merged: _Layer = {}
    mcp_json = paths.config_dir() / "mcp.json"
    layers = {
        str(mcp_json): _layer(mcp_forms.from_json(mcp_json), str(mcp_json)),
        f"provider in {_path()}": _from_file(),
        "LAZARUS_PROVIDER": _from_environment(),
        "provider in the resumed session": _layer(stored, "the resumed session"),
        "--provider": _layer(chosen),
    }
    for layer in layers.values():
        if "provider" in layer and merged.get("provider") not in (None, layer["provider"]):
            merged.pop("model", None)
        for key, value in layer.items():
            if key in _PATH_LISTS:
                value = tuple(dict.fromkeys((*merged.get(key, ()), *value)))
            elif key in _NAMED_TABLES:
                value = merged.get(key, {}) | value
            merged[key] = value
    settings = Settings(**merged)
    if settings.provider:
        where = [where for where, layer in layers.items() if "provider" in layer][-1]
        _choice("provider", settings.provider, provider_names(settings), where)
    return settings


def provider_names(settings: Settings) -> tuple[str, ...]:
    """The built-in providers, and then the user's."""
    return tuple(PROVIDERS | settings.providers)


def save(changes: Mapping[str, object]) -> Path:
    """Set these settings in the config file, or remove those that are None. The rest stays as it is written.

    A table is merged into the one that the file has. Returns the file's path.
    """
    import tomlkit

    path = _path()
    _from_file()  # A file with a mistake is left for its owner to mend.
    document = tomlkit.parse(_read_text(path).text if os.path.lexists(path) else "")
    _merge(document, changes)
    text = tomlkit.dumps(document)
    _checked(_parse(text, path), path)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        target = path.resolve()
        temporary = target.with_name(f"{target.name}.{os.getpid()}.new")
        temporary.touch(target.stat().st_mode if target.exists() else 0o600)
        temporary.write_text(text, encoding="utf-8")
        temporary.replace(target)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
    return path


def _merge(table: Any, changes: Mapping[str, object]) -> None:
    for name, value in changes.items():
        key = next((key for key in table if _snake_case(key) == _snake_case(name)), name)
        if value is None:
            table.pop(key, None)
        elif isinstance(value, Mapping) and key in table:
            _merge(table[key], cast("Mapping[str, object]", value))
        else:
            table[key] = value


def _path() -> Path:
    return paths.config_dir() / "config.toml"


def _from_file() -> _Layer:
    path = _path()
    if not os.path.lexists(path):
        return {}
    file = _read_text(path)
    table = _parse(file.text, path)
    # A wrong guess does no harm in a comment, but it would turn a path to hide into another path.
    if file.guessed and not str(table).isascii():
        raise UsageError(
            f"{path} is not in UTF-8, so some of its characters are ambiguous. Save it as UTF-8."
        )
    return _checked(table, path)


def _checked(table: dict[str, Any], path: Path) -> _Layer:
    for key in [key for key in table if _snake_case(key) == "version"]:
        version = _convert("version", table.pop(key), Count, f"version in {path}")
        if version > _VERSION:
            raise UsageError(
                f"{path} is in format version {version}, and this release reads version {_VERSION}. "
                "Upgrade Lazarus."
            )
    return _layer(mcp_forms.from_toml(table, path), str(path))


def _read_text(path: Path) -> decoding.Decoded:
    try:
        file = decoding.read(path, _FILE_LIMIT)
        if file.cut:
            raise decoding.UnreadableError("it is larger than 1 MiB")
    except decoding.UnreadableError as error:
        raise UsageError(f"Cannot use {path}: {error}. Mend it or remove it.") from None
    # Text copied from a web page has no-break spaces. Those after a quote may be meant.
    text = re.sub(r"""(?m)^[^"'\n]+""", lambda start: start[0].replace("\xa0", " "), file.text)
    return msgspec.structs.replace(file, text=text)


def _parse(text: str, path: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f'{path} is not valid TOML: {error}. Write key = "text" with plain spaces and straight quotes, '
            "and true or false in lower case. JSON with mcpServers goes in mcp.json, in the same folder."
        ) from None


def _from_environment() -> _Layer:
    layer: _Layer = {}
    for name, value in os.environ.items():
        if not name.startswith("LAZARUS_") or not value.strip():
            continue
        key = _snake_case(name.removeprefix("LAZARUS_"))
        if get_origin(_TYPES.get(key)) in (tuple, dict):
            raise UsageError(f"{name} is not read. Unset it, and set {key} in config.toml.")
        if key in _TYPES:
            layer[key] = _convert(key, value, _TYPES[key], name)
        # Only a near miss is refused, since scripts around Lazarus have LAZARUS_ variables of their own.
        elif nearest := _nearest(key, _CHECKED_FOR_MISSPELLING.split(), cutoff=0.8):
            raise UsageError(f"Unknown variable {name}. Did you mean LAZARUS_{nearest.upper()}?")
    return layer


def _layer(given: Mapping[str, object], source: str = "", types: Mapping[str, Any] = _TYPES) -> _Layer:
    """Check and convert the settings in `given`. Without a `source`, they came from flags."""
    layer: _Layer = {}
    for name, value in given.items():
        key = _snake_case(name)
        where = f"{key} in {source}" if source else "--" + key.replace("_", "-")
        if key not in types:
            place = f" in {source}" if source else ""
            raise UsageError(f"Unknown setting {name!r}{place}. {_advice(key, types)}")
        if key in layer:
            raise UsageError(f"{where} is set twice. Remove one.")
        if value is None:
            continue
        if key == "mcp":
            servers = _table(value, where).items()
            layer[key] = {
                n: _server(table, f"[mcp.{n}] of {source or 'the options'}") for n, table in servers
            }
        elif key == "providers":
            tables = {_provider_name(n): table for n, table in _table(value, where).items()}
            layer[key] = {
                n: _endpoint(table, n, f"[providers.{n}] of {source or 'the options'}")
                for n, table in tables.items()
            }
        elif key == "prices":
            layer[key] = _prices(value, where)
        elif key == "provider":
            layer[key] = _provider_name(_convert(key, value, Text, where))
        else:
            layer[key] = _convert(key, value, types[key], where)
    return layer


def _advice(key: str, known: Collection[str]) -> str:
    if key in _TYPES:
        return "Move it above the first [table]."
    if key == "key" or key.endswith(("api_key", "token")):
        return (
            "Keys come from environment variables, key_env, key_command or `lazarus auth login --provider`."
        )
    if key.endswith("base_url") and key not in known:
        return "Set base_url under a heading such as [providers.mine]."
    nearest = _nearest(key, known)
    return f"Did you mean {nearest}?" if nearest else f"The settings are {', '.join(known)}."


def _server(value: object, source: str) -> McpServer:
    server = McpServer(**_fields(value, source, McpServer))
    if (server.command is None) == (server.url is None):
        raise UsageError(f"{source} needs exactly one of command and url.")
    if server.url and not server.url.lower().startswith(("http://", "https://", "$")):
        raise UsageError(f"url in {source} must start with http:// or https://.")
    return server


def _endpoint(value: object, name: str, source: str) -> Endpoint:
    endpoint = Endpoint(**_fields(value, source, Endpoint))
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]{0,63}", name):
        raise UsageError(f"{source} needs a name of up to 64 letters, digits, dots and dashes.")
    if name not in PROVIDERS and not (endpoint.api and endpoint.base_url):
        raise UsageError(f"{source} needs api (chat, responses, anthropic or gemini) and base_url.")
    if name in ("chatgpt", "local") and endpoint != Endpoint(model=endpoint.model):
        raise UsageError(f"{source} takes only model. Give another server a name of its own.")
    if endpoint.key_env and endpoint.key_command:
        raise UsageError(f"{source} has both key_env and key_command. Remove one.")
    # The value is not shown, as it is likely to be the key.
    if endpoint.key_env and not re.fullmatch(_VARIABLE_NAME, endpoint.key_env):
        raise UsageError(
            f"key_env in {source} must be the name of a variable, such as MY_KEY, and not a key."
        )
    return endpoint


def _prices(value: object, source: str) -> Prices:
    given = _fields(value, source, Prices)
    if not {"input", "output"} <= given.keys():
        raise UsageError(f"{source} needs input and output, in USD per million tokens.")
    return Prices(**given)


def _fields(value: object, source: str, kind: type[msgspec.Struct]) -> _Layer:
    if isinstance(value, kind):
        value = msgspec.structs.asdict(value)
    return _layer(_table(value, source), source, kind.__annotations__)


def _provider_name(name: str) -> str:
    word = _snake_case(name).replace("_", "-")
    return "google" if word == "gemini" else word


def _table(value: object, where: str) -> Mapping[str, object]:
    if not isinstance(value, Mapping):
        raise UsageError(f"{where} must be a table, under a heading such as [mcp.git] or [providers.mine].")
    return cast("Mapping[str, object]", value)


def _convert(key: str, value: object, kind: Any, where: str) -> Any:
    if get_origin(kind) is Union:  # `X | None`
        kind = get_args(kind)[0]
    if get_origin(kind) is Literal:
        return _choice(key, value, get_args(kind), where)
    normalize, complaint = _KINDS[kind]
    try:
        return _resolve_paths(key, msgspec.convert(normalize(value), kind))
    except ValueError:
        raise UsageError(complaint.format(where=where, value=_shown(value))) from None


def _choice(key: str, value: object, choices: tuple[str, ...], where: str) -> str:
    word = _snake_case(str(value)).replace("_", "-")
    if word in choices:
        return word
    if (key, word) == ("provider", "codex"):
        raise UsageError(
            f"{where}: there is no provider codex. To use a ChatGPT plan, run `lazarus auth login` "
            "and choose the provider chatgpt."
        )
    nearest = _nearest(word, choices)
    advice = f" Did you mean {nearest}?" if nearest else ""
    raise UsageError(f"{where} must be one of {', '.join(choices)}, not {_shown(value)}.{advice}")


def _resolve_paths(key: str, value: Any) -> Any:
    """Make paths absolute, so that a session can be resumed from another folder."""
    if key in _PATH_LISTS:
        # What a link led to stays hidden on resume, even if a cell has changed the link since.
        absolute = os.path.realpath if key == "hide" else os.path.abspath
        return tuple(absolute(os.path.expanduser(path)) for path in value)
    if key == "python":  # Links are not followed, because a virtual environment's interpreter is one.
        import shutil

        name = os.path.expanduser(str(value))
        return os.path.abspath(name if os.path.lexists(name) else shutil.which(name) or name)
    return os.path.expanduser(value) if key == "command" else value


def _switch(value: object) -> bool | None:
    return _SWITCH_WORDS.get(str(value).strip().lower())


def _number(value: object) -> float:
    number = float(str(value))
    return int(number) if number.is_integer() else number


def _seconds(value: object) -> float:
    if match := _DURATION.fullmatch(str(value).strip().lower()):
        days, hours, minutes, seconds = map(float, match.groups("0"))
        return 86400 * days + 3600 * hours + 60 * minutes + seconds
    return _number(value)


def _text(value: object) -> object:
    return str(value).strip() if isinstance(value, str | Path) else value


def _texts(value: object) -> list[object]:
    items = cast("list[object]", value) if isinstance(value, list | tuple) else [value]
    return [_text(item) for item in items]


# For each type: how to tidy what people type before msgspec checks it, and what to say if it is refused.
# The last three don't show the value, because an argument, a header or a variable may hold a secret.
_KINDS: dict[Any, tuple[Callable[[object], object], str]] = {
    bool: (_switch, "{where} must be true or false, not {value}."),
    Count: (_number, "{where} must be a whole number above zero, not {value}."),
    Amount: (_number, "{where} must be a number above zero, not {value}."),
    Seconds: (_seconds, "{where} must be a time (90s, 10m, 1h30m, 2d or seconds) above zero, not {value}."),
    Number: (_number, "{where} must be a finite number, not {value}."),
    SecondsOrZero: (_seconds, "{where} must be a time (90s, 10m, 1h30m, 2d or seconds) or 0, not {value}."),
    Price: (_number, "{where} must be a price in USD per million tokens, not {value}."),
    Text: (_text, "{where} must be text that is not empty, not {value}."),
    Texts: (_texts, "Each entry of {where} must be text that is not empty, not {value}."),
    tuple[str, ...]: (lambda value: value, '{where} must be a list of quoted values, such as ["a", "b"].'),
    dict[str, str]: (lambda value: value, '{where} must be a table of quoted values: {{ NAME = "a" }}.'),
    dict[str, Any]: (lambda value: value, "{where} must be a table: {{ top_k = 20 }}."),
}


def _snake_case(name: str) -> str:
    return "_".join(name.lower().replace("-", " ").split())


def _nearest(word: str, known: Collection[str], cutoff: float = 0.6) -> str | None:
    import difflib

    return next(iter(difflib.get_close_matches(word, list(known), 1, cutoff)), None)


def _shown(value: object) -> str:
    shown = repr(value)
    return shown if len(shown) <= 60 else shown[:57] + "..."
