"""What holds on every wire."""

import itertools
import json
import threading
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from lazarus.data.errors import InterruptError, ProviderError
from lazarus.data.messages import Image, Reply, ToolResult, Usage, UserMessage
from lazarus.events import CallDelta
from tests.support.model_server import KEY, PROVIDERS, call, cell, fail, raw_call, say, stall
from tests.support.wire import Mangle, Raw
from tests.support.wire_client import Chat

FULL = say(
    "Caf\u00e9 \u2028 \U0001f40d next",
    call("python", code="print('\u00e9')\n"),
    call("job", id=1),
    thinking="Let me \u0085 see.",
)


def gist(reply):
    return reply.text, reply.thinking, [(c.name, json.loads(c.arguments)) for c in reply.calls], reply.stop


FULL_GIST = gist(FULL)


def test_a_call_and_its_result_make_the_round_trip(model, chat):
    model.script(cell("1 + 1"), say("It is two."))
    assert gist(chat.ask("Add.")) == ("", "", [("python", {"code": "1 + 1"})], "end")
    assert chat.answer("2").text == "It is two."
    seen = model.requests[-1]
    assert seen.system == "Be brief."
    assert [(m.role, m.text) for m in seen.messages] == [("user", "Add."), ("assistant", ""), ("tool", "2")]
    assert KEY in str(seen.headers)
    assert KEY not in seen.path


@pytest.mark.parametrize("called", ["run_python", "python"])
def test_the_model_knows_python_as_run_python_and_may_call_it_by_either_name(model, chat, called):
    model.script(say(raw_call(called, '{"code": "1"}')), say("Done."))
    assert chat.ask().calls[0].name == "python"
    assert {each.tool for each in chat.events if isinstance(each, CallDelta)} == {"python"}
    chat.answer("1")
    assert model.requests[1].messages[1].calls[0].name == "run_python"
    assert b'"python"' not in model.requests[1].raw


def test_several_calls_keep_their_order_and_reasoning_goes_back(model, chat):
    model.script(FULL, say("Done."))
    assert gist(chat.ask()) == FULL_GIST
    assert chat.shown() == (FULL.text, FULL.thinking)
    chat.answer("first", "second", is_error=True)
    _, said, *results = model.requests[-1].messages
    assert (said.text, said.thinking) == (FULL.text, FULL.thinking)
    assert [(r.call_id, r.text) for r in results] == [
        (said.calls[0].id, "first"),
        (said.calls[1].id, "second"),
    ]


def test_the_user_can_speak_right_after_a_result(model, chat):
    model.script(cell("1"), say("Done."))
    chat.history += [ToolResult(chat.ask().calls[0].id, "1"), UserMessage("[A note.]")]
    assert chat.ask("Stop.").text == "Done."
    assert model.requests[-1].news == "1\n[A note.]\nStop."


def test_cached_tokens_are_counted_apart(model, chat):
    step = say("Hello there.", thinking="Hmm, well.", input_tokens=1000, cached_tokens=800)
    model.script(step)
    assert chat.ask().usage == Usage(input_other=200, input_cache_read=800, output=step.output_tokens)


def test_images_reach_the_model_from_results_and_from_the_user(model, chat):
    model.script(FULL, say("Seen."))
    chat.ask("Look.", images=(Image(b"\x89PNG user"),))
    chat.answer("one", "two", images=(Image(b"\x89PNG \xff result"),))
    assert model.requests[-1].images == [b"\x89PNG user", b"\x89PNG \xff result", b"\x89PNG \xff result"]


def test_each_request_extends_the_one_before_byte_for_byte_even_across_a_resume(model, chat, open_chat, name):
    model.script(FULL, FULL, say("Done.", thinking="So."), fail("auth"), cell("x"), say("Cut", stop="length"))
    model.default = say("Done.")
    chat.ask()
    chat.answer("a", "")
    chat.answer("c", "d", images=(Image(b"pixels"),))
    with pytest.raises(ProviderError):
        chat.ask("More.")
    chat.ask("Still more.")
    stored = [
        msgspec.json.decode(msgspec.json.encode(message), type=type(message)) for message in chat.history
    ]
    resumed = open_chat(name, stored)
    resumed.answer("e")
    resumed.ask("Go on.")
    bodies = [seen.raw for seen in model.requests]
    assert len(bodies) == 7
    for before, after in itertools.pairwise(bodies):
        assert after.startswith(before.rstrip(b"]}"))
        assert len(after) > len(before)


