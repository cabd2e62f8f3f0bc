"""Expected failures. Each message names the cause and the way out, and is shown without a traceback.

The message is for people. Code that must tell one failure from another reads `kind`.
"""

from typing import Literal

Failure = Literal["overflow", "rejected", "refusal", "auth", "quota", "unavailable"]
"""The kinds of failure of a model call."""
ErrorKind = Literal[Failure, "length", "usage", "no_model", "no_progress", "journal", "internal", "other"]


class LazarusError(Exception):
    """Something failed that Lazarus can explain. The command exits with status 1."""

    def __init__(self, message: str = "", kind: ErrorKind = "other") -> None:
        super().__init__(message)
        self.kind: ErrorKind = kind


class UsageError(LazarusError):
    """Wrong usage or set-up. The command exits with status 2."""


class NoCredentialsError(UsageError):
    """There is no way to reach a model yet. If a provider was chosen, `cause` says what it lacks."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message, "auth")
        self.cause = cause


class DownloadNeededError(UsageError):
    """The local model is not on disk, and `allow_download` is not set. `cause` says which, and its size."""

    def __init__(self, message: str, cause: str) -> None:
        super().__init__(message)
        self.cause = cause

    @property
    def question(self) -> str:
        return f"{self.cause} Download it?"


class ProviderError(LazarusError):
    """A request to a provider failed.

    `kind` is "overflow" when the history is too long (`window` is the real size, if the server named it),
    "refusal" when a policy blocks the request, and "rejected" for any other objection to its content or size.
    A `transient` failure may pass if the caller waits, and `retry_at` is the Unix time at which the server
    said that it would.
    """

    def __init__(
        self,
        message: str,
        kind: Failure,
        *,
        window: int | None = None,
        transient: bool = False,
        retry_at: float | None = None,
        reason: str = "",
    ) -> None:
        super().__init__(message, kind)
        self.reason = reason or message
        """What went wrong, without advice."""
        self.window = window
        self.transient = transient
        self.retry_at = retry_at


class InterruptError(LazarusError):
    """The work in hand was cancelled."""


class StopError(LazarusError):
    """The task ends before it is done, though nothing went wrong in Lazarus or at the provider."""

    def __init__(
        self, outcome: Literal["budget", "check_failed"], message: str, kind: ErrorKind = "other"
    ) -> None:
        super().__init__(message, kind)
        self.outcome: Literal["budget", "check_failed"] = outcome
