"""The server's side of OpenAI's Responses API."""

import json
import re

from tests.support.wire import (
    Call,
    Message,
    check_tool_names,
    event,
    is_object,
    need,
    pieces,
    pixels,
    signature,
    unseal,
)

NAME = "responses"
ERRORS = {
    "overflow": (400, "context_length_exceeded", "Your input exceeds the context window of this model."),
    "rate_limit": (429, "rate_limit_exceeded", "Rate limit reached for requests."),
    "quota": (429, "insufficient_quota", "You exceeded your current quota."),
    "auth": (401, "invalid_api_key", "Incorrect API key provided."),
    "server": (500, "server_error", "The server had an error."),
    "image": (400, "invalid_image", "The image could not be decoded."),
    "too_large": (413, "request_too_large", "The request is too large."),
    "invalid": (400, "invalid_prompt", "The request is not valid."),
    "not_found": (404, "model_not_found", "There is no such model."),
}


def error(kind, message=None):
    status, code, usual = ERRORS[kind]
    label = "server_error" if status >= 500 else "invalid_request_error"
    return status, {"error": {"type": label, "code": code, "param": None, "message": message or usual}}


def error_event(kind):
    _, code, message = ERRORS[kind]
    response = {"status": "failed", "error": {"code": code, "message": message}}
    return event({"type": "response.failed", "response": response}, named=True)


def _fill(message, content):
    parts = [{"text": content}] if isinstance(content, str) else content
    message.text += "".join(part.get("text", "") for part in parts)
    message.images += [pixels(part["image_url"]) for part in parts if "image_url" in part]
    return message


def _tools(seen):
    return [inner for tool in seen.body.get("tools", []) for inner in tool.get("tools", [tool])]


def _as_input(call, seen):
    """What a model writes for a call if its tool is a custom one, and otherwise None."""
    tools = _tools(seen)
    arguments = json.loads(call.arguments) if is_object(call.arguments) else {}
    code = arguments.pop("code", None)
    if not isinstance(code, str) or ("custom", call.name) not in [(t["type"], t["name"]) for t in tools]:
        return None
    options = ", ".join(f"{name}={json.dumps(value)}" for name, value in arguments.items())
    return f"# {options}\n{code}" if options else code


def _as_arguments(text):
    line = re.match(r"#( \w+=[\w.]+,?)+\n", text)
    options = {
        name: json.loads(value) for name, value in re.findall(r"(\w+)=([\w.]+)", line[0] if line else "")
    }
    return json.dumps({"code": text[line.end() if line else 0 :], **options})


def read(seen):
    body, messages = seen.body, seen.messages
    need(body["stream"] is True and body["store"] is False, "stream must be true, and store false")
    need(len(body.get("prompt_cache_key", "")) <= 64, "prompt_cache_key is too long")
    check_tool_names([tool["name"] for tool in _tools(seen)])
    need(
        "instructions" not in body or not re.match(r"gpt-(6\.[2-9]|[7-9])", body["model"]),
        "this model reads instructions after the input, and never caches them",
    )
    items, seen.system = body["input"], body.get("instructions", "")
    if items[0].get("role") == "developer":
        items, seen.system = items[1:], items[0]["content"]
    need(body.get("max_output_tokens", 16) >= 16, "max_output_tokens is below the minimum")
    reasoned, previous, kinds = set(), None, {}
    for item in items:
        kind = item.get("type", "message")
        from_model = (
            kind in ("reasoning", "function_call", "custom_tool_call") or item.get("role") == "assistant"
        )
        need(from_model or previous != "reasoning", "a reasoning item lacks its following item")
        previous = kind
        if not from_model:
            role = "tool" if kind.endswith("_call_output") else item["role"]
            need(role != "tool" or kinds.get(item["call_id"]) == kind, "an output is not of its call's kind")
            content = item["output"] if role == "tool" else item["content"]
            messages.append(_fill(Message(role, call_id=item.get("call_id", "")), content))
            continue
        if not messages or messages[-1].role != "assistant":
            messages.append(Message("assistant"))
        # The ids of items that followed reasoning end in that reasoning's id.
        after = item.get("id", "").partition("_after_")[2]
        need(not after or after in reasoned, f"{item.get('id')} was sent without its reasoning item")
        if kind == "reasoning":
            messages[-1].thinking = unseal(NAME, body["model"], item["encrypted_content"])
            reasoned.add(item["id"])
        elif kind.endswith("_call"):
            is_custom, kinds[item["call_id"]] = kind == "custom_tool_call", f"{kind}_output"
            need(
                not item.get("id", "").startswith("fc_" if is_custom else "ctc_"),
                "an id is of the wrong kind",
            )
            arguments = _as_arguments(item["input"]) if is_custom else item["arguments"]
            need(re.fullmatch(r"[\w-]{1,64}", item["call_id"], re.ASCII), "invalid call_id")
            messages[-1].calls.append(Call(item["name"], arguments, item["call_id"]))
        else:
            _fill(messages[-1], item["content"])


