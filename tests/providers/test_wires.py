"""What is particular to one wire, or to one server that speaks it."""

import json
import typing

import pytest

from lazarus.data.errors import ProviderError
from lazarus.data.messages import Image, Request, Usage
from lazarus.data.settings import Effort
from lazarus.events import CallDelta, Notice
from lazarus.providers.base import REASONING_DROPPED
from tests.support.model_server import call, cell, raw_call, refusal, say
from tests.support.wire import Raw, event

MALFORMED = "MALFORMED_FUNCTION_CALL"


def stream(*events):
    return Raw([event(data) for data in events])


def chunks(*deltas, finish="stop", **last):
    return stream(
        *({"choices": [{"delta": d}]} for d in deltas), {"choices": [{"finish_reason": finish}], **last}
    )


@pytest.mark.parametrize(
    ("name", "read", "levels"),
    [
        ("kimi", lambda body: body["reasoning_effort"], "low low high high max max"),
        ("openai-legacy", lambda body: body["reasoning_effort"], "none low medium high xhigh max"),
        ("openai", lambda body: body["reasoning"]["effort"], "none low medium high xhigh max"),
        (
            "anthropic",
            lambda body: body.get("output_config", {}).get("effort") or body["thinking"]["type"],
            "disabled low medium high xhigh max",
        ),
        (
            "google",
            lambda body: body["generationConfig"]["thinkingConfig"]["thinkingLevel"],
            "LOW LOW MEDIUM HIGH HIGH HIGH",
        ),
    ],
)
def test_effort_maps_to_the_nearest_level_and_is_not_sent_unasked(model, open_chat, name, read, levels):
    model.default = say("Hello.")
    for effort in (None, *typing.get_args(Effort)):
        open_chat(name, thinking_effort=effort).ask()
    unasked, *asked = model.requests
    assert [read(seen.body) for seen in asked] == levels.split()
    assert b"effort" not in unasked.raw
    assert b"thinkingLevel" not in unasked.raw


def test_caching_is_switched_on_where_it_must_be_asked_for(model, open_chat):
    model.default = say("Hello.")
    for name in ("kimi", "openai", "anthropic"):
        open_chat(name).ask()
    kimi, openai, anthropic = (seen.body for seen in model.requests)
    assert kimi["prompt_cache_key"] == openai["prompt_cache_key"] == "conversation-1"
    assert anthropic["cache_control"] == anthropic["system"][0]["cache_control"] == {"type": "ephemeral"}


def test_claude_behind_openrouter_is_asked_to_cache_and_no_other_model_is(open_chat):
    def caching(url, model):
        wire = open_chat("openai-legacy", env={"OPENAI_BASE_URL": url}, model=model).provider.wire
        return wire.body(Request("id", "", (), ())).get("cache_control")  # Built, and never sent.

    assert caching("https://openrouter.ai/api/v1", "anthropic/claude-opus-5") == {"type": "ephemeral"}
    assert not caching("https://openrouter.ai/api/v1", "deepseek/deepseek-v4-pro")
    assert not caching("https://model.test/v1", "anthropic/claude-opus-5")


def test_claude_is_asked_to_stream_a_call_as_it_writes_it(model, open_chat):
    model.script(say("Hello."))
    open_chat("anthropic").ask()
    assert [tool["eager_input_streaming"] for tool in model.requests[0].body["tools"]] == [True, True]


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"cached_tokens": 60}, Usage(40, 60, 0, 5)),
        ({"prompt_cache_hit_tokens": 60}, Usage(40, 60, 0, 5)),
        ({"prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30}}, Usage(10, 60, 30, 5)),
    ],
)
def test_chat_usage_is_read_in_each_servers_spelling_and_counted_once(model, open_chat, usage, expected):
    usage = {"prompt_tokens": 100, "completion_tokens": 5} | usage
    choice = {"delta": {"content": "Hi"}, "finish_reason": "stop", "usage": usage}
    model.script(stream({"choices": [choice]}, {"choices": [], "usage": usage}))
    assert open_chat("openai-legacy").ask().usage == expected


def test_chat_calls_are_told_apart_without_indexes_or_ids(model, open_chat):
    pieces = [
        {"function": {"name": "python", "arguments": '{"code":'}},
        {"function": {"arguments": '"1"}'}},
        {"function": {"name": "job", "arguments": {"id": 1}}},
        {"index": 0, "id": "x", "function": {"name": "job"}},
    ]
    model.script(chunks(*({"tool_calls": [piece]} for piece in pieces)))
    calls = open_chat("openai-legacy").ask().calls
    assert [(call.id, call.name, call.arguments) for call in calls] == [
        ("call_1", "python", '{"code":"1"}'),
        ("call_2", "job", '{"id": 1}'),
        ("x", "job", "{}"),
    ]


