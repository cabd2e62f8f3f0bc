"""What each error that a real server has sent is taken to mean.

The words come from the makers' SDKs and documentation and from public bug reports, often shortened.
"""

import json
from datetime import UTC, datetime

import pytest

from lazarus.data import clock
from lazarus.providers.failures import MalformedCallError, ServerError, classify
from lazarus.providers.lenient_json import Json

# Server, status (200 is inside a stream), message, and other fields of the error.
MEANINGS = {
    "overflow": [
        ("OpenAI", 400, "Your input exceeds the context window.", {"code": "context_length_exceeded"}),
        ("OpenAI", 429, "Request too large for m on tokens per min (TPM): Limit 30000, Requested 41000."),
        ("Anthropic", 400, "prompt is too long: 213462 tokens > 200000 maximum"),
        ("Anthropic", 400, "input length and `max_tokens` exceed context limit: 178959 + 64000 > 200000"),
        ("Gemini", 400, "The input token count (1196265) exceeds the maximum number of tokens allowed"),
        ("Kimi", 400, "Your request exceeded model token limit: 262144"),
        ("Kimi Code", 400, "total message size 2200000 exceeds limit 2097152"),
        ("GLM", 400, "Prompt too long"),
        ("GLM", 400, "Prompt exceeds max length"),
        ("GLM", 400, "", {"code": "1261"}),
        ("Ollama", 400, "prompt too long; exceeded max context length by 100 tokens"),
        ("MiniMax", 400, "invalid params, context window exceeds limit"),
        ("OpenRouter", 400, "Input length 265330 exceeds the maximum allowed input length of 262144 tokens."),
        ("Copilot", 400, "prompt token count of 140000 exceeds the limit of 128000"),
        ("LM Studio", 500, "Context size has been exceeded."),
        ("llama.cpp", 200, "Context size has been exceeded.", {"code": 500, "type": "server_error"}),
        ("llama.cpp", 400, "request (9001 tokens) exceeds the available context size (8192 tokens)"),
        ("vLLM", 400, "You passed 9001 tokens. However, the model's context length is only 8192"),
        ("vLLM", 400, "The prompt (length 9001) is longer than the maximum model length of 8192."),
        ("Alibaba", 400, "Range of input length should be [1, 30720]"),
        ("xAI", 400, "This model's maximum prompt length is 131072 but the request contains 537812 tokens."),
        ("Groq", 400, "Please reduce the length of the messages or completion."),
        ("TGI", 422, "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8192."),
        ("a proxy", 413, ""),
    ],
    "quota": [
        ("OpenAI", 429, "You exceeded your current quota.", {"type": "insufficient_quota"}),
        ("Anthropic", 400, "Your credit balance is too low to access the Anthropic API."),
        ("Gemini", 429, "Your project has exceeded its monthly spending cap."),
        ("Gemini", 429, "Your prepayment credits are depleted."),
        (
            "Gemini",
            429,
            "Quota exceeded for metric: generativelanguage.googleapis.com/requests, limit: 0, model: m",
            {"details": [{"quotaId": "RequestsPerDay"}]},
        ),
        ("Kimi", 429, "Your account is suspended.", {"type": "exceeded_current_quota_error"}),
        ("DeepSeek", 402, "Insufficient Balance"),
        ("OpenRouter", 402, "Insufficient credits"),
        ("OpenRouter", 403, "Key limit exceeded"),
        ("LiteLLM", 429, "Budget has been exceeded! Current cost: 5.0, Max budget: 1.0"),
        ("xAI", 429, "Your team has either used all available credits or reached its monthly spending limit"),
        ("One API", 403, "user quota is not enough", {"code": "insufficient_user_quota"}),
    ],
    "quota that renews": [
        ("Kimi Code", 403, "You've reached your usage limit for this billing cycle."),
        ("Kimi", 429, "request reached organization TPD rate limit, current: 1508351"),
        ("ChatGPT", 429, "The usage limit has been reached", {"type": "usage_limit_reached"}),
        ("Anthropic", 400, "You have reached your specified API usage limits."),
        ("GLM", 429, "", {"code": "1308"}),
        ("Cerebras", 429, "Tokens per day limit exceeded"),
        ("OpenRouter", 429, "Rate limit exceeded: free-models-per-day. Add 10 credits"),
        ("Gemini", 429, "You exceeded your current quota", {"details": [{"quotaId": "RequestsPerDay"}]}),
    ],
    "outage": [
        ("Gemini", 429, "You exceeded your current quota", {"details": [{"quotaId": "RequestsPerMinute"}]}),
        ("Anthropic", 529, "Overloaded", {"type": "overloaded_error"}),
        ("Anthropic", 200, "Overloaded", {"type": "overloaded_error"}),
        ("OpenRouter", 402, "", {"metadata": {"reason": "in_flight_budget_exhausted"}}),
        ("OpenRouter", 200, "Provider returned error", {"code": 502}),
        ("Bedrock", 400, "Too many tokens, please wait.", {"type": "ThrottlingException"}),
        ("llama.cpp", 503, "Loading model"),
    ],
    "malformed call": [
        ("Groq", 400, "Failed to call a function.", {"code": "tool_use_failed"}),
        ("Groq", 200, "", {"code": "tool_use_failed", "type": "invalid_request_error"}),
        ("Ollama", 500, "error parsing tool call: raw='{'"),
    ],
    "refusal": [
        ("OpenAI", 400, "This content was flagged.", {"code": "cyber_policy"}),
        ("OpenAI", 200, "This content was flagged.", {"code": "bio_policy"}),
        ("OpenAI", 400, "", {"code": "misalignment_policy_violation"}),
        ("OpenAI", 400, "Invalid prompt: your prompt was flagged as potentially violating our usage policy."),
        ("Azure", 400, "The response was filtered.", {"code": "content_filter"}),
        ("Anthropic", 400, "Output blocked by content filtering policy"),
        ("DeepSeek", 400, "Content Exists Risk"),
        ("Alibaba", 400, "Input data may contain inappropriate content.", {"code": "data_inspection_failed"}),
    ],
    "auth": [
        (
            "Anthropic",
            400,
            "anthropic-workspace-id is required when authenticating with an identity-linked key",
        ),
        ("Anthropic", 401, "invalid x-api-key", {"type": "authentication_error"}),
        ("Gemini", 400, "API key not valid.", {"details": [{"reason": "API_KEY_INVALID"}]}),
        ("Kimi Code", 403, "Kimi For Coding is currently only available for Coding Agents"),
    ],
    "unavailable": [
        ("llama.cpp", 500, "tools param requires --jinja flag"),
        ("LM Studio", 200, "Unexpected endpoint or method. (POST /chat/completions). Returning 200 anyway"),
        ("OpenAI", 200, "", {"code": "data_residency_mismatch"}),
        ("OpenAI", 404, "The model `m` does not exist.", {"code": "model_not_found"}),
        ("OpenAI", 400, "Function tools with reasoning_effort are not supported. Please use /v1/responses"),
    ],
    "rejected": [
        ("OpenRouter", 404, "No endpoints found that support image input"),
        ("Ollama", 500, "this model is missing data required for image input"),
        ("llama.cpp", 500, "image input is not supported"),
        ("llama.cpp", 500, "Unexpected reasoning effort high. Supported types are xhigh, medium, and low."),
        ("Mistral", 400, "Unexpected role 'user' after role 'tool'"),
        ("Anthropic", 400, "all content must be type `text` if `is_error` is true"),
    ],
}
# The kind, whether a wait may help, and whether the request is sent again.
TREATMENTS = {
    "quota that renews": ("quota", True, False),
    "outage": ("unavailable", True, True),
    "malformed call": ("unavailable", False, False),
}