@pytest.mark.parametrize("other", PROVIDERS)
def test_a_history_moves_to_another_model_without_its_reasoning(model, chat, open_chat, other):
    model.script(FULL, FULL, say("Done."))
    chat.ask()
    chat.answer("a", "b")
    open_chat(other, chat.history, model=model.env(other)["LAZARUS_MODEL"] + "-next").answer("c", "d")
    seen = model.requests[-1]
    assert [m.text for m in seen.messages] == ["Go.", FULL.text, "a", "b", FULL.text, "c", "d"]
    assert not any(message.thinking for message in seen.messages)


def test_a_reply_stored_by_the_first_release_is_replayed_with_its_reasoning(model, open_chat, name):
    sample = Path(__file__).parents[1] / "samples/replies-v1.json"
    reply = msgspec.json.decode(sample.read_bytes(), type=dict[str, Reply])[name]
    model.script(say("Done."))
    chat = open_chat(name, [UserMessage("Go."), reply])
    chat.answer("1")
    said = model.requests[0].messages[1]
    assert (said.text, said.thinking, said.calls[0].id) == ("Counting.", "Hm.", reply.calls[0].id)


def test_reasoning_is_not_sent_to_another_account(model, chat, open_chat, name):
    model.script(FULL, say("Done."))
    chat.ask()
    other_key = {variable: KEY + "2" for variable, value in model.env(name).items() if value == KEY}
    open_chat(name, chat.history, env=other_key).answer("a", "b")
    assert not model.requests[-1].messages[1].thinking


def test_a_reply_stripped_of_its_native_part_is_still_sent(model, chat):
    model.script(FULL, say("Done."))
    chat.ask()
    chat.history[-1] = msgspec.structs.replace(chat.history[-1], native=None)
    chat.answer("a", "b")
    assert [len(message.calls) for message in model.requests[-1].messages] == [0, 2, 0, 0]


def test_a_stream_cut_at_any_event_is_retried_or_already_whole(model, chat):
    lengths = []
    model.script(Mangle(FULL, lambda events: lengths.append(len(events)) or events))
    chat.ask()
    retried = 0
    for count in range(lengths[0]):
        for hang_up in (False, True):
            cut = Mangle(FULL, lambda events, count=count: events[:count], hang_up)
            before = len(model.requests)
            model.default = lambda seen, cut=cut, before=before: (
                cut if len(model.requests) == before + 1 else FULL
            )
            chat.history.clear()
            assert gist(chat.ask()) == FULL_GIST
            assert chat.shown() == (FULL.text, FULL.thinking)
            retried += len(chat.retries)
    # A compatible server may leave out its usage and its [DONE].
    assert retried == 2 * lengths[0] - (2 if chat.provider.name == "openai-legacy" else 0)


def test_a_stream_that_comes_byte_by_byte_gives_the_same_reply(model, chat):
    model.script(Mangle(FULL, lambda events: [bytes([byte]) for byte in b"".join(events)]))
    assert gist(chat.ask()) == FULL_GIST
    assert not chat.retries


@pytest.mark.parametrize("stop", ["length", "refusal"])
def test_no_call_comes_of_a_reply_that_was_stopped(model, chat, stop):
    model.script(
        say("I will", call("python", code="1"), raw_call("python", '{"co'), thinking="Hm.", stop=stop)
    )
    model.script(say(thinking="Only this.", stop=stop), say("Done."))
    assert gist(chat.ask()) == ("I will", "Hm.", [], stop)
    assert gist(chat.ask("Go on.")) == ("", "Only this.", [], stop)
    chat.ask("And on.")
    assert not any(message.calls for message in model.requests[-1].messages)


def test_empty_and_reasoning_only_replies_are_marked_as_flawed(model, chat):
    model.script(say(), say(" \n"), say(thinking="Hmm."), say("At last."))
    assert [chat.ask().flaw for _ in range(4)] == ["empty", "empty", "empty", None]


def test_broken_arguments_are_kept_raw_and_sent_back_as_json(model, chat):
    model.script(say(raw_call("python", '{"code": "pri')), cell("again"))
    reply = chat.ask()
    if chat.provider.name == "google":  # It sends no call that it cannot parse.
        assert (reply.flaw, reply.calls) == ("malformed_call", ())
        return
    assert reply.calls[0].arguments == '{"code": "pri'
    chat.answer("That was not JSON.")
    assert json.loads(model.requests[-1].messages[1].calls[0].arguments) == {"invalid_json": '{"code": "pri'}


