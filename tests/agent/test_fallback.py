"""Going on with another model. Each provider here has a server of its own."""

import contextlib

import pytest

from lazarus import cli, config, events
from lazarus.data import clock
from lazarus.data.errors import UsageError
from lazarus.providers import retry
from lazarus.subcommands.doctor.checks import check_model
from tests.server.hosts import detach, kill_host
from tests.support.driving import journal, lazarus, of
from tests.support.model_server import KEY, ModelServer, call, cell, fail, refusal, say, stall
from tests.support.simulated_time import simulate_time

LOOK = say(call("job"))
HANDOFF = say(call("start_new_loop", code="pass"))
SPENT_FOR_TWO_HOURS = refusal("You have reached your usage limit.", 429, resets_in_seconds=7200)


@pytest.fixture
def servers(model, monkeypatch):
    """The session's model is `model`. The environment also has keys for Anthropic and for Google."""
    monkeypatch.setattr(retry, "FIRST_DELAY", 0.0)
    with contextlib.ExitStack() as stack:
        servers = {name: stack.enter_context(ModelServer()) for name in ("anthropic", "google")}
        for name, server in servers.items():
            for variable, value in server.env(name).items():
                if not variable.startswith("LAZARUS_"):
                    monkeypatch.setenv(variable, value)
        yield servers
    assert not [complaint for server in servers.values() for complaint in server.refusals]


@pytest.fixture
def second(servers):
    return servers["anthropic"]


@pytest.fixture
def third(servers):
    return servers["google"]


@pytest.fixture
def start_with_fallback(start, servers):
    # A window is given, so that none is looked up in a child process.
    tables = {name: {"context_window": 400_000} for name in servers}
    usual = {"fallback": "anthropic/claude-opus-5", "providers": tables, "loop_token_limit": 150_000}
    return lambda **settings: start(**usual | settings)


def notices(stream):
    return [notice.text for notice in of(events.Notice, stream)]


@pytest.mark.parametrize(
    ("failure", "requests"),
    [
        (fail("server"), 3),
        (fail("rate_limit", retry_after="300"), 1),
        (fail("quota"), 1),
        (SPENT_FOR_TWO_HOURS, 1),
        (say("No.", stop="refusal"), 1),
        (refusal("Flagged.", code="cyber_policy"), 1),
    ],
    ids=["outage", "rate limit", "no credit", "plan limit", "refusal", "policy"],
)
def test_the_next_model_takes_over_and_the_user_is_told(
    model, second, third, start_with_fallback, failure, requests
):
    model.default = failure
    second.script(LOOK, say("Done."))
    agent = start_with_fallback(wait="1d")
    stream = list(agent.run("Go."))
    assert stream[-1].text == "Done."
    assert (len(model.requests), len(second.requests)) == (requests, 2)
    assert [text.partition(". ")[0] for text in notices(stream)] == ["Going on with anthropic/claude-opus-5"]
    assert not of(events.Waiting, stream)
    assert (agent.status.provider, agent.settings["provider"]) == ("anthropic", "openai-legacy")
    assert second.requests[0].text == "Go."
    assert not third.requests + third.fetched  # It has a key, but the user did not name it.


def test_a_blip_is_retried_on_the_first_model(model, second, start_with_fallback):
    model.script(fail("server"), fail("server"), say("Done."))
    assert list(start_with_fallback().run("Go."))[-1].text == "Done."
    assert not second.requests


@pytest.mark.parametrize("mistake", ["auth", "not_found", "invalid"])
def test_a_mistake_in_the_first_models_set_up_is_not_papered_over(
    model, second, start_with_fallback, mistake
):
    model.default = fail(mistake)
    assert list(start_with_fallback().run("Go."))[-1].outcome == "failed"
    assert not second.requests


def test_fallbacks_are_tried_in_order_and_a_broken_one_is_passed_over(
    model, second, third, start_with_fallback
):
    model.default, second.default, third.default = fail("quota"), fail("auth"), say("Done.")
    stream = list(start_with_fallback(fallback=["anthropic", "gemini/gemini-3.8-flash"]).run("Go."))
    assert [each.reason.rpartition(" Trying ")[2] for each in of(events.Retrying, stream)] == [
        "anthropic/claude-opus-5.",
        "google/gemini-3.8-flash.",
    ]
    assert stream[-1].text == "Done."


def test_a_broken_fallback_takes_no_retry_from_the_first_model(model, second, start_with_fallback):
    model.script(*[fail("server")] * 20, say("Back."))
    second.default = fail("auth")
    stream = list(start_with_fallback().run("Go."))
    assert (stream[-1].text, len(second.requests), notices(stream)) == ("Back.", 1, [])


def test_when_every_model_is_spent_the_run_waits_for_the_one_that_is_back_first(
    model, second, start_with_fallback, monkeypatch
):
    simulate_time(monkeypatch)
    model.default = SPENT_FOR_TWO_HOURS
    second.script(fail("rate_limit", retry_after="900"), say("Done."))
    stream = list(start_with_fallback(wait="1d").run("Go."))
    assert [round(each.seconds, -2) for each in of(events.Waiting, stream)] == [900]
    assert (stream[-1].text, len(model.requests)) == ("Done.", 1)


