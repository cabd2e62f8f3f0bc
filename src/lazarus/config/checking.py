"""Checking the settings that one source gives.

People type a setting in many ways (`MAX-STEPS = "7"`, `yes`, `1h30m`). So keys and values are first tidied,
and `msgspec.convert` then checks them against the types in `data/settings.py`. Both the tidying and the
error messages follow from a field's type, so a new setting needs no change here.
"""

import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin

import msgspec
from msgspec import Struct, inspect

from lazarus.data.errors import UsageError
from lazarus.data.providers import PROVIDERS
from lazarus.data.settings import Endpoint, McpServer, Settings, Texts

_DURATION = re.compile(r"\s*".join(rf"(?:([\d.]+)\s*{unit})?" for unit in ("d", "h", "m(?:in)?", "s")))
_TRUE_WORDS, _FALSE_WORDS = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
_SWITCH_WORDS = dict.fromkeys(_TRUE_WORDS, True) | dict.fromkeys(_FALSE_WORDS, False)
# A long run of letters and digits is a sign of a key.
_VARIABLE_NAME = r"(?a)(?!.*(?=[A-Za-z]*\d)[A-Za-z\d]{20})[A-Za-z_]\w{0,63}"

FLAGS, ENVIRONMENT = "the options", "the environment"
"""Two sources that name a setting in their own way. Any other source is a file or a table."""

Layer = dict[str, Any]
_StructT = TypeVar("_StructT", bound=Struct)


def _field_types(struct: inspect.Type) -> dict[str, inspect.Type]:
    """The type of each field. For an optional field, it is the type without None."""
    fields = cast("inspect.StructType", struct).fields
    return {f.name: f.type.types[0] if isinstance(f.type, inspect.UnionType) else f.type for f in fields}


_SETTING_TYPES = _field_types(inspect.type_info(Settings))


def checked(given: Mapping[str, object], source: str) -> Layer:
    """The settings that one source gives, checked."""
    tidied = _tidy_table(given, _SETTING_TYPES, source)
    settings = _convert(tidied, Settings, source)
    return {key: _resolved(key, getattr(settings, key)) for key in tidied}


def _tidy_table(given: Mapping[str, object], types: Mapping[str, inspect.Type], source: str) -> Layer:
    table: Layer = {}
    for name, value in given.items():
        key = snake_case(name)
        if key not in types:
            place = "" if source == FLAGS else f" in {source}"
            raise UsageError(f"Unknown setting {name!r}{place}. {_advice(key, types)}")
        if key in table:
            raise UsageError(f"{place_of(key, source)} is set twice. Remove one.")
        if value is not None:
            table[key] = _tidy(value, types[key], key, source)
    return table


def _tidy(value: Any, kind: inspect.Type, key: str, source: str) -> object:
    """What was typed, in the form that `kind` expects. A value that makes no sense is left as it is."""
    word = str(value).strip().lower()
    match kind:
        case inspect.Metadata(extra={"is_duration": True}) if word and (parts := _DURATION.fullmatch(word)):
            with suppress(ValueError):
                days, hours, minutes, seconds = map(float, parts.groups("0"))
                return 86400 * days + 3600 * hours + 60 * minutes + seconds
        case inspect.Metadata():
            return _tidy(value, kind.type, key, source)
        case inspect.IntType() | inspect.FloatType():
            with suppress(ValueError):
                return int(float(word)) if float(word).is_integer() else float(word)
        case inspect.BoolType():
            return _SWITCH_WORDS.get(word, value)
        case inspect.LiteralType():
            return _kebab_case(word)
        case inspect.StrType() if isinstance(value, str | Path):
            return str(value).strip()
        case inspect.VarTupleType(item_type=inspect.Metadata()):  # `Texts`, for which one text will do.
            items = cast("list[object]", value) if isinstance(value, list | tuple) else [value]
            return [_tidy(item, kind.item_type, key, source) for item in items]
        case inspect.StructType():
            return _struct(value, kind, place_of(key, source))
        case inspect.DictType(value_type=inspect.StructType() as entry):
            tables = _mapping(value, place_of(key, source)).items()
            return {
                name: _struct(table, entry, f"[{key}.{name}] of {source}", name) for name, table in tables
            }
        case _:
            pass
    return value