def test_calls_that_share_an_id_get_their_own(model, chat):
    model.script(
        say(raw_call("job", "{}", "same"), raw_call("job", "{}", "same"), thinking="Hm."), say("Done.")
    )
    assert len({call.id for call in chat.ask().calls}) == 2
    chat.answer("a", "b")


def test_a_surrogate_pair_split_over_deltas_is_joined_and_a_lone_half_replaced(model, chat):
    model.script(
        say("abc\ud83d\udc0d \udc0d \ud83d", call("python", code="x"), thinking="\ud83dx"), say("Done.")
    )
    reply = chat.ask("Half: \udc80")
    assert chat.shown() == (reply.text, reply.thinking) == ("abc\U0001f40d \ufffd \ufffd", "\ufffdx")
    msgspec.json.encode(reply)
    assert model.requests[0].text == "Half: \ufffd"


@pytest.mark.parametrize("in_stream", [False, True])
def test_passing_errors_are_retried(model, chat, in_stream):
    model.script(fail("rate_limit", in_stream=in_stream), fail("server", in_stream=in_stream), say("Hello."))
    assert chat.ask().text == "Hello."
    assert chat.shown()[0] == "Hello."
    assert len(chat.retries) == 2


FINAL = {
    "overflow": "overflow",
    "quota": "quota",
    "auth": "auth",
    "image": "rejected",
    "too_large": "overflow",
    "invalid": "rejected",
}


@pytest.mark.parametrize("in_stream", [False, True])
def test_final_errors_are_told_apart_and_not_retried(model, chat, in_stream):
    for error, kind in FINAL.items():
        model.script(fail(error, in_stream=in_stream))
        with pytest.raises(ProviderError) as raised:
            chat.ask()
        assert (error, raised.value.kind) == (error, kind)
    assert len(model.requests) == len(FINAL)


def test_an_overflow_gives_the_window_that_the_server_named(model, chat):
    model.script(fail("overflow"))
    with pytest.raises(ProviderError) as raised:
        chat.ask()
    assert raised.value.window == (None if chat.provider.name == "openai" else 32768)


def test_an_outage_that_outlasts_the_retries_leaves_the_provider_usable(model, chat):
    model.default = fail("server")
    with pytest.raises(ProviderError, match=r"tried 21 times.*Try again later") as raised:
        chat.ask()
    assert raised.value.kind == "unavailable"
    model.script(say("Back."))
    assert chat.send().text == "Back."


def test_an_interrupt_in_the_stream_closes_the_connection(model, chat):
    model.script(stall("So far"), say("Next."))
    with pytest.raises(InterruptError):
        chat.ask(cancelled=lambda: chat.shown()[0] == "So far")
    assert model.requests[0].left.wait(60)
    assert chat.send().text == "Next."


def test_deltas_are_shown_before_the_reply_ends(model, chat):
    shown = threading.Event()
    model.script(stall("So far", until=shown))
    assert chat.ask(cancelled=lambda: chat.shown()[0] == "So far" and bool(shown.set())).text == "So far"


def test_a_refused_signature_is_dropped_and_the_request_sent_again(model, open_chat):
    refusal = {"error": {"message": "This thinking block is bound to a different conversation."}}
    refused = Raw([json.dumps(refusal).encode()], 400)
    chat = open_chat("anthropic")
    model.script(FULL, refused, FULL, say("Done."), refused, refused)
    chat.ask()
    chat.answer("a", "b")
    chat.answer("c", "d")
    replies = [message for message in model.requests[-1].messages if message.role == "assistant"]
    assert [reply.thinking for reply in replies] == ["", FULL.thinking]
    with pytest.raises(ProviderError, match="different conversation"):
        chat.ask()


def test_a_native_part_that_does_not_fit_its_reply_is_ignored(model, chat):
    model.script(FULL, say("Done."))
    origin = chat.ask().origin
    chat.history[1:] = [Reply("Edited.", origin=origin, native=chat.history[1].native), UserMessage("On.")]
    chat.send()
    assert [message.text for message in model.requests[-1].messages] == ["Go.", "Edited.", "On."]


def test_a_sibling_is_answered_while_the_first_request_is_still_open(model, chat):
    over, answers = threading.Event(), []
    model.script(stall("So far", until=over), say("On the side."))

    def ask_aside():
        if chat.shown()[0] == "So far" and not answers:
            with closing(chat.provider.sibling()) as sibling:
                answers.append(Chat(sibling).ask("By the way?").text)
            over.set()
        return False

    assert chat.ask(cancelled=ask_aside).text == "So far"
    assert answers == ["On the side."]