def test_a_chat_server_that_does_not_stream_is_understood(model, open_chat):
    whole = {"choices": [{"message": {"content": "Hello."}, "finish_reason": "stop"}]}
    model.script(Raw([json.dumps(whole, indent=1).encode()]))
    assert open_chat("openai-legacy").ask().text == "Hello."


def test_a_chat_stream_that_ends_in_error_or_without_a_reason_is_retried(model, open_chat):
    closed = Raw([event({"choices": [{"delta": {"content": "Half"}}]}), b"data: [DONE]\n\n"])
    model.script(chunks({"content": "Half"}, finish="error"), closed, say("Whole."))
    assert open_chat("openai-legacy").ask().text == "Whole."


def test_chat_reasoning_goes_back_in_the_form_it_came_in(model, open_chat):
    detail = {"type": "reasoning.text", "index": 0}
    signed = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    model.script(
        chunks(
            {"reasoning": "Let ", "reasoning_details": [detail | {"text": "Let "}]},
            {"reasoning": "me", "reasoning_details": [detail | {"text": "me", "signature": "abc"}]},
            {"tool_calls": [{"id": "a", "function": {"name": "job"}} | signed]},
        ),
        say("Done."),
    )
    chat = open_chat("openai-legacy")
    chat.ask()
    chat.answer("ok")
    assert model.requests[1].body["messages"][2] == {
        "role": "assistant",
        "reasoning": "Let me",
        "reasoning_details": [detail | {"text": "Let me", "signature": "abc"}],
        "tool_calls": [
            {"id": "a", "type": "function", "function": {"name": "job", "arguments": "{}"}} | signed
        ],
    }


def test_the_reasoning_field_can_be_named(model, open_chat):
    model.script(chunks({"musing": "Hm.", "content": "One."}), say("Two."))
    chat = open_chat("openai-legacy", env={"OPENAI_REASONING_KEY": "musing"})
    assert chat.ask().thinking == "Hm."
    chat.ask()
    assert model.requests[1].body["messages"][2]["musing"] == "Hm."


def test_a_chat_server_gets_what_it_says_it_needs(model, open_chat):
    model.script(refusal("Unknown field: stream_options"), cell("1"))
    model.script(refusal("The `reasoning_content` in the thinking mode must be passed back."), say("Done."))
    chat = open_chat("openai-legacy")
    chat.ask()
    chat.answer("1")
    assert "stream_options" not in model.requests[-1].body
    assert model.requests[-1].body["messages"][2]["reasoning_content"] == " "


def test_kimi_gets_a_space_once_it_takes_empty_reasoning_for_none(model, open_chat):
    missing = "thinking is enabled but reasoning_content is missing in assistant tool call message at index 2"
    model.script(cell("1"), refusal(missing), say("Done."))
    chat = open_chat("kimi")
    chat.ask()
    chat.answer("1")
    assert [seen.body["messages"][2]["reasoning_content"] for seen in model.requests[1:]] == ["", " "]


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("openai-legacy", refusal("error parsing tool call: raw='{'", 500)),
        ("kimi", refusal("Failed to call a function.", code="tool_use_failed")),
        (
            "openai-legacy",
            stream({"choices": [{"finish_reason": "error", "native_finish_reason": MALFORMED}]}),
        ),
        ("google", say(call("job"), stop=MALFORMED)),
    ],
)
def test_a_call_that_the_server_cannot_parse_is_a_flawed_reply_with_no_calls(model, open_chat, name, step):
    model.script(step)
    reply = open_chat(name).ask()
    assert (reply.flaw, reply.calls, len(model.requests)) == ("malformed_call", (), 1)


def test_responses_items_are_replayed_whole_but_for_the_status_of_reasoning(model, open_chat):
    items = [
        {
            "type": "reasoning",
            "id": "rs_1",
            "summary": [],
            "encrypted_content": "WyJyZXNwb25zZXMiLCAibSIsICIiXQ==",
        },
        {"type": "message", "role": "assistant", "phase": "commentary", "content": [{"text": "One"}]},
        {"type": "message", "role": "assistant", "content": [{"text": "Two"}]},
        {"type": "function_call", "call_id": "c", "name": "job", "arguments": "{}", "namespace": "n"},
    ]
    sent = [items[0] | {"status": "completed"}, *items[1:]]
    done = ({"type": "response.output_item.done", "item": item} for item in sent)
    completed = {"type": "response.completed", "response": {"output": []}}
    model.script(stream({"type": "response.metadata"}, *done, completed), say("Done."))
    chat = open_chat("openai", model="m")
    assert chat.ask().text == "One\n\nTwo"
    chat.answer("ok")
    assert model.requests[1].body["input"][2:-1] == items


