"""The server's side of Gemini's generateContent."""

import json

from tests.support.wire import Call, Message, event, is_object, need, pieces, pixels, signature, unseal

NAME = "gemini"
STAND_IN = "skip_thought_signature_validator"
ERRORS = {
    "overflow": (
        400,
        "INVALID_ARGUMENT",
        "The input token count (40000) exceeds the maximum number of tokens allowed (32768).",
    ),
    "rate_limit": (429, "RESOURCE_EXHAUSTED", "You exceeded your current quota."),
    "quota": (429, "RESOURCE_EXHAUSTED", "You exceeded your current quota."),
    "auth": (400, "INVALID_ARGUMENT", "API key not valid."),
    "server": (503, "UNAVAILABLE", "The model is overloaded."),
    "image": (400, "INVALID_ARGUMENT", "Unable to process input image."),
    "too_large": (400, "INVALID_ARGUMENT", "Request payload size exceeds the limit."),
    "invalid": (400, "INVALID_ARGUMENT", "The request is not valid."),
    "not_found": (404, "NOT_FOUND", "There is no such model."),
}
DETAILS = {
    "rate_limit": [{"violations": [{"quotaId": "GenerateRequestsPerMinute"}]}, {"retryDelay": "0s"}],
    "quota": [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}, {"retryDelay": "0s"}],
    "auth": [{"reason": "API_KEY_INVALID"}],
}


def error(kind, message=None):
    status, label, usual = ERRORS[kind]
    fields = {"code": status, "status": label, "message": message or usual, "details": DETAILS.get(kind, [])}
    return status, {"error": fields}


def error_event(kind):
    return json.dumps(error(kind)[1], indent=2).encode() + b"\n"


def _model(seen):
    return seen.path.rpartition("/")[2].partition(":")[0]


def _read_user(parts, messages):
    need(len({"functionResponse" in part for part in parts}) == 1, "function responses must stand alone")
    for part in parts:
        if answer := part.get("functionResponse"):
            need(messages and messages[-1].role != "user", "function responses must come first")
            (text,) = answer["response"].values()
            images = [pixels(inner["inlineData"]["data"]) for inner in answer.get("parts", [])]
            messages.append(Message("tool", text, images, call_id=answer["id"]))
        elif "inlineData" in part:
            messages[-1].images.append(pixels(part["inlineData"]["data"]))
        else:
            messages.append(Message("user", part["text"]))


def _read_model(parts, model):
    message = Message("assistant")
    for part in parts:
        sealed = part.get("thoughtSignature")
        if sealed not in (None, STAND_IN):
            message.thinking = unseal(NAME, model, sealed)
        if call := part.get("functionCall"):
            need(sealed or message.calls, "the first function call lacks its thought signature")
            message.calls.append(Call(call["name"], json.dumps(call["args"]), call["id"]))
        elif not part.get("thought"):
            need(part["text"] or sealed, "a part is empty")
            message.text += part["text"]
    return message


def read(seen):
    need(seen.path.endswith("?alt=sse"), "only event streams are served")
    seen.system = "".join(part["text"] for part in seen.body.get("systemInstruction", {}).get("parts", []))
    allowed = ["user"]
    for item in seen.body["contents"]:
        need(item["role"] in allowed, "roles must alternate, but for words that follow function responses")
        need(item["parts"], "a turn has no parts")
        allowed = ["model" if item["role"] == "user" else "user"]
        allowed += ["user"] * ("functionResponse" in item["parts"][0])
        if item["role"] == "user":
            _read_user(item["parts"], seen.messages)
        else:
            seen.messages.append(_read_model(item["parts"], _model(seen)))


def stream(say, seen, serial):
    sealed = {"thoughtSignature": signature(NAME, _model(seen), say.thinking)}
    parts = [{"text": piece, "thought": True} for piece in pieces(say.thinking)]
    parts += [{"text": piece} for piece in pieces(say.text)]
    reason = {"end": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}.get(say.stop, say.stop)
    for index, call in enumerate(say.calls):
        if is_object(call.arguments):
            fields = {
                "id": call.id or f"g{serial}-{index}",
                "name": call.name,
                "args": json.loads(call.arguments),
            }
            parts.append({"functionCall": fields} | ({} if index else sealed))
        elif reason == "STOP":
            reason = "MALFORMED_FUNCTION_CALL"
    parts.append({"text": ""} | ({} if say.calls else sealed))
    thoughts = say.output_tokens // 2 if say.thinking else 0
    usage = {"promptTokenCount": say.input_tokens, "cachedContentTokenCount": say.cached_tokens}
    usage |= {"serviceTier": say.service_tier} if say.service_tier else {}
    totals = {"candidatesTokenCount": say.output_tokens - thoughts, "thoughtsTokenCount": thoughts}
    for part in parts:
        last = part is parts[-1]
        candidate = {"content": {"role": "model", "parts": [part]}} | (
            {"finishReason": reason} if last else {}
        )
        data = {"candidates": [candidate], "usageMetadata": usage | (totals if last else {})}
        data["modelVersion"] = say.model or _model(seen)
        yield event(data).replace(b"\n\n", b"\r\n\r\n")
