"""The server's side of Chat Completions."""

import itertools
import re

from tests.support.wire import Call, Message, UnsupportedError, check_tool_names, event, need, pieces, pixels

NAME = "chat"
ERRORS = {
    "overflow": (400, "invalid_request_error", "This model's maximum context length is 32768 tokens."),
    "rate_limit": (429, "rate_limit_reached_error", "Too many requests, slow down."),
    "quota": (429, "exceeded_current_quota_error", "Your account has run out of balance."),
    "auth": (401, "invalid_authentication_error", "Invalid Authentication"),
    "server": (503, "server_error", "The engine is overloaded."),
    "image": (400, "invalid_request_error", "The image could not be decoded."),
    "too_large": (413, "invalid_request_error", "The request is too large."),
    "invalid": (400, "invalid_request_error", "The request is not valid."),
    "not_found": (404, "resource_not_found_error", "There is no such model."),
}


def error(kind, message=None):
    status, label, usual = ERRORS[kind]
    return status, {"error": {"type": label, "message": message or usual}}


def error_event(kind):
    return event(error(kind)[1])


def read(seen):
    need(seen.body["stream"] is True, "only streams are served")
    check_tool_names([tool["function"]["name"] for tool in seen.body.get("tools", [])])
    if seen.body["model"].startswith("llama3") and seen.body.get("reasoning_effort", "none") != "none":
        raise UnsupportedError(f'"{seen.body["model"]}" does not support thinking')  # Ollama's words.
    is_mistral = seen.body["model"].startswith("mistral")
    for tool in seen.body.get("tools", []) if seen.body["model"].startswith("kimi") else []:
        properties = tool["function"]["parameters"]["properties"]
        need(all("type" in schema for schema in properties.values()), "a property has no type")
        need(tool["function"].get("strict") is False, "a strict tool may have no optional property")
    for item in seen.body["messages"]:
        content = item.get("content") or ""
        if item["role"] == "system":
            need(not seen.messages, "the system message must come first")
            seen.system = content
            continue
        message = Message(item["role"], call_id=item.get("tool_call_id", ""))
        if item["role"] == "assistant" and is_mistral and not isinstance(content, str):
            message.thinking = "".join(each["text"] for part in content for each in part.get("thinking", []))
            content = "".join(part.get("text", "") for part in content)
        if isinstance(content, str):
            message.text = content
        else:
            need(item["role"] == "user", "only a user message may have parts")
            message.text = "".join(part["text"] for part in content if part["type"] == "text")
            message.images = [pixels(part["image_url"]["url"]) for part in content if part["type"] != "text"]
        for call in item.get("tool_calls", []):
            need(len(call["id"]) <= 40, "a call id is too long")
            message.calls.append(Call(call["function"]["name"], call["function"]["arguments"], call["id"]))
        if item["role"] == "assistant" and seen.body["model"].startswith("kimi"):
            need("reasoning_content" in item, "reasoning_content is missing")
            need(item.get("content") != "", "content is empty")
        message.thinking = item.get("reasoning_content", message.thinking)
        seen.messages.append(message)


def objection(seen):
    """What a self-hosted Mistral behind a strict gateway says of a request that others take, or None."""
    messages = seen.body["messages"]
    for previous, message in itertools.pairwise(messages):
        if (previous["role"], message["role"]) == ("tool", "user"):
            return "Unexpected role 'user' after role 'tool'"
        if "content" not in message:
            return "body.messages.2.content: Field required"
        for call in message.get("tool_calls", []):
            if not re.fullmatch("[a-zA-Z0-9]{9}", call["id"]):
                return f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9."
    return None


def stream(say, seen, serial):
    head = {"id": f"chatcmpl-{serial}", "object": "chat.completion.chunk", "created": 1}
    head["model"] = say.model or seen.body["model"]
    head |= {"service_tier": say.service_tier} if say.service_tier else {}

    def chunk(delta, finish=None):
        return event(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    yield chunk({"role": "assistant", "content": ""})
    yield from (chunk({"reasoning_content": piece}) for piece in pieces(say.thinking))
    yield from (chunk({"content": piece}) for piece in pieces(say.text))
    for index, call in enumerate(say.calls):
        # Like Kimi's, these ids are unique only within one reply.
        opening = {"index": index, "id": call.id or f"{call.name}:{index}", "type": "function"}
        yield chunk({"tool_calls": [opening | {"function": {"name": call.name, "arguments": ""}}]})
        for piece in pieces(call.arguments):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    finishes = {"end": "tool_calls" if say.calls else "stop", "length": "length", "refusal": "content_filter"}
    yield chunk({}, finishes.get(say.stop, say.stop))
    usage = {
        "prompt_tokens": say.input_tokens,
        "completion_tokens": say.output_tokens,
        "total_tokens": say.input_tokens + say.output_tokens,
        "prompt_tokens_details": {"cached_tokens": say.cached_tokens},
    }
    if seen.body.get("stream_options", {}).get("include_usage"):
        yield event(head | {"choices": [], "usage": usage})
    yield b"data: [DONE]\n\n"