def test_a_responses_refusal_part_is_a_refusal(model, open_chat):
    output = [
        {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]},
        {"type": "function_call", "call_id": "c", "name": "job", "arguments": "{}"},
    ]
    model.script(stream({"type": "response.completed", "response": {"output": output}}))
    reply = open_chat("openai").ask()
    assert (reply.text, reply.stop, reply.calls, reply.native) == ("No.", "refusal", (), None)


def test_an_openai_model_gets_the_reasoning_options_that_it_has(model, open_chat):
    levels = "'max' is not supported with this model. Supported values are: 'low', 'medium', and 'high'."
    model.script(refusal(levels, param="reasoning.effort"), refusal("Unverified.", param="reasoning.summary"))
    model.script(say("One."), refusal("Unsupported parameter.", param="reasoning.effort"), say("Two."))
    chat = open_chat("openai", thinking_effort="max")
    chat.ask()
    assert model.requests[-1].body["reasoning"] == {"effort": "high"}
    chat.ask()
    assert not {"reasoning", "include"} & model.requests[-1].body.keys()


def test_an_older_claude_gets_its_own_output_limit_and_no_options_it_lacks(model, open_chat):
    model.script(
        refusal("max_tokens: 128000 > 64000, which is the maximum allowed number of output tokens"),
        refusal("adaptive thinking is not supported on this model"),
        refusal("This model does not support the effort parameter."),
        say("Hello."),
    )
    open_chat("anthropic", thinking_effort="low").ask()
    assert model.requests[-1].body["max_tokens"] == 64000
    assert not {"thinking", "output_config"} & model.requests[-1].body.keys()


@pytest.mark.parametrize("claude", ["claude-opus-5-6", "claude-sonnet-5-6", "claude-fable-5-2"])
def test_a_claude_that_must_think_gets_low_effort_for_off(model, open_chat, claude):
    model.script(say("Hello."))
    chat = open_chat("anthropic", model=claude, thinking_effort="off")
    chat.ask()
    assert model.requests[-1].body["output_config"] == {"effort": "low"}
    assert model.requests[-1].body["thinking"] == {"type": "adaptive", "display": "summarized"}
    assert Notice(f"{claude} does not take the thinking effort off, so it runs at low.") in chat.events


def test_an_ollama_model_that_cannot_think_is_asked_without_an_effort(model, open_chat):
    model.script(say("Hello."))
    assert open_chat("openai-legacy", model="llama3.2", thinking_effort="high").ask().text == "Hello."


def test_the_newest_openai_models_get_the_system_prompt_before_the_chat(model, open_chat):
    model.script(say("Hello."))
    open_chat("openai", model="gpt-6.2-sol").ask()
    assert model.requests[0].body["input"][0] == {"role": "developer", "content": "Be brief."}


def test_a_responses_server_that_has_no_developer_role_gets_instructions(model, open_chat):
    model.script(refusal("Unexpected message role."), say("Hello."))
    open_chat("openai", model="qwen").ask()
    assert model.requests[1].body["instructions"] == "Be brief."


@pytest.mark.parametrize(
    ("reason", "noted"), [("prefix_mismatch", [REASONING_DROPPED]), ("turn_boundary", [])]
)
def test_reasoning_that_openai_drops_in_silence_is_noted(model, open_chat, reason, noted):
    removed = {"type": "reasoning", "id": "rs_1", "action": "removed", "reason": reason}
    model.script(stream({"type": "response.completed", "response": {"input_transformations": [removed]}}))
    chat = open_chat("openai")
    chat.ask()
    assert chat.provider.adaptations() == noted


def test_gemini_is_asked_to_validate_calls_until_it_refuses_that(model, open_chat):
    model.script(refusal("Invalid value at 'tool_config.function_calling_config.mode'"), say("Hello."))
    open_chat("google").ask()
    validated = {"functionCallingConfig": {"mode": "VALIDATED"}}
    assert [seen.body.get("toolConfig") for seen in model.requests] == [validated, None]


