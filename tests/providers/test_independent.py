"""Opt-in runs against servers that we did not write. docs/reference/evidence.md says how to start them."""

import json
import os
import re
import subprocess

import pytest

from lazarus.data.errors import ProviderError
from lazarus.data.settings import Settings
from lazarus.events import Progress
from lazarus.providers import connect
from tests.support.driving import lazarus
from tests.support.wire_client import Chat

pytestmark = pytest.mark.timeout(900)


def opted_in(variable):
    return os.environ.get(variable) or pytest.skip(f"{variable} is not set")


def chat_at(open_chat, model, name, url, /, **settings):
    env = {variable: value.replace(model.url, url) for variable, value in model.env(name).items()}
    return open_chat(name, env=env, **settings)


def round_trip(chat):
    chat.system = "Use the run_python tool."
    reply = chat.ask("Call the run_python tool with the code print(6 * 7)")
    assert reply.calls[0].name == "python"
    assert "6" in json.loads(reply.calls[0].arguments)["code"]
    assert reply.usage.input > 0
    assert reply.usage.output > 0
    second = chat.answer(*["42"] * len(reply.calls))
    assert second.text or second.calls
    return second


@pytest.mark.parametrize("name", ["openai-legacy", "openai", "anthropic"])
def test_llama_server_makes_a_call_takes_its_result_and_reports_overflow(open_chat, model, name):
    chat = chat_at(open_chat, model, name, opted_in("LAZARUS_TEST_LLAMA_URL"), model="local")
    assert round_trip(chat).usage.input_cache_read > 0
    chat.history.clear()
    with pytest.raises(ProviderError) as raised:
        chat.ask("1 2 " * 70_000)
    assert raised.value.kind == "overflow"
    assert raised.value.window


def test_llama_server_makes_a_call_under_the_name_of_openais_default_model(open_chat, model):
    round_trip(chat_at(open_chat, model, "openai", opted_in("LAZARUS_TEST_LLAMA_URL")))


def test_the_local_provider_runs_a_real_model():
    provider = connect(Settings(provider="local", model=opted_in("LAZARUS_TEST_GGUF")))
    events = []
    try:
        provider.prepare(events.append, lambda: False)
        assert {type(event) for event in events} == {Progress}
        assert provider.context_window()
        round_trip(Chat(provider))
    finally:
        provider.close()


@pytest.fixture(scope="module")
def aimock(tmp_path_factory):
    program = opted_in("LAZARUS_TEST_AIMOCK")
    call = {"name": "python", "arguments": json.dumps({"code": "print(6 * 7)"})}
    usage = {"input_tokens": 9, "output_tokens": 9, "prompt_tokens": 9, "completion_tokens": 9}
    usage |= {"promptTokenCount": 9, "candidatesTokenCount": 9}
    long = {"content": "Many words. " * 20}
    fixtures = [
        {"match": {"userMessage": "Cut"}, "response": long, "truncateAfterChunks": 3, "latency": 5},
        {
            "match": {"userMessage": "secret_word", "hasToolResult": True},
            "response": {"content": "marmalade"},
        },
        {"match": {"hasToolResult": True}, "response": {"content": "It is 42.", "reasoning": "Easy."}},
        {"match": {"userMessage": "Call"}, "response": {"toolCalls": [call, call], "usage": usage}},
    ]
    file = tmp_path_factory.mktemp("aimock") / "fixtures.json"
    file.write_text(json.dumps({"fixtures": fixtures}))
    with subprocess.Popen([program, "-p", "0", "-f", file], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(found[0] for line in process.stdout if (found := re.search(r"http://[\d.:]+", line)))
        finally:
            process.kill()


def test_aimock_makes_calls_takes_their_results_and_a_cut_stream_gives_no_reply(
    aimock, open_chat, model, name
):
    chat = chat_at(open_chat, model, name, aimock)
    assert round_trip(chat).text == "It is 42."
    assert len(chat.history[1].calls) == 2
    with pytest.raises(ProviderError, match="tried 21 times"):
        chat.ask("Cut this.")


def test_doctor_passes_on_aimock(aimock, model, name, project):
    variables = {variable: value.replace(model.url, aimock) for variable, value in model.env(name).items()}
    done = lazarus("doctor", env=os.environ | variables)
    assert done.returncode == 0 and "ok    tool result" in done.stdout, done.stdout
