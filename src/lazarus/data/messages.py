"""The conversation, in no provider's format. These types are stored in journals: only add to them."""

from typing import Any, Literal

from msgspec import Struct


class Image(Struct, frozen=True, omit_defaults=True):
    """Encoded pixels, and the file that holds a copy of them."""

    data: bytes
    media_type: str = "image/png"
    path: str = ""


class Usage(Struct, frozen=True):
    """Token counts. The three kinds of input do not overlap; `output` includes reasoning."""

    input_other: int = 0
    input_cache_read: int = 0
    input_cache_creation: int = 0
    output: int = 0

    @property
    def input(self) -> int:
        return self.input_other + self.input_cache_read + self.input_cache_creation

    @property
    def total(self) -> int:
        return self.input + self.output

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_other + other.input_other,
            self.input_cache_read + other.input_cache_read,
            self.input_cache_creation + other.input_cache_creation,
            self.output + other.output,
        )


class ToolCall(Struct, frozen=True):
    """`id` is unique within its reply only. `arguments` is the text as it arrived, maybe not JSON."""

    id: str
    name: str
    arguments: str


class UserMessage(Struct, frozen=True, omit_defaults=True):
    text: str
    images: tuple[Image, ...] = ()


Flaw = Literal["empty", "call_as_text", "malformed_call", "paused", "recitation", "window_full"]
"""Why a reply is neither an answer nor a step, though asking again may give one."""


class Reply(Struct, frozen=True, omit_defaults=True):
    """One whole answer of a model. A reply whose `stop` is not "end" has no calls.

    `native` is plain JSON that only the wire named by `origin` understands: signatures, encrypted
    reasoning, the order of blocks. It goes back there unchanged, and nowhere else. It is None once
    the history before it has been edited, because providers bind signatures to that history.
    """

    text: str = ""
    thinking: str = ""
    calls: tuple[ToolCall, ...] = ()
    stop: Literal["end", "length", "refusal"] = "end"
    usage: Usage = Usage()
    origin: str = ""
    native: Any = None
    flaw: Flaw | None = None
    explanation: str = ""
    """The provider's reason for a refusal."""
    billed: float | None = None
    """In USD, if the provider said what it charged."""
    served_by: str = ""
    """The model that answered, if the server named another than the one that was asked."""
    service_tier: str = ""
    """Such as "flex" or "priority". It is empty for the standard tier."""


class ToolResult(Struct, frozen=True, omit_defaults=True):
    call_id: str
    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()


Message = UserMessage | Reply | ToolResult


class Tool(Struct, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]


class Request(Struct, frozen=True):
    """What a model is asked.

    The history opens with a user message and does not end with a reply. Each reply has text or calls,
    and is followed directly by one result per call, in order. User messages may follow one another.
    """

    conversation_id: str
    system: str
    tools: tuple[Tool, ...]
    history: tuple[Message, ...]