def test_adapting_to_a_server_that_refuses_everything_comes_to_an_end(model, open_chat, name):
    words = "max_tokens: 9 > 5000 disabled adaptive effort stream_options reasoning_content missing signature"
    model.script(say("One.", thinking="Hm."))
    model.default = refusal(f"{words} thinking level Supported values 'low'", param="reasoning.effort")
    chat = open_chat(name, thinking_effort="off")
    chat.ask()
    with pytest.raises(ProviderError, match="HTTP 400"):
        chat.ask()
    assert len(model.requests) < 10


def test_claudes_redacted_and_empty_thinking_goes_back_unchanged(model, open_chat):
    blocks = [
        {"type": "redacted_thinking", "data": "opaque"},
        {"type": "thinking", "thinking": "", "signature": "WyJhbnRocm9waWMiLCAibSIsICIiXQ=="},
        {"type": "text", "text": "\n"},
        {"type": "tool_use", "id": "toolu_1", "name": "job", "input": {}},
    ]
    starts = ({"type": "content_block_start", "index": i, "content_block": b} for i, b in enumerate(blocks))
    ending = {"type": "message_delta", "delta": {"stop_reason": "tool_use"}}
    model.script(stream(*starts, ending, {"type": "message_stop"}), say("Done."))
    chat = open_chat("anthropic", model="m")
    chat.ask()
    chat.answer("ok")
    assert model.requests[1].body["messages"][1]["content"] == [blocks[0], blocks[1], blocks[3]]


@pytest.mark.parametrize(
    ("name", "reason", "stop"),
    [
        ("anthropic", "model_context_window_exceeded", "length"),
        ("anthropic", "pause_turn", "end"),
        ("anthropic", "stop_sequence", "end"),
        ("anthropic", "schema_enforcement_failed", None),
        ("google", "CONTINUATION", "length"),
        ("google", "RECITATION", "refusal"),
        ("google", "PROHIBITED_CONTENT", "refusal"),
        ("google", "MALFORMED_RESPONSE", None),
        ("openai-legacy", "model_context_window_exceeded", "length"),
        ("openai", "a_new_reason", "length"),
    ],
)
def test_the_rarer_stop_reasons_end_the_reply_or_have_it_retried(model, open_chat, name, reason, stop):
    model.script(say("First.", stop=reason), say("Second."))
    reply = open_chat(name).ask()
    assert (reply.text, reply.stop) == (("First.", stop) if stop else ("Second.", "end"))


def test_a_prompt_that_gemini_blocks_is_a_refusal(model, open_chat):
    model.script(stream({"promptFeedback": {"blockReason": "SAFETY"}}))
    assert open_chat("google").ask().stop == "refusal"


def test_geminis_signature_goes_back_on_the_empty_part_it_came_on(model, open_chat):
    model.default = say("Some words.", thinking="Hm.")
    chat = open_chat("google")
    chat.ask()
    chat.ask()
    words, signed = model.requests[1].body["contents"][1]["parts"]
    assert (words, signed["text"], "thoughtSignature" in signed) == ({"text": "Some words."}, "", True)


def test_claude_gets_the_image_of_a_failed_cell_after_the_results(model, open_chat):
    model.script(cell("1"), say("Seen."))
    chat = open_chat("anthropic")
    chat.ask()
    chat.answer("It raised.", images=(Image(b"pixels"),), is_error=True)
    assert model.requests[1].images == [b"pixels"]


@pytest.mark.parametrize(
    ("wanted", "words", "sent"),
    [
        (
            "max",
            "Unexpected reasoning effort max. Supported types are xhigh (default), medium, and low",
            "xhigh",
        ),
        ("xhigh", "`reasoning_effort` must be one of `none`, `default`, `low`, `medium` or `high`", "high"),
        ("low", "Model grok does not support parameter reasoningEffort.", None),
    ],
)
def test_a_refused_effort_gives_way_to_the_nearest_or_to_none(model, open_chat, wanted, words, sent):
    model.script(refusal(words), say("Hello."))
    chat = open_chat("openai-legacy", thinking_effort=wanted)
    chat.ask()
    assert model.requests[1].body.get("reasoning_effort") == sent
    assert any(isinstance(each, Notice) and wanted in each.text for each in chat.events)


def test_a_change_that_did_not_help_is_taken_back(model, open_chat):
    model.script(refusal("No such effort."), refusal("Still wrong."), say("Hello."))
    chat = open_chat("openai-legacy", thinking_effort="high")
    with pytest.raises(ProviderError):
        chat.ask()
    chat.send()
    assert model.requests[2].raw == model.requests[0].raw and not chat.provider.adaptations()


