"""The habits of real servers and gateways, met by the whole agent. None may end in a false success."""

import json
import socket

import pytest
from msgspec.structs import replace

from lazarus import events
from lazarus.data.providers import PROVIDERS
from tests.support import wire_chat
from tests.support.driving import lazarus, of, play, results
from tests.support.model_server import call, cell, fail, raw_call, refusal, say
from tests.support.simulated_time import simulate_time
from tests.support.wire import Mangle, Raw, event

LOOK = say(call("job"))
LONG = say(call("job"), input_tokens=20_000)


@pytest.fixture(autouse=True)
def no_pauses(open_chat):
    """That fixture takes the waits out of retries."""


def end_of(agent, task="Go."):
    return list(agent.run(task))[-1]


@pytest.mark.parametrize(
    "text",
    [
        "<tool_call><function=python><parameter=code>print(1)</parameter></function></tool_call>",
        'I will look.\n<tool_call>\n{"name": "python", "arguments": {"code": "1"}}\n</tool_call>',
        '[TOOL_CALLS]python[ARGS]{"code": "1"}',
        '<|tool_calls_section_begin|><|tool_call_begin|>functions.python:0<|tool_call_argument_begin|>{"code"',
        '<|channel|>commentary to=functions.python <|message|>{"code": "1"}',
        '```json\n{"name": "python", "parameters": {"code": "1"}}\n```',
        '<invoke name="python"><parameter name="code">1</parameter></invoke>',
        '<tool_call>\n{"name": "read", "arguments": {"path": "a.txt"}}\n</tool_call>',
        '{"arguments": {"code": "1"}, "name": "python"}',
        'python[ARGS]{"code": "1"}',
        'python{"code": "1"}',
        'run_python{"code": "1"}',
        '{"name": "run_python", "arguments": {"code": "1"}}',
        '<|START_ACTION|>[{"tool_name": "python", "parameters": {"code": "1"}}]<|END_ACTION|>',
        "<|channel|>analysis to=python code<|message|>print(1)<|call|>",
        "<start_function_call>call:python{code:<escape>1<escape>}<end_function_call>",
        'Action: python\nAction Input: {"code": "1"}',
    ],
)
def test_a_call_that_arrives_as_text_is_known_for_one(model, open_chat, text):
    model.script(say(text))
    assert open_chat("openai-legacy").ask().flaw == "call_as_text"


@pytest.mark.parametrize(
    "text",
    [
        "The parser now handles `<tool_call><function=python>` too.",
        'It accepts:\n```\n<tool_call>{"name": "python", "arguments": {}}\n```\nAll tests pass.',
        "Run it with python, and the job will end.",
        "Retries are now typed as Array<Function>, and each job gets its own list.",
        "It shows <function main at 0x7f3a2c> because it was never called. Run python app.py again.",
        '{"code": "E501", "line": 3}',
    ],
)
def test_a_report_that_quotes_a_call_is_an_answer(model, open_chat, text):
    model.script(say(text))
    assert open_chat("openai-legacy").ask().flaw is None


def test_a_call_as_text_is_asked_for_again_and_never_reported_as_done(model, project):
    as_text = say("<tool_call><function=python><parameter=code>1</parameter></function></tool_call>")
    model.script(as_text, LOOK)
    model.default = as_text
    done = lazarus("--quiet", "--prompt", "Go.")
    assert (done.returncode, done.stdout, len(model.requests)) == (1, "", 6)
    assert "arrived as plain text" in model.requests[1].news and "lazarus doctor" in done.stderr


@pytest.mark.parametrize("provider", ["openai-legacy", "openai", "anthropic"])
@pytest.mark.parametrize(
    "thought", ["<think>Let me see.</think>", "Let me see.</think>", "<seed:think>Let me see.</seed:think>"]
)
def test_thinking_inside_the_text_is_thinking(model, open_chat, provider, thought):
    model.script(say(f"{thought}\n\nHi."))
    reply = open_chat(provider).ask()
    assert (reply.thinking.strip(), reply.text, reply.flaw) == ("Let me see.", "Hi.", None)


@pytest.mark.parametrize("content", ["", "<think>Only this.</think>", "<think>It never ends"])
def test_an_empty_reply_gets_a_note_and_is_never_the_answer(model, agent, content):
    model.default = say(content)
    assert (end_of(agent).outcome, len(model.requests)) == ("failed", 4)
    assert "reply was empty" in model.requests[1].news


@pytest.mark.parametrize(
    "arguments",
    [
        '{}{"code": "1"}',
        '{"code": "1"}{"code": "1"}',
        json.dumps('{"code": "1"}'),
        '[{"code": "1"}]',
        '{"name": "python", "arguments": {"code": "1"}}',
        '{"name": "python", "parameters": {"code": "1"}}',
        '```json\n{"code": "1"}\n```',
        '{"code": "1"}}<|call|>',
    ],
)
def test_mangled_arguments_that_have_one_reading_are_accepted(model, open_chat, arguments):
    model.script(say(raw_call("functions.python", arguments)))
    [made] = open_chat("openai-legacy").ask().calls
    assert (made.name, json.loads(made.arguments)) == ("python", {"code": "1"})


