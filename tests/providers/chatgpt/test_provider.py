from contextlib import ExitStack, closing

import pytest

from lazarus import providers
from lazarus.data.errors import LazarusError, NoCredentialsError, ProviderError, UsageError
from lazarus.data.messages import Image, Request, Tool, ToolResult, UserMessage
from lazarus.data.settings import Settings
from lazarus.events import Notice, Retrying
from lazarus.providers import chatgpt, retry
from lazarus.providers.chatgpt import credentials
from lazarus.subcommands import auth
from tests.providers.chatgpt.plan_server import PRIVATE, answer, refuse
from tests.support.model_server import call, fail, say
from tests.support.wire import Mangle
from tests.support.wire_client import complete

TASK = UserMessage("Count the files.")
TOOLS = (Tool("python", "Run a cell.", {"type": "object", "properties": {"code": {"type": "string"}}}),)
PREFIX = "subscription_sharing_"


@pytest.fixture
def events():
    return []


@pytest.fixture
def connect(events, monkeypatch):
    monkeypatch.setattr(retry, "FIRST_DELAY", 0.001)
    with ExitStack() as stack:

        def prepared(**settings):
            provider = stack.enter_context(closing(providers.connect(Settings(**settings))))
            provider.prepare(events.append, bool)
            return provider

        yield prepared


@pytest.fixture
def ask(events):
    return lambda provider, *more: complete(
        provider, Request("conversation-1", "Be brief.", TOOLS, (TASK, *more)), events.append, bool
    )


def retries(events):
    return [event.reason for event in events if isinstance(event, Retrying)]


def test_tool_round_trip_on_the_accounts_first_model(plan, signed_in, connect, ask):
    plan.script(say("Looking.", call("python", code="1"), thinking="Hm."), say("Three."))
    provider = connect()
    assert (provider.name, provider.model, provider.context_window()) == ("chatgpt", "sol", 272_000)
    reply = ask(provider)
    provider.prepare(print, bool)
    assert (
        ask(provider, reply, ToolResult(reply.calls[0].id, "3", images=(Image(b"pixels"),))).text == "Three."
    )
    seen = plan.requests[1]
    assert (seen.messages[1].thinking, seen.images, seen.system) == ("Hm.", [b"pixels"], "Be brief.")
    assert seen.headers["session-id"] == seen.body["prompt_cache_key"] == "conversation-1"
    assert (provider.cost(reply.usage), plan.listed) == (None, 1)


def test_reasoning_is_replayed_after_a_new_login_but_not_on_another_account(
    plan, issuer, signed_in, connect, ask
):
    plan.default = say("", call("python", code="1"), thinking="Hm.")
    reply = ask(connect())
    auth.run("login", "default")
    issuer.subject = "user-2"
    auth.run("login", "work")
    for label in ("default", "work"):
        ask(connect(account=label), reply, ToolResult(reply.calls[0].id, "1"))
    assert [seen.messages[1].thinking for seen in plan.requests[1:]] == ["Hm.", ""]
    assert [seen.headers["authorization"][7:] for seen in plan.requests] == issuer.access_tokens


@pytest.mark.parametrize(
    ("model", "wanted", "sent", "window"),
    [
        ("sol", None, None, 272_000),
        ("sol", "off", "low", 272_000),
        ("sol", "max", "xhigh", 272_000),
        ("aster", "off", "none", 500_000),
        ("aster", "medium", "high", 500_000),
        ("internal", "low", "low", 1000),
        ("unlisted", "max", "max", None),
    ],
)
def test_effort_and_window_come_from_the_list(plan, signed_in, connect, ask, model, wanted, sent, window):
    plan.script(say("Done."))
    provider = connect(model=model, thinking_effort=wanted)
    ask(provider)
    assert (plan.requests[0].body["reasoning"].get("effort"), provider.context_window()) == (sent, window)


def test_models_prints_the_listed_ones_in_the_servers_order(plan, issuer, expired, capsys):
    capsys.readouterr()
    assert auth.run("models", "default") == 0
    assert (capsys.readouterr().out, issuer.rotations) == ("sol    Sol\naster  Aster\n", 1)


def test_account_with_no_models_is_told_to_name_one(plan, signed_in, connect):
    plan.listings.append(answer(200, {"models": []}))
    with pytest.raises(UsageError, match="--model"):
        connect()


def test_outage_of_the_list_stops_only_a_run_that_has_no_model(plan, signed_in, connect, events):
    plan.listings.extend([answer(503, {"detail": PRIVATE}), answer(200, {"data": []}), answer(500, "")] * 2)
    with pytest.raises(ProviderError, match="Try again later"):
        connect()
    provider = connect(model="sol")
    assert (provider.context_window(), type(events[-1]), plan.listed) == (None, Notice, 6)
    provider.prepare(events.append, bool)
    assert provider.context_window() == 272_000