def test_a_gateway_for_claude_gets_the_older_forms_that_it_asks_for(model, open_chat):
    complaints = ("Invalid anthropic-version", "tools.0.eager_input_streaming: Extra", "cache_control: Extra")
    model.script(*map(refusal, complaints), say("Hello."))
    open_chat("anthropic").ask()
    seen = model.requests[-1]
    assert seen.headers["anthropic-version"] == "2023-06-01" and b"eager" not in seen.raw
    assert "cache_control" not in seen.body and "cache_control" in seen.body["messages"][-1]["content"][-1]


def test_a_gateway_that_caches_only_the_system_prompt_gets_a_mark_on_the_last_block(model, open_chat):
    chat = open_chat("anthropic")
    for tokens in (3000, 9000, 12_000):
        model.script(say("Hello.", input_tokens=tokens, cached_tokens=2000))
        chat.ask()
    assert ["cache_control" in seen.body for seen in model.requests] == [True, True, False]


def test_mistrals_thinking_is_shown_and_goes_back_as_it_came(model, open_chat):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    model.script(chunks({"content": [thought]}, {"content": "One."}), say("Two."))
    chat = open_chat("openai-legacy", model="mistral-medium")
    assert chat.ask().thinking == "Hm."
    chat.ask()
    assert model.requests[1].body["messages"][2]["content"] == [thought, {"type": "text", "text": "One."}]


def test_glm_is_asked_to_stream_calls_and_keep_reasoning_and_off_is_a_switch(model, open_chat):
    model.default = say("Hello.")
    open_chat("openai-legacy", model="glm-5").ask()
    open_chat("openai-legacy", model="deepseek-v4", thinking_effort="off").ask()
    glm, deepseek = (seen.body for seen in model.requests)
    assert (glm["tool_stream"], glm["thinking"]) == (True, {"type": "enabled", "clear_thinking": False})
    assert deepseek["thinking"] == {"type": "disabled"} and "reasoning_effort" not in deepseek


def test_azures_reasoning_is_taken_from_the_last_event(model, open_chat):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": []}
    message = {"type": "message", "role": "assistant", "content": [{"text": "One."}]}
    sealed = reasoning | {"encrypted_content": "sealed"}
    done = ({"type": "response.output_item.done", "item": item} for item in (reasoning, message))
    model.script(stream(*done, {"type": "response.completed", "response": {"output": [sealed, message]}}))
    assert open_chat("openai").ask().native == [sealed, message]


@pytest.mark.parametrize(("item", "response"), [({"phase": "commentary"}, {}), ({}, {"end_turn": False})])
def test_a_response_that_is_not_the_end_of_the_turn_is_a_pause(model, open_chat, item, response):
    output = [{"type": "message", "content": [{"text": "I will look."}]} | item]
    model.script(stream({"type": "response.completed", "response": {"output": output} | response}))
    assert open_chat("openai").ask().flaw == "paused"


CODE = 'print("a\\n")\n# timeout=5\n'


def test_openai_gets_and_gives_code_without_escaping(model, open_chat):
    model.script(cell(CODE, timeout=600), say(raw_call("python", '{"cod": 1}')), say("Done."))
    chat = open_chat("openai")
    assert json.loads(chat.ask().calls[0].arguments) == {"code": CODE, "timeout": 600}
    assert "".join(each.code for each in chat.events if isinstance(each, CallDelta)) == CODE
    chat.answer("a")
    chat.answer("That was wrong.")
    body = model.requests[-1].body
    assert [tool["type"] for tool in body["tools"]] == ["custom", "function"]
    assert body["input"][2]["input"] == f"# timeout=600\n{CODE}"
    assert body["input"][4]["type"] == "function_call"


def test_a_server_that_refuses_custom_tools_gets_functions_for_the_whole_history(model, open_chat):
    model.script(
        say(call("python", code=CODE), thinking="Hm."), refusal("Unknown tool type: custom"), say("Done.")
    )
    chat = open_chat("openai")
    chat.ask()
    chat.answer("a")
    assert b"custom" not in model.requests[-1].raw
    assert json.loads(model.requests[-1].messages[1].calls[0].arguments) == {"code": CODE}


def test_llama_server_gets_functions_because_it_drops_custom_tools_with_no_error(model, open_chat):
    output = [{"type": "message", "content": [{"text": "I have no such tool."}]}]
    without_tools = stream({"type": "response.completed", "response": {"output": output}})
    model.script(Raw(without_tools.chunks, headers={"Server": "llama.cpp"}), cell(CODE))
    assert open_chat("openai").ask().calls[0].name == "python"
    assert [tool["type"] for tool in model.requests[1].body["tools"]] == ["function", "function"]
