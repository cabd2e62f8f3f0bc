"""The server's side of Anthropic's Messages API."""

import json
import re

from tests.support.wire import Call, Message, UnsupportedError, event, need, pieces, pixels, signature, unseal

NAME = "anthropic"
ERRORS = {
    "overflow": (400, "invalid_request_error", "prompt is too long: 40000 tokens > 32768 maximum"),
    "rate_limit": (429, "rate_limit_error", "This request would exceed your rate limit."),
    "quota": (429, "rate_limit_error", "You have reached your spend limit."),
    "auth": (401, "authentication_error", "invalid x-api-key"),
    "server": (529, "overloaded_error", "Overloaded"),
    "image": (400, "invalid_request_error", "Could not process image"),
    "too_large": (413, "request_too_large", "The request is too large."),
    "invalid": (400, "invalid_request_error", "The request is not valid."),
    "not_found": (404, "not_found_error", "There is no such model."),
}


def error(kind, message=None):
    status, label, usual = ERRORS[kind]
    details = {"details": {"error_code": "enforced_spend_limit_reached"}} if kind == "quota" else {}
    return status, {"type": "error", "error": {"type": label, "message": message or usual} | details}


def error_event(kind):
    return event(error(kind)[1], named=True)


def _add(message, block):
    if block["type"] == "image":
        message.images.append(pixels(block["source"]["data"]))
    else:
        need(block["text"].strip(), "text blocks must not be blank")
        message.text += block["text"]


def _read_user(blocks, messages):
    for block in blocks:
        if block["type"] == "tool_result":
            need(messages and messages[-1].role != "user", "results must come before any text")
            messages.append(Message("tool", call_id=block["tool_use_id"]))
            for inner in block["content"]:
                is_allowed = inner["type"] == "text" or not block.get("is_error")
                need(is_allowed, "all content must be type `text` if `is_error` is true")
                _add(messages[-1], inner)
            continue
        if block["type"] == "text":
            messages.append(Message("user"))
        _add(messages[-1], block)


def _read_assistant(blocks, model):
    message = Message("assistant")
    for block in blocks:
        if block["type"] == "thinking":
            message.thinking = unseal(NAME, model, block["signature"])
            need(message.thinking == block["thinking"], "a thinking block was changed")
        elif block["type"] == "tool_use":
            need(re.fullmatch(r"[\w-]+", block["id"], re.ASCII), "invalid tool_use id")
            message.calls.append(Call(block["name"], json.dumps(block["input"]), block["id"]))
        elif block["type"] != "redacted_thinking":
            _add(message, block)
    return message


def read(seen):
    body = seen.body
    if vertex := re.search(r"/models/(.+):streamRawPredict", seen.path):
        need("model" not in body and "anthropic_version" in body, "Vertex takes a version, and no model")
        body["model"] = vertex[1]
    need("anthropic-version" in seen.headers, "the anthropic-version header is required")
    need(seen.raw.count(b'"cache_control":') <= 4, "at most four blocks may have cache_control")
    need(body["stream"] is True and body["max_tokens"] > 0, "stream and max_tokens are required")
    if body.get("thinking", {}).get("type") == "disabled":
        if re.match("claude-(opus-5-[56]|sonnet-5-6|fable)", body["model"]):
            raise UnsupportedError(
                '"thinking.type.disabled" is not supported for this model.'
                ' Use "thinking.type.adaptive" and "output_config.effort" to control thinking behavior.'
            )
        need(
            body.get("output_config", {}).get("effort") not in ("xhigh", "max"), "this effort needs thinking"
        )
    seen.system = "".join(block["text"] for block in body.get("system", []))
    for index, item in enumerate(body["messages"]):
        need(item["role"] == ("user", "assistant")[index % 2], "roles must alternate")
        need(item["content"], "a message has no content")
        if item["role"] == "user":
            _read_user(item["content"], seen.messages)
        else:
            seen.messages.append(_read_assistant(item["content"], body["model"]))


def _blocks(say, model, serial):
    if say.thinking:
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(say.thinking)]
        deltas.append({"type": "signature_delta", "signature": signature(NAME, model, say.thinking)})
        yield {"type": "thinking", "thinking": "", "signature": ""}, deltas
    if say.text:
        yield {"type": "text", "text": ""}, [{"type": "text_delta", "text": p} for p in pieces(say.text)]
    for index, call in enumerate(say.calls):
        block = {
            "type": "tool_use",
            "id": call.id or f"toolu_{serial}_{index}",
            "name": call.name,
            "input": {},
        }
        yield block, [{"type": "input_json_delta", "partial_json": p} for p in pieces(call.arguments)]


def stream(say, seen, serial):
    model = seen.body["model"]
    usage = {"input_tokens": say.input_tokens - say.cached_tokens, "output_tokens": 1}
    usage |= {"cache_read_input_tokens": say.cached_tokens, "cache_creation_input_tokens": 0}
    message = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "content": []}
    message["model"] = say.model or model
    usage |= {"speed": say.service_tier} if say.service_tier else {}
    message |= {"stop_reason": None, "stop_sequence": None, "usage": usage}
    events = [{"type": "message_start", "message": message}, {"type": "ping"}]
    for index, (block, deltas) in enumerate(_blocks(say, model, serial)):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    reasons = {"end": "tool_use" if say.calls else "end_turn", "length": "max_tokens"}
    delta = {"stop_reason": reasons.get(say.stop, say.stop), "stop_sequence": None}
    usage = {"input_tokens": None, "output_tokens": say.output_tokens}
    events += [{"type": "message_delta", "delta": delta, "usage": usage}, {"type": "message_stop"}]
    return (event(data, named=True) for data in events)