def test_arguments_that_are_repeated_as_they_grow_are_read_once(model, open_chat):
    def chunk(arguments, reason=None):
        piece = {"index": 0, "id": "a", "function": {"name": "default_api.python", "arguments": arguments}}
        return event({"choices": [{"delta": {"tool_calls": [piece]}, "finish_reason": reason}]})

    model.script(Raw([chunk('{"co'), chunk('{"code": "1'), chunk('{"code": "1"}', "tool_calls")]))
    [made] = open_chat("openai-legacy").ask().calls
    assert (made.name, made.arguments) == ("python", '{"code": "1"}')


@pytest.mark.parametrize(
    "stream",
    [
        b'error: {"message": "insufficient balance"}\n\ndata: [DONE]\n\n',
        b'event: error\ndata: {"message": "insufficient balance"}\n\n',
        b'data: {"object": "error", "message": "insufficient balance"}\n\n',
        b'data: {"base_resp": {"status_code": 1008, "status_msg": "insufficient balance"}}\n\n',
    ],
)
def test_an_error_in_a_stream_is_read_in_any_of_its_forms(model, agent, stream):
    model.default = Raw([stream])
    assert (end_of(agent).error_kind, len(model.requests)) == ("quota", 1)


def test_a_server_that_needs_content_beside_a_call_gets_it(model, agent):
    def strict(seen):
        if all("content" in message for message in seen.body["messages"]):
            return say("Done.")
        return refusal("Invalid value for 'content': expected a string, got null.")

    model.script(LOOK)
    model.default = strict
    assert end_of(agent).text == "Done."


def test_arguments_that_have_two_readings_are_not_run(model, agent):
    stream = play(agent, model, say(raw_call("python", '{"code": "1"}{"code": "2"}')))
    assert "not valid JSON" in results(stream)[0]


def test_an_unknown_refusal_of_a_long_history_keeps_a_reset_only_if_that_works(model, agent):
    play(agent, model, LONG, task="The first task.")
    model.script(LONG)
    model.default = refusal("Something is wrong with the parameters.")
    stream = list(agent.run("The second task."))
    assert stream[-1].error_kind == "rejected" and not of(events.ContextReset, stream)

    model.default = lambda seen: say("Done.") if len(seen.messages) == 1 else refusal("Bad parameters.")
    before = len(model.requests)
    stream = list(agent.run("Go on."))
    assert model.requests[before].messages[0].text.startswith("The first task.")
    assert (stream[-1].outcome, len(of(events.ContextReset, stream))) == ("done", 1)


@pytest.mark.parametrize("has_begun", [False, True])
def test_a_long_task_that_is_refused_in_unknown_words_does_not_block_the_next(model, agent, has_begun):
    model.default = lambda seen: say("Hi.") if len(json.dumps(seen.body)) < 30_000 else refusal("Bad input.")
    if has_begun:
        end_of(agent)
    assert end_of(agent, "line of a log\n" * 4000).error_kind == "rejected"
    assert end_of(agent, "Never mind. Say hi.").text == "Hi."


def test_a_strict_server_is_adapted_to_once_for_the_whole_session(model, start):
    refused = []

    def strict(step):
        def answer(seen):
            if objection := wire_chat.objection(seen):
                refused.append(objection)
                model.script(answer)
                return refusal(objection)
            return step

        return answer

    agent = start(model="mistral-small")
    show = "from PIL import Image; show_image(Image.new('L', (2, 2)))"
    for task in ("One.", "Two."):
        model.script(strict(cell(show)))
        model.default = strict(say("Done."))
        assert end_of(agent, task).outcome == "done"
        assert len(refused) == len(set(refused)) == 3
    assert len(model.requests[-1].images) == 2


def test_a_server_that_never_gives_a_finish_reason_is_believed_once_it_repeats(model, agent):
    def without_reason(step):
        return Mangle(step, lambda chunks: [c for c in chunks if b'"finish_reason": "' not in c])

    model.script(without_reason(LOOK), without_reason(LOOK), without_reason(say("Done.")))
    assert (end_of(agent).text, len(model.requests)) == ("Done.", 3)


@pytest.mark.parametrize(
    ("reason", "kind", "requests"),
    [("network_error", "unavailable", 21), ("sensitive", "refusal", 1), ("a_new_reason", "unavailable", 4)],
)
def test_only_a_known_finish_reason_is_a_success(model, agent, reason, kind, requests):
    model.default = say("Half a sent", stop=reason)
    end = end_of(agent)
    assert (end.outcome, end.error_kind, len(model.requests)) == ("failed", kind, requests)
    assert reason in end.error


@pytest.mark.parametrize("wait", [0, "1d"])
def test_the_model_is_told_of_each_call_that_the_server_could_not_parse(model, start, wait):
    model.script(*[refusal("error parsing tool call: raw='{'", 500)] * 3, say("Done."))
    prices = {"openai-legacy": {"prices": {"input": 1, "output": 1}}}
    assert end_of(start(wait=wait, max_cost=1, providers=prices)).text == "Done."
    assert ["could not be parsed" in seen.news for seen in model.requests] == [False, True, True, True]


