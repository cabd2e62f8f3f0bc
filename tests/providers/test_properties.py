"""Properties of the parts that do no I/O."""

import contextlib
import copy
import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lazarus.data.messages import Image, Reply, Request, ToolCall, ToolResult, UserMessage
from lazarus.providers import sse
from lazarus.providers.failures import AttemptError, ServerError, classify
from lazarus.providers.sse import EventReader
from lazarus.providers.wires.anthropic import AnthropicWire
from lazarus.providers.wires.chat import KimiWire
from lazarus.providers.wires.gemini import GeminiWire
from lazarus.providers.wires.responses import ResponsesWire
from tests.support import wire_anthropic, wire_chat, wire_gemini, wire_responses
from tests.support.model_server import call, say
from tests.support.wire import Seen, check_history
from tests.support.wire_client import TOOLS

every_wire = pytest.mark.parametrize(
    ("kind", "server"),
    [
        (KimiWire, wire_chat),
        (ResponsesWire, wire_responses),
        (AnthropicWire, wire_anthropic),
        (GeminiWire, wire_gemini),
    ],
    ids=["chat", "responses", "anthropic", "gemini"],
)
STEP = say("Some text", call("python", code="1"), call("job"), thinking="A thought", input_tokens=9)


def read(chunks):
    reader = EventReader()
    return [event for chunk in chunks for event in reader.feed(chunk)] + reader.finish()


def received(wire, server, history):
    """The request for `history` as the strict server reads it. Raises if it would refuse it."""
    raw = wire.encode(Request("c", "System.", TOOLS, tuple(history)))
    seen = Seen(server.NAME, wire.path, wire.headers("key"), raw, json.loads(raw), 0)
    json.dumps(seen.body, ensure_ascii=False).encode()
    server.read(seen)
    check_history(seen.messages)
    return seen


def events_of(wire, server):
    return list(server.stream(STEP, received(wire, server, [UserMessage("Go.")]), 1))


@given(
    events=st.lists(
        st.lists(st.text("a {:\u2028\u0085\x0b\u00e9\U0001f40d", min_size=1), min_size=1, max_size=3)
    ),
    newline=st.sampled_from(["\n", "\r\n"]),
    noise=st.sampled_from(["", ": comment", "event: name", "id: 1", "retry: 5"]),
    opening=st.sampled_from(["", "\ufeff"]),
    cuts=st.lists(st.integers(0, 200)),
)
def test_events_are_read_whole_wherever_the_stream_is_split(events, newline, noise, opening, cuts):
    lines = [line for event in events for line in (*(f"data: {data}" for data in event), noise, "")]
    stream = (opening + newline.join(lines)).encode()
    edges = sorted(cuts)
    chunks = [stream[start:end] for start, end in zip([0, *edges], [*edges, None], strict=True)]
    assert read(chunks) == ["\n".join(event).encode() for event in events]


def test_bare_json_is_an_event_and_other_stray_text_is_not():
    stream = b'data:1\n\n<p>\n\n{\n  "error": {\n    "code": 503\n  }\n}\n'
    assert [json.loads(event) for event in read([stream])] == [1, {"error": {"code": 503}}]


@pytest.mark.parametrize("chunk", [b"x" * 100, b"data: x\n", b"data:\n", b"{\n"])
def test_an_endless_line_or_event_is_refused(monkeypatch, chunk):
    monkeypatch.setattr(sse, "EVENT_LIMIT", 1000)
    with pytest.raises(AttemptError, match="an event of more than"):
        read([chunk] * 1000)


@every_wire
def test_a_stream_cut_at_any_byte_gives_no_reply(kind, server):
    wire = kind("kimi", "own", None)
    stream = b"".join(events_of(wire, server)).rstrip()
    for end in range(0, len(stream), 1 + len(stream) // 1500):
        draft = wire.draft(lambda event: None)
        with pytest.raises(AttemptError):
            draft.feed(read([stream[:end]]))
            draft.reply()


texts = st.sampled_from(["", " \n", "text", "\udc80", "\u2028\x00"])
images = st.sampled_from([(), (Image(b"pixels"),)])
calls = st.builds(
    ToolCall,
    st.sampled_from(["", "a", "call_1", "call_2", "functions.python:0", "x" * 90, "\u00e9 |"]),
    st.sampled_from(["python", "", "no such tool", "9"]),
    st.sampled_from(
        ["{}", "", "[1]", '{"a', '{"a": NaN}', '{"a": "\\ud800"}', '{"a": 1e999}', ' {"a": "b"}\n']
    ),
)


@st.composite
def exchanges(draw):
    """A reply with its results, and what the user said after it."""
    made = tuple(draw(st.lists(calls, max_size=3)))
    reply = Reply(draw(texts), draw(texts), made, origin=draw(st.sampled_from(["own", "foreign"])))
    results = [ToolResult(call.id, draw(texts), draw(st.booleans()), draw(images)) for call in made]
    said = draw(st.lists(st.builds(UserMessage, texts, images), min_size=0 if made else 1, max_size=2))
    return [reply, *results, *said]


@every_wire
@settings(max_examples=50)
@given(opening=texts, parts=st.lists(exchanges(), max_size=4))
def test_any_history_gives_a_valid_request_that_extends_the_one_before(kind, server, opening, parts):
    history, before = [], b""
    for part in [[UserMessage(opening)], *parts]:
        history += part
        raw = received(kind("kimi", "own", None), server, history).raw
        assert raw.startswith(before.rstrip(b"]}"))
        before = raw


@every_wire
@settings(max_examples=50)
@given(parts=st.lists(exchanges(), max_size=4), order=st.lists(st.integers(0, 20), max_size=6))
def test_a_request_is_the_same_whatever_the_wire_sent_before_it(kind, server, parts, order):
    history = (UserMessage("task"), *(message for part in parts for message in part))
    used = kind("kimi", "own", None)
    for sent in (*(history[: 1 + length] for length in order), (UserMessage("reset"), *history[1:])):
        request = Request("c", "System.", TOOLS, sent)
        assert used.encode(request) == kind("kimi", "own", None).encode(request)


def places(value, path=()):
    yield path
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in inner:
        yield from places(item, (*path, key))


def with_value(value, path, new):
    if not path:
        return new
    value = copy.copy(value)
    value[path[0]] = with_value(value[path[0]], path[1:], new)
    return value


@every_wire
def test_a_wrong_type_anywhere_in_a_stream_gives_a_storable_reply_or_a_fault(kind, server):
    wire = kind("kimi", "own", None)
    events = read([*events_of(wire, server)])
    failing = [*events[:2], *read([server.error_event("quota")])]
    replies = 0
    for stream in (events, failing):
        for at, data in enumerate(stream):
            parsed = json.loads(data) if data != b"[DONE]" else None
            for path in places(parsed):
                for wrong in (None, -1e300, "\ud800", [[7]], {"type": {}}):
                    changed = json.dumps(with_value(parsed, path, wrong)).encode()
                    draft = wire.draft(msgspec.json.encode)
                    with contextlib.suppress(AttemptError):
                        try:
                            draft.feed([*stream[:at], changed, *stream[at + 1 :]])
                        except ServerError as error:
                            str(classify(error)).encode()
                            continue
                        reply = msgspec.json.decode(msgspec.json.encode(draft.reply()), type=Reply)
                        assert len({call.id for call in reply.calls} - {""}) == len(reply.calls)
                        results = (ToolResult(call.id, "ok") for call in reply.calls)
                        wire.encode(
                            Request("c", "", (), (UserMessage("a"), reply, *results, UserMessage("b")))
                        )
                        replies += 1
    assert replies > 100
