"""What the test server's four dialects share: the steps of a script, and a request as it was seen."""

import base64
import json
import threading
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Call:
    name: str
    arguments: str
    id: str = ""
    verbatim: bool = field(default=False, compare=False)
    """Whether the name is sent as it is, and not as the request offers that tool."""


@dataclass(frozen=True)
class Say:
    text: str = ""
    calls: tuple[Call, ...] = ()
    thinking: str = ""
    stop: str = "end"
    input_tokens: int | None = None
    output_tokens: int = 0
    cached_tokens: int = 0
    service_tier: str = ""
    model: str = ""
    """The model that the reply names, if it is not the one that was asked for."""


@dataclass(frozen=True)
class Fail:
    kind: str
    in_stream: bool = False
    retry_after: str | None = "0"


@dataclass(frozen=True)
class Stall:
    text: str
    until: threading.Event | None


@dataclass(frozen=True)
class Raw:
    """Chunks to send as they are. With `hang_up`, the connection drops after the last."""

    chunks: object
    status: int = 200
    headers: dict = field(default_factory=dict)
    hang_up: bool = False


@dataclass(frozen=True)
class Mangle:
    """`change` turns the events of `step`, a list of bytes, into the chunks to send."""

    step: Say
    change: object
    hang_up: bool = False


@dataclass
class Message:
    """In no wire's format. `role` is "user", "assistant" or "tool"; `images` are decoded bytes."""

    role: str
    text: str = ""
    images: list[bytes] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    call_id: str = ""
    thinking: str = ""


@dataclass
class Seen:
    wire: str
    path: str
    headers: dict[str, str]
    raw: bytes = field(repr=False)
    body: dict = field(repr=False)
    connection: int
    system: str = field(default="", repr=False)
    messages: list[Message] = field(default_factory=list)
    left: threading.Event = field(default_factory=threading.Event)
    """Set if the client hung up before the answer was whole."""

    @property
    def text(self):
        return "\n".join(message.text for message in self.messages)

    @property
    def news(self):
        """All that follows the model's last message."""
        roles = [message.role for message in self.messages]
        start = len(roles) - roles[::-1].index("assistant") if "assistant" in roles else 0
        return "\n".join(message.text for message in self.messages[start:])

    @property
    def images(self):
        return [image for message in self.messages for image in message.images]


class InvalidError(Exception):
    """A real provider would refuse this request."""


class UnsupportedError(Exception):
    """The model lacks an option. Only a refusal tells a client that, so it is no fault of the client's."""


def need(condition, complaint):
    if not condition:
        raise InvalidError(complaint)


def check_history(messages):
    """The rules that hold on every wire."""
    need(messages and messages[0].role == "user", "the history must open with a user message")
    need(messages[-1].role != "assistant", "the history must not end with the assistant")
    waiting, used = [], set()
    for message in messages:
        if message.role == "tool":
            need(message.call_id in waiting, f"result {message.call_id!r} answers no open call")
            waiting.remove(message.call_id)
        else:
            need(not waiting, f"calls {waiting} have no result")
        need(message.text.strip() or message.calls or message.images, f"an empty {message.role} message")
        for call in message.calls:
            need(call.id and call.id not in used, f"call id {call.id!r} is empty or used twice")
            need(is_object(call.arguments), f"arguments are not a JSON object: {call.arguments[:80]!r}")
            need(call.name.replace("-", "_").isidentifier(), f"invalid tool name {call.name!r}")
            used.add(call.id)
            waiting.append(call.id)
    need(not waiting, f"calls {waiting} have no result")


def check_tool_names(names):
    """OpenAI's rule, which also holds behind any gateway."""
    need("python" not in names, "The function name 'python' is reserved for use by this model.")


def is_object(text):
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False


def pixels(encoded):
    """From base64, or a data URL."""
    return base64.b64decode(encoded.rpartition(";base64,")[2], validate=True)


def signature(wire, model, thinking):
    """Stands for a provider's seal on its reasoning: only the same wire and model accept it."""
    return base64.b64encode(json.dumps([wire, model, thinking]).encode()).decode()


def unseal(wire, model, sealed):
    issuer, signed_for, thinking = json.loads(base64.b64decode(sealed))
    need((issuer, signed_for) == (wire, model), f"a signature of {issuer} {signed_for} was replayed here")
    return thinking


def pieces(text):
    """`text` as a few deltas."""
    size = max(4, -(-len(text) // 3))
    return [text[at : at + size] for at in range(0, len(text), size)]


def event(data, *, named=False):
    name = f"event: {data['type']}\n" if named else ""
    return f"{name}data: {json.dumps(data, ensure_ascii=False)}\n\n".encode(errors="backslashreplace")
