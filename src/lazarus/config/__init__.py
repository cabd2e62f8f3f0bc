"""Turning the config file, the environment and the flags into `Settings`.

Each source is read and checked by itself, so that a mistake is named with its place. They are merged last.
No settings file in a repository is read: a clone must not be able to redirect keys or start programs.
"""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from msgspec.structs import asdict, replace

from lazarus.config import checking, mcp_forms
from lazarus.config.checking import ENVIRONMENT, FLAGS, Layer, snake_case
from lazarus.data import decoding, paths
from lazarus.data.errors import UsageError
from lazarus.data.providers import PROVIDERS
from lazarus.data.settings import LOCAL, Settings

_VERSION = 2
_FILE_LIMIT = 2**20
_LISTS_THAT_ADD_UP = ("allow_write", "hide")
_WITH_VARIABLE = [key for key, default in asdict(Settings()).items() if not isinstance(default, tuple | dict)]


def load(chosen: Mapping[str, object], stored: Mapping[str, object] = {}) -> Settings:
    """The settings in force. Weakest first: the config file, the environment, `stored`, `chosen`.

    `stored` is what a resumed session remembers, and `chosen` holds flags or keywords. None means not given.
    """
    mcp_json = paths.config_dir() / "mcp.json"
    layers = {
        str(mcp_json): _from_mcp_json(mcp_json),
        str(_path()): _from_config_file(),
        ENVIRONMENT: _from_environment(),
        "the resumed session": checking.checked(stored, "the resumed session"),
        FLAGS: checking.checked(chosen, FLAGS),
    }
    merged: Layer = {}
    is_local = [LOCAL, *(layer["on"] for layer in layers.values() if "on" in layer)][-1] == LOCAL
    for layer in layers.values():
        if "provider" in layer and merged.get("provider") not in (None, layer["provider"]):
            merged.pop("model", None)
        for key, value in layer.items():
            if key in paths.PATH_SETTINGS and is_local:  # Only the far side can resolve its own paths.
                value = paths.resolve_setting(key, value)
            if key in _LISTS_THAT_ADD_UP:
                value = tuple(dict.fromkeys((*merged.get(key, ()), *value)))
            elif isinstance(value, dict):
                value = merged.get(key, {}) | value
            merged[key] = value
    settings = Settings(**merged)
    fallbacks = [] if "none" in settings.fallback else [each.partition("/")[0] for each in settings.fallback]
    for key, names in (
        ("provider", [settings.provider] if settings.provider else []),
        ("fallback", fallbacks),
    ):
        for name in names:
            if name not in provider_names(settings):
                source = [source for source, layer in layers.items() if key in layer][-1]
                place = checking.place_of(key, source)
                raise _unknown_provider(
                    name, settings, place if key == "provider" else f"The provider of {place}"
                )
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
    _from_config_file()  # A file with a mistake is left for its owner to mend.
    document = tomlkit.parse(_read(path).text if os.path.lexists(path) else "")
    _merge(document, changes)
    text = tomlkit.dumps(document)
    _from_toml(_parse(text, path), path)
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
        key = next((key for key in table if snake_case(key) == snake_case(name)), name)
        if value is None:
            table.pop(key, None)
        elif isinstance(value, Mapping) and key in table:
            _merge(table[key], cast("Mapping[str, object]", value))
        else:
            table[key] = value


def _path() -> Path:
    return paths.config_dir() / "config.toml"


def _from_mcp_json(path: Path) -> Layer:
    if not os.path.lexists(path):
        return {}
    file = _read(path)
    table = mcp_forms.from_json(file.text, path)
    _refuse_guessed_characters(file, table, path)
    return checking.checked(table, str(path))


def _from_config_file() -> Layer:
    path = _path()
    if not os.path.lexists(path):
        return {}
    file = _read(path)
    table = _parse(file.text, path)
    _refuse_guessed_characters(file, table, path)
    return _from_toml(table, path)


def _read(path: Path) -> decoding.Decoded:
    try:
        file = decoding.read(path, _FILE_LIMIT)
        if file.cut:
            raise decoding.UnreadableError("it is larger than 1 MiB")
    except decoding.UnreadableError as error:
        raise UsageError(f"Cannot use {path}: {error}. Mend it or remove it.") from None
    # Text copied from a web page has no-break spaces. Those after a quote may be meant.
    text = re.sub(r"""(?m)^[^"'\n]+""", lambda start: start[0].replace("\xa0", " "), file.text)
    return replace(file, text=text)


def _refuse_guessed_characters(file: decoding.Decoded, table: Layer, path: Path) -> None:
    """A wrong guess does no harm in a comment, but it would turn a path to hide into another path."""
    if file.guessed and not str(table).isascii():
        raise UsageError(
            f"{path} is not in UTF-8, so some of its characters are ambiguous. Save it as UTF-8."
        )


def _parse(text: str, path: Path) -> Layer:
    import tomllib

    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        if pasted := re.search(r'(?m)^[ \t]*(\{|"[^"\n]*"[ \t]*:)', text):
            line = text.count("\n", 0, pasted.start()) + 1
            raise UsageError(
                f"{path} has JSON at line {line}, but it is a TOML file. JSON with mcpServers goes in "
                "mcp.json, in the same folder. Here, write a heading [mcp.NAME], and under it "
                'command = "npx" and args = ["-y", "PACKAGE"].'
            ) from None
        raise UsageError(
            f'{path} is not valid TOML: {error}. Write key = "text" with plain spaces and straight quotes, '
            "and true or false in lower case."
        ) from None


def _from_toml(table: Layer, path: Path) -> Layer:
    for key in [key for key in table if snake_case(key) == "version"]:
        version = table.pop(key)
        if str(version).strip() not in map(str, range(1, _VERSION + 1)):
            raise UsageError(
                f"{path} is in format version {version!s:.20}, and this release reads versions 1 to "
                f"{_VERSION}. Upgrade Lazarus."
            )
    return checking.checked(mcp_forms.from_toml(table, path), str(path))


def _from_environment() -> Layer:
    given: Layer = {}
    for name, value in os.environ.items():
        if not name.startswith("LAZARUS_") or not value.strip():
            continue
        key = snake_case(name.removeprefix("LAZARUS_"))
        if key in _WITH_VARIABLE:
            given[key] = value
        elif key in Settings.__struct_fields__:
            raise UsageError(f"{name} is not read. Unset it, and set {key} in config.toml.")
        elif meant := _misspelt_setting(key, value):
            raise UsageError(f"Unknown variable {name}. Did you mean LAZARUS_{meant.upper()}?")
    return checking.checked(given, ENVIRONMENT)


def _misspelt_setting(key: str, value: str) -> str | None:
    """The setting that has nearly the same letters as `key`, and that would accept `value`.

    The test is narrow, because scripts around Lazarus have variables of their own, such as LAZARUS_STORE.
    """
    from difflib import SequenceMatcher

    for setting in _WITH_VARIABLE:
        if SequenceMatcher(None, key, setting).quick_ratio() > 0.92:
            with suppress(UsageError):
                checking.checked({setting: value}, ENVIRONMENT)
                return setting
    return None


def _unknown_provider(name: str, settings: Settings, place: str) -> UsageError:
    if name == "codex":
        return UsageError(
            f"{place}: there is no provider codex. To use a ChatGPT plan, run `lazarus auth login` "
            "and choose the provider chatgpt."
        )
    return UsageError(checking.not_among(place, name, provider_names(settings)))
