"""Asking a server which models it has, and how large their windows are."""

from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlencode

from lazarus.data.text import one_line
from lazarus.providers.base import ModelInfo
from lazarus.providers.failures import AttemptError, ServerError
from lazarus.providers.lenient_json import Json

Get = Callable[[str], Json]

_MOST_PAGES = 200
# Each server has its own name for the window. Those for the size that is really loaded come first.
_WINDOW_FIELDS = (
    "loaded_context_length",  # LM Studio
    "n_ctx",  # llama.cpp
    "max_model_len",  # vLLM, SGLang
    "context_length",  # OpenRouter, Kimi, Ollama
    "context_window",  # Groq
    "max_input_tokens",  # Anthropic
    "inputTokenLimit",  # Gemini
)


def all_models(get: Get, path: str) -> list[ModelInfo]:
    found: dict[str, ModelInfo] = {}
    query = ""
    for _ in range(_MOST_PAGES):
        page, known = get(path + query), len(found)
        if not any(isinstance(each.value, list) for each in (page, page["data"], page["models"])):
            raise AttemptError("the server's answer is not a list of models")
        found |= {model.id: model for model in _models_on(page)}
        if token := page["nextPageToken"].text:
            following = "?" + urlencode({"pageToken": token}, errors="replace")
        elif page["has_more"] and len(found) > known:
            cursor = "after_id" if path == "/v1/models" else "after"  # The first is Anthropic's.
            following = "?" + urlencode({cursor: page["last_id"].text or [*found][-1]}, errors="replace")
        else:
            break
        if following == query:
            break
        query = following
    return list(found.values())


def served_window(get: Get, paths: list[str], model: str) -> int | None:
    """The first window that one of these pages gives for `model`."""
    for path in paths:
        with suppress(AttemptError, ServerError):
            page = get(path)
            models = _models_on(page)
            named = [each for each in models if each.id in (model, f"{model}:latest")]
            # A server with one model takes any name for it. Ollama's page is of those that are loaded.
            candidates = named or (models if len(models) == 1 and "/api/" not in path else [])
            served = candidates[0].window if candidates else None
            if window := _window(page["default_generation_settings"]) or served:
                return window
    return None


def _models_on(page: Json) -> list[ModelInfo]:
    models: list[ModelInfo] = []
    for entry in (page["data"] or page["models"] or page).items:
        name, methods = entry["id"].text or entry["name"].text, entry["supportedGenerationMethods"]
        if name and (not methods or any(method.text == "generateContent" for method in methods.items)):
            label = entry["display_name"] or entry["displayName"] or (entry["id"] and entry["name"])
            prices = (_per_million(entry["pricing"][kind]) for kind in ("prompt", "completion"))
            model = one_line(name.removeprefix("models/"), 200)
            models.append(ModelInfo(model, one_line(label.text, 80), _window(entry), *prices))
    return models


def _window(entry: Json) -> int | None:
    sizes = (place[field].count for field in _WINDOW_FIELDS for place in (entry, entry["meta"]))
    return next(filter(None, sizes), None)


def _per_million(per_token: Json) -> float | None:
    with suppress(ValueError):
        if 0 <= (price := float(per_token.source)) < 1:  # OpenRouter gives -1 for a price that varies.
            return round(price * 1e6, 6)
    return None