def _items(say, seen, serial):
    """Each item as it opens and as it closes, with the events in between."""
    after = f"_after_rs_{serial}" if say.thinking else ""
    if say.thinking:
        item = {"type": "reasoning", "id": f"rs_{serial}", "summary": []}
        part, where = {"type": "summary_text", "text": ""}, {"summary_index": 0}
        events = [("reasoning_summary_part.added", where | {"part": part})]
        events += [("reasoning_summary_text.delta", where | {"delta": d}) for d in pieces(say.thinking)]
        sealed = signature(NAME, seen.body["model"], say.thinking)
        yield item, events, item | {"summary": [part | {"text": say.thinking}], "encrypted_content": sealed}
    if say.text:
        item = {"type": "message", "id": f"msg_{serial}{after}", "role": "assistant", "content": []}
        item |= {"status": "in_progress", "phase": "commentary" if say.calls else "final_answer"}
        part, where = {"type": "output_text", "text": "", "annotations": []}, {"content_index": 0}
        events = [("content_part.added", where | {"part": part})]
        events += [("output_text.delta", where | {"delta": d, "logprobs": []}) for d in pieces(say.text)]
        yield item, events, item | {"status": "completed", "content": [part | {"text": say.text}]}
    namespaces = [tool["name"] for tool in seen.body.get("tools", []) if tool["type"] == "namespace"]
    for index, call in enumerate(say.calls):
        item = {"type": "function_call", "id": f"fc_{serial}_{index}{after}", "name": call.name}
        item |= {"call_id": call.id or f"call_{serial}x{index}", "arguments": "", "status": "in_progress"}
        item |= {"namespace": namespaces[0]} if namespaces else {}
        if (text := _as_input(call, seen)) is not None:
            del item["arguments"], item["status"]
            item |= {"type": "custom_tool_call", "id": "ctc_" + item["id"][3:], "input": ""}
            yield (
                item,
                [("custom_tool_call_input.delta", {"delta": d}) for d in pieces(text)],
                item | {"input": text},
            )
            continue
        events = [("function_call_arguments.delta", {"delta": d}) for d in pieces(call.arguments)]
        yield item, events, item | {"arguments": call.arguments, "status": "completed"}


def stream(say, seen, serial):
    response = {"id": f"resp_{serial}", "object": "response", "created_at": 1, "model": seen.body["model"]}
    response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "output": []}
    response |= {"error": None, "incomplete_details": None, "instructions": None, "metadata": {}}
    events = [("created", {"response": response | {"status": "in_progress"}})]
    output = []
    for index, (opened, between, closed) in enumerate(_items(say, seen, serial)):
        where = {"output_index": index}
        events.append(("output_item.added", where | {"item": opened}))
        events += [(name, where | {"item_id": opened["id"]} | fields) for name, fields in between]
        events.append(("output_item.done", where | {"item": closed}))
        output.append(closed)
    usage = {
        "input_tokens": say.input_tokens,
        "input_tokens_details": {"cached_tokens": say.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": say.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": say.input_tokens + say.output_tokens,
    }
    status = "completed" if say.stop == "end" else "incomplete"
    response |= {"status": status, "output": output, "usage": usage}
    response |= {"model": say.model or response["model"], "service_tier": say.service_tier or "default"}
    if say.stop != "end":
        reasons = {"length": "max_output_tokens", "refusal": "content_filter"}
        response["incomplete_details"] = {"reason": reasons.get(say.stop, say.stop)}
    events.append((status, {"response": response}))
    for number, (name, fields) in enumerate(events):
        yield event({"type": f"response.{name}", "sequence_number": number} | fields, named=True)