@pytest.mark.parametrize(
    ("step", "kind", "words"),
    [
        (refuse(PREFIX + "usage_limit_exceeded"), "quota", "https://chatgpt.com/settings/usage"),
        (refuse(PREFIX + "usage_limit_exceeded", in_stream=True), "quota", "usage limit is reached"),
        (refuse(PREFIX + "workplace_individual_usage_limit_exceeded"), "quota", "your workspace"),
        (refuse(PREFIX + "user_not_eligible"), "auth", "signing in again will not"),
        (refuse(PREFIX + "user_not_eligible", in_stream=True), "auth", "not eligible"),
        (refuse(PREFIX + "unsupported_capability", param="tools[0].type"), "rejected", "tools[0].type"),
        (refuse(PREFIX + "route_not_supported"), "auth", "does not cover this API"),
        (refuse(PREFIX + "invalid_user"), "auth", "If Lazarus was disconnected"),
        (refuse("chatpass_v2_scope_not_authorized"), "auth", "does not allow"),
        (refuse("chatpass_v2_invalid_authorization_context"), "auth", "does not allow"),
        (answer(401, {"detail": "Unknown identity"}), "auth", "Unknown identity"),
        (answer(403, {"detail": "Not in this region"}), "auth", "Not in this region"),
        (fail("invalid"), "rejected", "The request is not valid"),
        (fail("overflow"), "overflow", "context window"),
    ],
)
def test_limit_or_refusal_is_explained_not_retried_and_clears_nothing(
    plan, signed_in, connect, ask, step, kind, words
):
    plan.default = step
    with pytest.raises(ProviderError, match="request req_plan") as caught:
        ask(connect())
    assert words in str(caught.value)
    assert (caught.value.kind, len(plan.requests), chatgpt.signed_in("default")) == (kind, 1, True)


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (refuse(PREFIX + "usage_unavailable"), f"HTTP 503, {PREFIX}usage_unavailable, request req_plan"),
        (
            refuse(PREFIX + "usage_unavailable", in_stream=True),
            f"{PREFIX}usage_unavailable, request req_plan",
        ),
        (refuse(PREFIX + "user_unavailable"), f"{PREFIX}user_unavailable, request req_plan"),
        (answer(503, {"detail": PRIVATE}), "HTTP 503, request req_plan"),
        (answer(500, {"error": {"code": PRIVATE}}), "HTTP 500, request req_plan"),
        (Mangle(say("", call("python", code="1")), lambda events: events[:-1]), "ended before"),
    ],
)
def test_temporary_failure_gets_two_retries_whose_notices_hold_no_body(
    plan, signed_in, connect, ask, events, step, words
):
    plan.script(step, step, step, step, say("Done."))
    provider = connect()
    with pytest.raises(ProviderError, match="Try again later"):
        ask(provider)
    assert [words in reason and PRIVATE not in reason for reason in retries(events)] == [True, True]
    assert ask(provider).text == "Done."
    assert len({(seen.raw, seen.headers["session-id"]) for seen in plan.requests}) == 1


def test_the_two_retries_outlast_a_blip(plan, signed_in, connect, ask, monkeypatch):
    provider, waits = connect(), []
    monkeypatch.setattr(retry, "FIRST_DELAY", 0.5)
    monkeypatch.setattr(retry, "pause", lambda seconds, _: waits.append(seconds))
    plan.script(answer(503, {}), answer(503, {}), say("Done."))
    ask(provider)
    assert waits[0] <= 0.5 and 20 < waits[1] <= 30


def test_error_that_quotes_the_token_is_masked(plan, issuer, signed_in, connect, ask):
    plan.script(answer(401, {"detail": f"Bad token {issuer.access_tokens[0]}"}))
    with pytest.raises(ProviderError, match=r"Bad token \[masked\]"):
        ask(connect())


def test_token_that_runs_out_between_calls_is_renewed(plan, issuer, signed_in, make_due, connect, ask):
    plan.script(say("Done."))
    provider = connect()
    make_due()
    ask(provider)
    assert plan.requests[0].headers["authorization"] == f"Bearer {issuer.access_tokens[1]}"


def test_failed_refresh_is_not_multiplied_by_the_retries_of_a_call(plan, issuer, expired, connect):
    issuer.script["token"].extend([(503, b"")] * 9)
    with pytest.raises(ProviderError, match="Could not renew"):
        connect(model="sol")
    assert (len(issuer.requests["token"]), plan.listed) == (3, 0)


def test_logout_elsewhere_stops_a_running_session(plan, signed_in, connect, ask):
    provider = connect()
    auth.run("logout", "default")
    with pytest.raises(NoCredentialsError):
        ask(provider)
    assert not plan.requests


def test_tokens_of_another_api_that_replace_ours_are_not_sent_here(plan, signed_in, connect, ask):
    provider = connect()
    with credentials.locked() as stored:
        stored.accounts["default"].service = credentials.Service("https://a.invalid", "https://b.invalid")
        credentials.write(stored)
    with pytest.raises(LazarusError, match="go nowhere else"):
        ask(provider)
    assert not plan.requests