def test_the_first_model_is_used_again_if_it_is_back_before_the_fallback(
    model, second, start_with_fallback, monkeypatch
):
    simulate_time(monkeypatch)
    back_at = clock.now() + 3600
    model.script(fail("quota"))
    second.script(LOOK)
    second.default = fail("server")
    model.default = lambda _: fail("server") if clock.now() < back_at else say("Back.")
    agent = start_with_fallback(wait="1d")
    assert list(agent.run("Go."))[-1].text == "Back."
    assert agent.status.provider == "openai-legacy"


def test_when_every_model_refuses_the_turn_fails_on_the_first(model, second, start_with_fallback):
    model.default = second.default = say("No.", stop="refusal")
    agent = start_with_fallback()
    end = list(agent.run("Go."))[-1]
    assert (end.error_kind, agent.status.provider) == ("refusal", "openai-legacy")
    assert (len(model.requests), len(second.requests)) == (1, 1)


def test_the_fallback_stays_until_a_reset_and_gets_none_of_the_first_models_reasoning(
    model, second, start_with_fallback
):
    model.script(say(call("job"), thinking="Mine."), fail("quota"), say("Back."))
    second.script(say("Done."), HANDOFF)
    agent = start_with_fallback()
    list(agent.run("One."))
    stream = list(agent.run("Two."))
    assert b"Mine." not in second.requests[0].raw
    assert notices(stream) == [
        "anthropic/claude-opus-5 stands in for openai-legacy/scripted until the next reset.",
        "Going back to openai-legacy/scripted.",
    ]
    assert (stream[-1].text, len(model.requests[-1].messages)) == ("Back.", 1)


def test_a_chat_is_made_to_fit_a_fallbacks_smaller_window_before_it_is_sent(
    model, second, start_with_fallback
):
    model.script(say(call("job"), input_tokens=50_000), fail("quota"))
    second.script(LOOK, say("Done."))
    agent = start_with_fallback(providers={"anthropic": {"context_window": 32_000}})
    stream = list(agent.run("Go."))
    assert [reset.reason for reset in of(events.ContextReset, stream)] == ["overflow"]
    assert (len(second.requests[0].messages), agent.status.limit) == (1, 24_000)
    assert "this chat 24,000 tokens" in second.requests[1].news


def test_each_step_and_a_refusal_are_priced_by_the_model_that_answered(model, second, start_with_fallback):
    model.script(say(call("job"), input_tokens=1000), say(stop="refusal", input_tokens=2000))
    second.script(say("Done.", input_tokens=1000))
    tables = {"openai-legacy": 1, "anthropic": 100}
    tables = {name: {"prices": {"input": price, "output": 0}} for name, price in tables.items()}
    agent = start_with_fallback(providers=tables, max_cost=5)
    assert list(agent.run("Go."))[-1].totals.cost == pytest.approx(0.103)
    paid = [each for each in journal(agent.status.directory) if each["type"] in ("reply", "spend")]
    assert [(each.get("model"), each["cost"]) for each in paid] == [
        ("scripted", 0.001),
        (None, 0.002),
        ("claude-opus-5", 0.1),
    ]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"fallback": "claude-opus-5"}, "The provider of --fallback must be one of"),
        ({"fallback": "/claude-opus-5"}, "The provider of --fallback must be one of"),
        ({"fallback": "kimi"}, "The fallback kimi cannot be used.*KIMI_API_KEY"),
        ({"fallback": "ollama"}, "has no default model"),
        (
            {"fallback": "openai-legacy/other", "provider": "anthropic", "max_cost": 1},
            "the price of other is unknown",
        ),
    ],
)
def test_a_fallback_that_could_never_be_used_is_refused_at_the_start(start, servers, settings, words):
    with pytest.raises(UsageError, match=words):
        start(**settings, providers={"anthropic": {"prices": {"input": 1, "output": 1}}})


def test_a_resumed_session_starts_on_its_first_model_and_keeps_its_fallback_until_told_otherwise(
    model, second, start, start_with_fallback
):
    model.default, second.default = fail("quota"), say("Done.")
    agent = start_with_fallback()
    list(agent.run("Go."))
    outcomes = []
    for settings in ({}, {"fallback": "none"}, {}):
        agent.close()
        agent = start(agent.status.directory, **settings)
        outcomes.append(list(agent.run("Go on."))[-1].outcome)
    assert (outcomes, len(model.requests)) == (["done", "failed", "failed"], 4)


def test_the_flag_can_be_repeated_and_a_script_says_which_model_went_on(model, second, third, project):
    model.default, second.default, third.default = fail("quota"), fail("quota"), say("Done.")
    done = lazarus("--quiet", "--fallback", "anthropic", "--fallback", "google", "--prompt", "Go.")
    assert (done.returncode, done.stdout.strip()) == (0, "Done.")
    assert "Going on with google/gemini-3.7-flash" in done.stderr
    assert KEY not in done.stderr


@pytest.mark.slow
def test_a_detached_run_that_is_restarted_falls_back_again(model, second, project):
    model.default = fail("quota")
    second.script(stall(), say("Done."))
    session = detach("-p", "Work.", "--fallback", "anthropic")
    second.wait_for(1)
    kill_host(session)
    assert cli.main(["wait", session]) == 0
    assert (len(model.requests), len(second.requests)) == (2, 2)


def test_doctor_tries_each_fallback(model, second, third):
    model.default, second.default, third.default = say("No."), cell("1"), fail("auth")
    found = check_model(config.load({"fallback": ["anthropic", "google"]}))
    assert [each.verdict for each in found if each.check == "fallback"] == ["ok", "warn"]
