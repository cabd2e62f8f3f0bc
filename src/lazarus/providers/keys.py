"""Where a provider's key comes from: a variable, keys.json, or a command that prints it."""

import os
import time
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, field

from lazarus.data import masking
from lazarus.data.errors import UsageError
from lazarus.data.paths import search_path
from lazarus.data.providers import PROVIDERS, ProviderFacts
from lazarus.data.settings import Settings
from lazarus.data.text import one_line, plain
from lazarus.providers.base import POLL, Cancelled, raise_if_cancelled
from lazarus.providers.chatgpt import mask_stored_tokens
from lazarus.providers.private_file import FileContents, PrivateFile

_COMMAND_TIMEOUT = 120
_LONGEST_KEY = 16_384


class _StoredKey(Struct):
    key: str


class _Keys(FileContents):
    providers: dict[str, _StoredKey] = field(default_factory=dict[str, _StoredKey])


class Key(Struct, frozen=True):
    """`source` says where it came from, in words for the user."""

    value: str = ""
    source: str = ""


FILE = PrivateFile("keys.json", _Keys, version=1)


def mask_stored_secrets() -> None:
    FILE.mask()
    mask_stored_tokens()


def mask_all(settings: Settings) -> None:
    """Mask the keys in the environment and the settings too, of whichever provider."""
    for name in settings.key_variables:
        masking.register(os.environ.get(name))
    urls = [os.environ.get(facts.url_variable, "") for facts in PROVIDERS.values()]
    urls += [table.base_url or "" for table in settings.providers.values()]
    for url in urls:
        for secret in masking.in_endpoint_url(url):
            masking.register(secret)
    for table in settings.providers.values():
        for value in table.secret_headers:
            if "${" not in value:
                masking.register(value.rpartition(" ")[2])
    mask_stored_secrets()


def stored() -> list[str]:
    """The names of the providers that have a stored key."""
    return list(FILE.read().providers)


def store(provider: str, typed: str) -> None:
    """Keep a key that was typed or pasted, perhaps with its quotes or its variable's name."""
    key = plain(typed).strip().removeprefix("export ")
    name, _, rest = key.partition("=")
    key = (rest if name.endswith(("_KEY", "_TOKEN")) else key).strip("\"'")
    if not key:
        raise UsageError("No key was given.")
    entry = _StoredKey(_checked(key, "That").value)
    with FILE.locked() as keys:
        keys.providers[provider] = entry
        FILE.write(keys)


def forget(provider: str) -> bool:
    """Remove a stored key, and return whether there was one."""
    with FILE.locked() as keys:
        if removed := keys.providers.pop(provider, None):
            FILE.write(keys)
    return removed is not None


def has_command(provider: str, settings: Settings) -> bool:
    """Whether the provider's key comes from `key_command`, which wins over any other."""
    return provider in settings.providers and bool(settings.providers[provider].key_command)


def variable_in_use(facts: ProviderFacts) -> str:
    """The variable that holds the provider's key, if any does. It wins over a stored key."""
    return next((name for name in facts.key_variables if os.environ.get(name, "").strip()), "")


def find(facts: ProviderFacts) -> Key:
    if variable := variable_in_use(facts):
        return _checked(os.environ[variable], variable)
    entry = FILE.read().providers.get(facts.name)
    return _checked(entry.key, "the stored key") if entry else Key()


def from_command(command: str, avoided: list[Path], cancelled: Cancelled) -> Key:
    """The first line that `command` prints. No program in the `avoided` folders is found by its name."""
    import signal

    from lazarus.worker import programs

    deadline, pipe = time.monotonic() + _COMMAND_TIMEOUT, programs.PIPE
    environment = os.environ | {"PATH": search_path(*avoided)}
    with programs.start(
        ["/bin/sh", "-c", command],
        stdout=pipe,
        stderr=pipe,
        start_new_session=True,
        cwd="/",
        env=environment,
    ) as process:
        output = None
        try:
            while output is None:
                raise_if_cancelled(cancelled)
                if time.monotonic() > deadline:
                    raise UsageError(f"key_command gave no key in {_COMMAND_TIMEOUT} s.", "auth")
                with suppress(programs.TimeoutExpired):
                    output = process.communicate(timeout=POLL)
        except BaseException:
            programs.signal_group(process.pid, signal.SIGKILL)
            raise
    printed, complaint = (stream.decode(errors="replace").strip() for stream in output)
    if process.returncode or not printed:
        said = one_line(masking.mask(complaint)[-300:], 300) or "It gave no reason."
        raise UsageError(f"key_command gave no key (status {process.returncode}). {said}", "auth")
    return _checked(printed.splitlines()[0], "the output of key_command")


def _checked(key: str, source: str) -> Key:
    masking.register(key := key.strip())
    if len(key) > _LONGEST_KEY or not all("!" <= character <= "~" for character in key):
        subject = source[0].upper() + source[1:] if " " in source else source
        raise UsageError(f"{subject} holds a space or a character that no key has. Copy the key again.")
    return Key(key, source)
