"""What the agent asks of a model's provider."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from msgspec import Struct

from lazarus.data.errors import InterruptError
from lazarus.data.messages import Reply, Request, Usage
from lazarus.events import Emit as Emit

Cancelled = Callable[[], bool]

POLL = 0.025
"""How often every wait checks `cancelled`, in seconds."""
REASONING_DROPPED = "earlier reasoning is left out"
SMALL_WINDOW = 16_000


def small_window_warning(window: int) -> str:
    return (
        f"The model's context window of {window:,} tokens is too small for real work. Raise it in the server"
        " (Ollama: OLLAMA_CONTEXT_LENGTH; llama.cpp: LLAMA_ARG_CTX_SIZE)."
    )


class ModelInfo(Struct, frozen=True):
    """`window` is in tokens, and prices are in USD per million tokens."""

    id: str
    name: str = ""
    window: int | None = None
    input_price: float | None = None
    output_price: float | None = None


class Provider(ABC):
    """One model at one provider. Use it from one thread at a time."""

    name: str
    model: str
    reports_cost = False
    """Whether every reply says what it was billed, so that no price need be known."""
    cache_lifetime: float | None = None
    """Seconds for which an unused prompt stays cached, if that is known and using it starts them again."""
    seller = ""
    """Whose list prices apply, as `prices.Catalogue` takes it."""
    configured_window: int | None = None
    """The context window that the config file gives. It is known without looking anything up."""

    @property
    def label(self) -> str:
        """The provider and the model, as --fallback takes them."""
        return f"{self.name}/{self.model}".rstrip("/")

    def load(self) -> None:
        """Import what the first request needs. This uses no network, and cannot fail."""
        return

    def prepare(self, emit: Emit, cancelled: Cancelled) -> None:
        """Do any slow set-up that is still undone. Call this before every turn."""
        return

    @abstractmethod
    def complete(self, request: Request, emit: Emit, cancelled: Cancelled) -> Reply:
        """Make one attempt at a whole reply, emitting its deltas on the way. Call it in `retry.retrying`.

        Raises `InterruptError` soon after `cancelled()` turns true, and `ProviderError` if the attempt fails.
        A reply lacks both text and calls only if it has a `flaw`, or its `stop` is not "end".
        """

    @abstractmethod
    def sibling(self) -> "Provider":
        """The same model on a connection of its own, for another thread. Closing it leaves this one open."""

    def refresh_cache(self, request: Request, cancelled: Cancelled) -> Reply | None:
        """Send `request` once more, asking for as little output as can be. None if that failed."""
        return None

    def models(self, emit: Emit, cancelled: Cancelled) -> list[ModelInfo]:
        """What the provider offers, in its own order."""
        return []

    def adaptations(self) -> list[str]:
        """How requests have been changed because the server refused them, in a few words each."""
        return []

    @abstractmethod
    def context_window(self) -> int | None:
        """In tokens, if known. The first call may block for a moment."""

    def dearer_above(self) -> int | None:
        """The number of input tokens past which the price rises, if it does."""
        return None

    def cost(self, usage: Usage, service_tier: str = "", served_by: str = "") -> float | None:
        """The price of one call in USD, if known. The first call may block for a moment."""
        return None

    def cost_of(self, reply: Reply) -> float | None:
        if reply.billed is not None:
            return reply.billed
        return self.cost(reply.usage, reply.service_tier, reply.served_by)

    @abstractmethod
    def close(self) -> None:
        """Close connections and stop processes."""


def raise_if_cancelled(cancelled: Cancelled) -> None:
    if cancelled():
        raise InterruptError("Interrupted.")


def pause(seconds: float, cancelled: Cancelled) -> None:
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        raise_if_cancelled(cancelled)
        time.sleep(min(left, POLL))
