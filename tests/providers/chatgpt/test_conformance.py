"""What holds on every wire holds on a plan too, but for keys and the number of retries."""

# ruff: noqa: F401 - an imported test runs again here, with the fixtures below

from contextlib import ExitStack, closing

import pytest

from lazarus.data.settings import Settings
from lazarus.providers import connect, retry
from tests.providers.test_conformance import (
    test_a_native_part_that_does_not_fit_its_reply_is_ignored,
    test_a_reply_stripped_of_its_native_part_is_still_sent,
    test_a_stream_cut_at_any_event_is_retried_or_already_whole,
    test_a_stream_that_comes_byte_by_byte_gives_the_same_reply,
    test_an_interrupt_in_the_stream_closes_the_connection,
    test_broken_arguments_are_kept_raw_and_sent_back_as_json,
    test_cached_tokens_are_counted_apart,
    test_each_request_extends_the_one_before_byte_for_byte_even_across_a_resume,
    test_final_errors_are_told_apart_and_not_retried,
    test_images_reach_the_model_from_results_and_from_the_user,
    test_no_call_comes_of_a_reply_that_was_stopped,
    test_passing_errors_are_retried,
    test_several_calls_keep_their_order_and_reasoning_goes_back,
    test_the_user_can_speak_right_after_a_result,
)
from tests.support.wire_client import Chat


@pytest.fixture
def model(plan):
    return plan


@pytest.fixture
def name():
    return "chatgpt"


@pytest.fixture
def open_chat(signed_in, monkeypatch):
    monkeypatch.setattr(retry, "FIRST_DELAY", 0.0)
    with ExitStack() as stack:

        def open_chat(name, history=()):
            provider = stack.enter_context(closing(connect(Settings(provider=name))))
            provider.prepare(print, bool)
            return Chat(provider, history)

        yield open_chat