def classified(status, message, fields=None, headers=None, **options):
    body = json.dumps({"error": {"message": message, **(fields or {})}})
    error = ServerError(Json.parse(body), status, body)
    error.headers = headers or {}
    return classify(error, **options)


@pytest.mark.parametrize(
    ("meaning", "error"),
    [pytest.param(meaning, row[1:], id=row[0]) for meaning, rows in MEANINGS.items() for row in rows],
)
def test_a_real_servers_error_has_its_meaning(meaning, error):
    failure = classified(*error)
    assert (failure.kind, failure.transient, failure.retry) == TREATMENTS.get(
        meaning, (meaning, False, False)
    )
    assert isinstance(failure, MalformedCallError) == (meaning == "malformed call")


def test_the_window_is_read_from_the_errors_that_name_it():
    named = [(server, classified(*error).window) for server, *error in MEANINGS["overflow"]]
    assert [(server, window) for server, window in named if window] == [
        ("OpenAI", 30000),
        ("Anthropic", 200000),
        ("Kimi", 262144),
        ("OpenRouter", 262144),
        ("Copilot", 128000),
        ("llama.cpp", 8192),
        ("vLLM", 8192),
        ("vLLM", 8192),
        ("xAI", 131072),
        ("TGI", 8192),
    ]


def test_a_request_of_too_many_bytes_loses_its_images_before_its_text():
    assert classified(413, "", has_images=True).kind == "rejected"


@pytest.mark.parametrize("words", ["fix the rate limit", "credit balance", "prompt is too long"])
def test_words_that_an_error_quotes_from_the_request_or_the_model_mean_nothing(words):
    assert classified(422, "", {"detail": [{"msg": "Field required", "input": words}]}).kind == "rejected"
    assert classified(400, f"[{{'msg': 'Field required', 'input': '{words}'}}]").kind == "rejected"
    groq = classified(400, "", {"code": "tool_use_failed", "failed_generation": words})
    assert isinstance(groq, MalformedCallError)
    assert isinstance(classified(500, f"error parsing tool call: raw='{words}'"), MalformedCallError)


NOW = datetime(2026, 7, 14, 10, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("message", "fields", "headers", "seconds"),
    [
        ("", {"type": "usage_limit_reached", "resets_in_seconds": 5000}, {}, 5000),
        ("", {"type": "usage_limit_reached", "resets_at": NOW + 900}, {}, 900),
        ("Usage limit reached for 5 hour. Your limit will reset at 2026-07-14 19:00:00", {}, {}, 3600),
        ("You hit your usage limit. You will regain access on 2026-07-15 at 00:00 UTC.", {}, {}, 14 * 3600),
        ("Rate limit reached on tokens per day (TPD). Please try again in 1h2m3.5s.", {}, {}, 3723.5),
        (
            "free-models-per-day",
            {"metadata": {"headers": {"X-RateLimit-Reset": f"{NOW + 60:.0f}000"}}},
            {},
            60,
        ),
        ("", {}, {"x-ratelimit-reset": f"{NOW + 70:.0f}000"}, 70),
        ("", {}, {"retry-after": "Tue, 14 Jul 2026 10:02:00 GMT"}, 120),
        ("Slow down.", {}, {}, None),
        (
            "Please retry in 25s.",
            {"details": [{"quotaId": "RequestsPerDay"}, {"retryDelay": "25s"}]},
            {},
            None,
        ),
    ],
)
def test_a_limit_says_when_it_resets_in_any_servers_way(monkeypatch, message, fields, headers, seconds):
    monkeypatch.setattr(clock, "now", lambda: NOW)
    error = classified(429, message, fields, headers)
    assert (error.transient, error.retry_at) == (True, seconds and NOW + seconds)
