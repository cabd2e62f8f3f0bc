"""Expected failures. Each message names the cause and the way out, and is shown without a traceback."""

from typing import Literal


class LazarusError(Exception):
    """Something failed that Lazarus can explain. The command exits with status 1."""


class UsageError(LazarusError):
    """Wrong usage or set-up. The command exits with status 2."""


class NoCredentialsError(UsageError):
    """There is no way to reach a model yet."""


Failure = Literal["overflow", "rejected", "auth", "quota", "unavailable"]


class ProviderError(LazarusError):
    """A model call failed for good: whatever retries could help have been spent.

    `kind` is "overflow" when the history is too long (`window` is the real size, if the server named it),
    and "rejected" for any other refusal of the request's content or size.
    """

    def __init__(self, message: str, kind: Failure, *, window: int | None = None) -> None:
        super().__init__(message)
        self.kind: Failure = kind
        self.window = window


class InterruptError(LazarusError):
    """The work in hand was cancelled."""
