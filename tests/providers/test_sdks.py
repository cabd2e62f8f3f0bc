"""The makers' SDKs judge both sides: our requests by their types, our test server by their parsers."""

import collections.abc
import functools
import json
import types
import typing

import pytest
import typing_extensions

from lazarus.data.messages import Image
from lazarus.data.settings import Effort
from tests.support.model_server import KEY, call, say

STEP = say(
    "Caf\u00e9 time",
    call("python", code="print(1)"),
    call("job", id=1),
    thinking="Let me see.",
    input_tokens=100,
    cached_tokens=60,
)


@functools.cache
def fields_of(kind):
    return typing_extensions.get_type_hints(kind, include_extras=True)


def mismatch(value, kind, where="body"):
    """Why `value` is not of the type `kind`, or None. Unlike pydantic's, this check knows no extra field."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if isinstance(kind, typing_extensions.TypeAliasType):
        return mismatch(value, kind.__value__, where)
    if origin in (typing.Union, types.UnionType):
        reasons = [mismatch(value, option, where) for option in arguments]
        return max(reasons, key=len) if all(reasons) else None
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return mismatch(value, arguments[0], where)
    if origin is typing.Literal:
        return None if value in arguments else f"{where} is {value!r}"
    if typing_extensions.is_typeddict(kind) and isinstance(value, dict):
        fields = fields_of(kind)
        needed = {name for name, field in fields.items() if typing.get_origin(field) is typing.Required}
        if wrong := (value.keys() - fields.keys()) | (needed - value.keys()):
            return f"{where}: {sorted(wrong)} unknown to, or required by, {kind.__name__}"
        return next(filter(None, (mismatch(v, fields[k], f"{where}.{k}") for k, v in value.items())), None)
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence) and isinstance(value, list):
        return next(filter(None, (mismatch(item, arguments[0], f"{where}[]") for item in value)), None)
    plain = kind in (str, int, float, bool, object, type(None)) or origin is dict
    return None if plain and isinstance(value, origin or kind) else f"{where} has the wrong type"


@pytest.fixture
def bodies(model, open_chat):
    """Requests with every kind of message that we send, and at every effort."""

    def bodies(name):
        model.default = STEP
        chat = open_chat("kimi", model="kimi-foreign")
        chat.ask("Look.", images=(Image(b"pixels"),))
        chat = open_chat(name, chat.history)
        chat.answer("a", "b", is_error=True)
        chat.answer("c", "d", images=(Image(b"pixels"),))
        for effort in typing.get_args(Effort):
            open_chat(name, thinking_effort=effort).ask()
        return [seen.body for seen in model.requests[2:]]

    return bodies


@pytest.fixture
def ours(model, open_chat):
    """How we read the stream that the SDK is about to read."""

    def ours(name):
        model.default = STEP
        reply = open_chat(name).ask()
        calls = [(call.name, json.loads(call.arguments)) for call in reply.calls]
        usage = reply.usage
        return reply.text, reply.thinking, calls, (usage.input, usage.input_cache_read, usage.output)

    return ours


def test_the_type_check_sees_a_stray_or_missing_field_deep_in_a_request():
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming as Params

    item = {"type": "function_call", "call_id": "a", "name": "python", "arguments": "{}"}
    assert mismatch({"stream": True, "input": [item]}, Params) is None
    assert mismatch({"stream": True, "input": [item | {"stray": 1}]}, Params)
    assert mismatch({"stream": True, "input": [item | {"arguments": {}}]}, Params)
    assert mismatch({"input": [item]}, Params)


@pytest.mark.parametrize("name", ["kimi", "openai-legacy"])
def test_chat_requests_fit_openais_types_but_for_the_reasoning_field(bodies, name):
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

    for body in bodies(name):
        for message in body["messages"]:
            message.pop("reasoning_content", None)
        assert mismatch(body, CompletionCreateParamsStreaming) is None


def test_responses_requests_fit_openais_types(bodies):
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    assert {mismatch(body, ResponseCreateParamsStreaming) for body in bodies("openai")} == {None}


def test_messages_requests_fit_anthropics_types(bodies):
    from anthropic.types.message_create_params import MessageCreateParamsStreaming

    assert {mismatch(body, MessageCreateParamsStreaming) for body in bodies("anthropic")} == {None}


@pytest.mark.filterwarnings("error:.*is not a valid")
def test_gemini_requests_fit_googles_types(bodies):
    from google.genai import types as google
    from pydantic import BaseModel

    class Body(BaseModel, extra="forbid"):  # Google's own models forbid extra fields too.
        contents: list[google.Content]
        systemInstruction: google.Content
        tools: list[google.Tool]
        toolConfig: google.ToolConfig
        generationConfig: google.GenerationConfig

    checked = [Body.model_validate_json(json.dumps(body)) for body in bodies("google")]
    assert checked[0].contents[-1].parts[0].function_response.parts[0].inline_data.data == b"pixels"


def test_openai_reads_the_chat_stream_as_we_do(model, ours):
    import openai

    expected = ours("kimi")
    request = {"model": "m", "messages": [{"role": "user", "content": "Go."}]}
    with (
        openai.OpenAI(base_url=f"{model.url}/v1", api_key=KEY, _strict_response_validation=True) as client,
        client.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream,
    ):
        final = stream.get_final_completion()
    message, usage = final.choices[0].message, final.usage
    calls = [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls]
    counts = (usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens, usage.completion_tokens)
    assert (message.content, message.reasoning_content, calls, counts) == expected


def test_openai_reads_the_responses_stream_as_we_do(model, ours):
    import openai

    expected = ours("openai")
    with (
        openai.OpenAI(base_url=f"{model.url}/v1", api_key=KEY, _strict_response_validation=True) as client,
        client.responses.stream(model="m", input=[{"role": "user", "content": "Go."}], store=False) as stream,
    ):
        final = stream.get_final_response()
    reasoning, _, *made = final.output
    calls = [(call.name, json.loads(call.arguments)) for call in made]
    usage = final.usage
    counts = (usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens)
    assert (final.output_text, reasoning.summary[0].text, calls, counts) == expected


def test_anthropic_reads_the_messages_stream_as_we_do(model, ours):
    import anthropic

    expected = ours("anthropic")
    messages = [{"role": "user", "content": [{"type": "text", "text": "Go."}]}]
    with (
        anthropic.Anthropic(base_url=model.url, api_key=KEY, _strict_response_validation=True) as client,
        client.messages.stream(model="m", max_tokens=100, messages=messages) as stream,
    ):
        final = stream.get_final_message()
    thinking, text, *made = final.content
    usage = final.usage
    counts = (
        usage.input_tokens + usage.cache_read_input_tokens,
        usage.cache_read_input_tokens,
        usage.output_tokens,
    )
    assert (text.text, thinking.thinking, [(call.name, call.input) for call in made], counts) == expected
    mine, theirs = model.requests
    for header in ("authorization", "anthropic-version"):
        assert mine.headers[header] == theirs.headers[header]


def test_google_reads_the_gemini_stream_as_we_do(model, ours):
    from google import genai

    expected = ours("google")
    with genai.Client(api_key=KEY, http_options={"base_url": model.url, "api_version": "v1beta"}) as client:
        chunks = list(client.models.generate_content_stream(model="gemini-3.7-flash", contents="Go."))
    parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
    text, thinking = (
        "".join(p.text or "" for p in parts if bool(p.thought) == wanted) for wanted in (False, True)
    )
    calls = [(part.function_call.name, part.function_call.args) for part in parts if part.function_call]
    usage = chunks[-1].usage_metadata
    output = usage.candidates_token_count + usage.thoughts_token_count
    assert (
        text,
        thinking,
        calls,
        (usage.prompt_token_count, usage.cached_content_token_count, output),
    ) == expected
    mine, theirs = model.requests
    assert (mine.path, mine.headers["x-goog-api-key"]) == (theirs.path, theirs.headers["x-goog-api-key"])
