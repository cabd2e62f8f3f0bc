"""A versioned JSON file of secrets in the config folder, which only its owner can read.

Reading takes no lock, because the file is only ever replaced whole. Changes are made inside `locked`.
"""

import os
import re
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from lazarus.data import masking
from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.paths import config_dir
from lazarus.providers.base import Cancelled, raise_if_cancelled
from lazarus.system.locks import wait_for_lock

# Longer than a refresh of ChatGPT's tokens, with all its retries, can hold the lock.
LOCK_PATIENCE = 300.0


class FileContents(Struct):
    version: int


T = TypeVar("T", bound=FileContents)


class PrivateFile(Generic[T]):
    """Secrets must be in fields that are named `key` or end in `_token`, where masking finds them."""

    def __init__(self, name: str, kind: type[T], version: int) -> None:
        self._name = name
        self._kind = kind
        self._version = version

    def path(self) -> Path:
        return config_dir() / self._name

    def mask(self) -> None:
        """Mask every secret in the file from now on, even if the file is damaged."""
        with suppress(OSError, RuntimeError):  # RuntimeError: there is no home directory.
            self._contents()

    def read(self) -> T:
        path = self.path()
        try:
            data = self._contents()
            version = msgspec.json.decode(data, type=FileContents).version
            if version > self._version:
                raise UsageError(
                    f"{path} has format version {version}, which is newer than {self._version}. "
                    "Upgrade Lazarus."
                )
            return msgspec.json.decode(data, type=self._kind)
        except FileNotFoundError:
            return self._kind(self._version)
        except OSError as error:
            raise UsageError(
                f"Cannot read {path}: {error.strerror}. Check its owner and permissions."
            ) from None
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise UsageError(
                f"{path} is damaged ({error}). Repair it, or move it away and run `lazarus auth login`."
            ) from None

    def write(self, stored: T) -> None:
        """Replace the file, durably. The caller holds the lock, so nobody else uses the temporary name."""
        target = self.path().resolve()
        temporary = target.with_name(f"{target.name}.new")
        try:
            temporary.unlink(missing_ok=True)
            with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(msgspec.json.format(msgspec.json.encode(stored)) + b"\n")
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)
            folder = os.open(target.parent, os.O_RDONLY)
            with suppress(OSError):  # Not every file system can sync a folder.
                os.fsync(folder)
            os.close(folder)
        except OSError as error:
            raise self._unwritable(error) from None

    @contextmanager
    def locked(self, cancelled: Cancelled = lambda: False) -> Generator[T]:
        """Lock the file against other processes and threads, then read it."""
        try:
            config_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = os.open(self.path().resolve().with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise self._unwritable(error) from None
        try:
            try:
                acquired = wait_for_lock(lock, LOCK_PATIENCE, lambda: raise_if_cancelled(cancelled))
            except OSError as error:
                raise self._unwritable(error) from None
            if not acquired:
                raise LazarusError(
                    f"Another Lazarus keeps {self.path()} locked. Resume or end it, then try again."
                )
            yield self.read()
        finally:
            os.close(lock)

    def _contents(self) -> bytes:
        data = self.path().read_bytes()
        for secret in re.findall(rb'(?:_token|"key)"\s*:\s*"([^"]+)', data):
            masking.register(secret.decode(errors="replace"))
        return data

    def _unwritable(self, error: OSError) -> LazarusError:
        return LazarusError(
            f"Cannot write {self.path()}: {error.strerror}. Check its folder's permissions and free space."
        )