def _struct(value: object, kind: inspect.StructType, source: str, name: str = "") -> Struct:
    """A table inside the settings. It is converted by itself, as msgspec's errors don't name a dict's key."""
    given = msgspec.structs.asdict(value) if isinstance(value, Struct) else _mapping(value, source)
    table = _tidy_table(given, _field_types(kind), source)
    if required := [field.name for field in kind.fields if field.required and field.name not in table]:
        raise UsageError(f"{source} needs {' and '.join(required)}.")
    struct = _convert(table, kind.cls, source)
    if isinstance(struct, Endpoint):
        _check_endpoint(struct, _provider_name(name), source)
    if isinstance(struct, McpServer):
        _check_server(struct, source)
        return msgspec.structs.replace(struct, command=struct.command and os.path.expanduser(struct.command))
    return struct


def _mapping(value: object, place: str) -> Mapping[str, object]:
    if not isinstance(value, Mapping):
        raise UsageError(f"{place} must be a table, under a heading such as [mcp.git] or [providers.mine].")
    return cast("Mapping[str, object]", value)


def _convert(table: Layer, cls: type[_StructT], source: str) -> _StructT:
    try:
        return msgspec.convert(table, cls)
    except msgspec.ValidationError as error:
        key = re.findall(r"`\$\.(\w+)", str(error))[-1]
        raise UsageError(_complaint(place_of(key, source), cls.__annotations__[key], table[key])) from None


def _resolved(key: str, value: Any) -> Any:
    """Give providers their usual names."""
    match key:
        case "provider":
            return _provider_name(value)
        case "fallback":  # A model's own name may have slashes too.
            parts = (entry.partition("/") for entry in value)
            return tuple(_provider_name(name) + slash + model.strip() for name, slash, model in parts)
        case "providers":
            return {_provider_name(name): endpoint for name, endpoint in value.items()}
        case _:
            return value


def _check_server(server: McpServer, source: str) -> None:
    if (server.command is None) == (server.url is None):
        raise UsageError(f"{source} needs exactly one of command and url.")
    if server.url and not server.url.lower().startswith(("http://", "https://", "$")):
        raise UsageError(f"url in {source} must start with http:// or https://.")


def _check_endpoint(endpoint: Endpoint, name: str, source: str) -> None:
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


def _provider_name(name: str) -> str:
    word = _kebab_case(name)
    return "google" if word == "gemini" else word


def snake_case(name: str) -> str:
    return "_".join(name.lower().replace("-", " ").split())


def _kebab_case(name: str) -> str:
    return snake_case(name).replace("_", "-")


# Messages


def place_of(key: str, source: str) -> str:
    """A setting, named as the user wrote it."""
    if source == FLAGS:
        return f"--{_kebab_case(key)}"
    return f"LAZARUS_{key.upper()}" if source == ENVIRONMENT else f"{key} in {source}"


def _complaint(place: str, annotation: Any, value: object) -> str:
    if get_origin(annotation) is Union:  # `X | None`
        annotation = get_args(annotation)[0]
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return f"{place} must be {arguments[1].description}, not {_shown(value)}."
    if origin is Literal:
        return not_among(place, str(value), arguments)
    if annotation is bool:
        return f"{place} must be true or false, not {_shown(value)}."
    if annotation == Texts:
        return f"Each entry of {place} must be text that is not empty, not {_shown(value)}."
    # The other values are not shown, because an argument, a header or a variable may hold a secret.
    if origin is tuple:
        return f'{place} must be a list of quoted values, such as ["a", "b"].'
    return f'{place} must be a table, such as {{ NAME = "a" }}.'


def not_among(place: str, word: str, choices: Collection[str]) -> str:
    nearest = _nearest(word, choices)
    advice = f" Did you mean {nearest}?" if nearest else ""
    return f"{place} must be one of {', '.join(choices)}, not {_shown(word)}.{advice}"


def _advice(key: str, known: Collection[str]) -> str:
    if key in _SETTING_TYPES:
        return "Move it above the first [table]."
    if key == "key" or key.endswith(("api_key", "token")):
        return (
            "Keys come from environment variables, key_env, key_command or `lazarus auth login --provider`."
        )
    if key.endswith("base_url") and key not in known:
        return "Set base_url under a heading such as [providers.mine]."
    nearest = _nearest(key, known)
    return f"Did you mean {nearest}?" if nearest else f"The settings are {', '.join(known)}."


def _nearest(word: str, known: Collection[str]) -> str | None:
    import difflib

    return next(iter(difflib.get_close_matches(word, list(known), 1)), None)


def _shown(value: object) -> str:
    shown = repr(value)
    return shown if len(shown) <= 60 else shown[:57] + "..."