def test_an_unattended_run_gets_as_many_retries_of_an_unknown_finish_reason_as_a_watched_one(model, start):
    model.script(*[say("Half", stop="a_new_reason")] * 3, say("Done."))
    assert end_of(start(wait="1d")).text == "Done."


def test_an_unattended_run_waits_until_a_captive_portal_is_gone(model, start, monkeypatch):
    simulate_time(monkeypatch)
    model.script(LOOK, *[Raw([], 302, {"Location": "/login"})] * 30, say("Back."))
    assert end_of(start(wait="1d")).text == "Back."


@pytest.mark.parametrize("status", [200, 404])
def test_a_wrong_path_stops_at_once_and_shows_the_address(model, start, status):
    body = (
        b'{"error": "Unexpected endpoint or method. Returning 200 anyway"}' if status == 200 else b"Not found"
    )
    model.default = Raw([body], status, {"Content-Type": "application/json"})
    end = end_of(start(wait="1h"))
    assert f"{model.url}/v1/chat/completions" in end.error and "OPENAI_BASE_URL" in end.error
    assert len(model.requests) == 1


def test_a_spent_allowance_is_not_retried_and_says_when_it_renews(model, agent):
    model.default = refusal("Limit reached.", 429, type="usage_limit_reached", resets_in_seconds=5000)
    end = end_of(agent)
    assert (end.error_kind, len(model.requests)) == ("quota", 1) and "5000 s, until" in end.error


def test_every_provider_waits_out_a_limit_and_an_outage_from_its_first_request(
    model, start, monkeypatch, name
):
    simulate_time(monkeypatch)
    for variable, value in model.env(name).items():
        monkeypatch.setenv(variable, value)
    spent = refusal("You have reached your usage limit.", 403, resets_in_seconds=7200)
    model.script(spent, *[fail("server")] * 3, say("Back."))
    stream = list(start(wait="1d").run("Go."))
    assert [round(each.seconds, -2) for each in of(events.Waiting, stream)] == [7200, 0]
    assert stream[-1].text == "Back."


@pytest.mark.parametrize("is_built_in", [True, False])
def test_a_name_that_is_not_found_is_an_outage_only_if_it_is_the_providers_own(
    model, start, monkeypatch, is_built_in
):
    simulate_time(monkeypatch)
    if is_built_in:
        monkeypatch.setitem(PROVIDERS, "ollama", replace(PROVIDERS["ollama"], default_url=f"{model.url}/v1"))
    look_up, failures = socket.getaddrinfo, iter(range(3))

    def offline_at_first(*arguments):
        if next(failures, None) is None:
            return look_up(*arguments)
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", offline_at_first)
    model.script(say("Back."))
    assert end_of(start(wait="1h")).outcome == ("done" if is_built_in else "failed")


def test_a_policy_block_is_final_and_shows_its_explanation(model, agent):
    why = {"detailed_explanation": "It edited the grader."}
    model.script(say(call("job"), thinking="Hm.", input_tokens=20_000))
    model.default = refusal("Blocked.", code="misalignment_policy_violation", misalignment=why)
    end = end_of(agent)
    assert (end.error_kind, len(model.requests)) == ("refusal", 2) and "It edited the grader." in end.error


def test_claudes_reason_for_a_refusal_is_kept(model, open_chat):
    delta = {"stop_reason": "refusal", "stop_details": {"category": "cyber", "explanation": "An exploit."}}
    model.script(Raw([event({"type": "message_delta", "delta": delta}), event({"type": "message_stop"})]))
    assert open_chat("anthropic").ask().explanation == "cyber: An exploit."


@pytest.mark.parametrize("is_served", [True, False])
def test_a_reply_that_is_cut_by_a_full_window_leads_to_a_reset(model, agent, is_served):
    if is_served:
        model.pages["/v1/models"] = {"data": [{"id": "scripted", "max_model_len": 32_768}]}
    cut = say(thinking="word " * 370, stop="length", input_tokens=32_300)
    stream = play(agent, model, LONG, *[cut] * (1 if is_served else 2))
    assert [reset.reason for reset in of(events.ContextReset, stream)] == ["overflow"]
    assert 24_000 < agent.status.limit < 25_000


def test_the_cache_is_refreshed_with_the_same_prompt_while_a_long_cell_runs(
    model, start, monkeypatch, project
):
    simulated = simulate_time(monkeypatch)
    for variable, value in model.env("anthropic").items():
        monkeypatch.setenv(variable, value)

    def refresh(_):
        (project / "refreshed").touch()
        return say("x", stop="length", input_tokens=50_000, cached_tokens=50_000)

    code = "import os, time\nprint('Begun.')\nwhile not os.path.exists('refreshed'): time.sleep(0.01)"
    model.script(say(call("python", code=code), input_tokens=50_000), refresh, say("Done."))
    for each in start().run("Go."):
        if isinstance(each, events.Output):
            simulated.ahead = 271
    first, again, _ = model.requests
    assert again.body == first.body | {"max_tokens": 1}
    assert (each.text, each.totals.steps, each.totals.usage.input_cache_read) == ("Done.", 2, 50_000)
