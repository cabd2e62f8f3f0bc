"""Windows and prices. genai-prices itself is the judge of our arithmetic."""

from datetime import UTC, datetime
from types import SimpleNamespace

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from lazarus.data.messages import Usage
from lazarus.providers import prices
from lazarus.providers.prices import Catalogue, Listing, look_up
from lazarus.worker import programs
from tests.support.model_server import say

NOW = datetime(2026, 12, 1, 12, tzinfo=UTC)
USAGE = Usage(1000, 5000, 300, 200)


def theirs(seller, model, usage, moment=NOW, context=None):
    counts = genai_prices.Usage(
        input_tokens=usage.input,
        cache_read_tokens=usage.input_cache_read,
        cache_write_tokens=usage.input_cache_creation,
        output_tokens=usage.output,
    )
    price = genai_prices.calc_price(
        counts, model, provider_id=seller, genai_request_timestamp=moment, price_context=context
    )
    return pytest.approx(float(price.total_price))


@pytest.fixture
def children(monkeypatch):
    """The commands that were run. They answer from this process, which has the library loaded already."""
    ran = []

    def answer(command, **_):
        ran.append(command)
        return SimpleNamespace(stdout=prices.msgspec.json.encode(look_up(*command[-2:], datetime.now(UTC))))

    monkeypatch.setattr(programs, "run", answer)
    return ran


@pytest.mark.parametrize("seller", ["openai", "anthropic", "google", "moonshotai", "deepseek", "perplexity"])
def test_every_price_agrees_with_the_library_on_both_sides_of_each_tier(seller):
    compared = 0
    for info in next(provider for provider in get_snapshot().providers if provider.id == seller).models:
        entry = look_up(seller, info.id, NOW)
        edges = [Usage(tier.above + step, output=9) for tier in entry.tiers[1:] for step in (0, 1)]
        for usage in [USAGE, *edges] if entry.tiers else []:
            assert entry.cost(usage) == theirs(seller, info.id, usage), info.id
            compared += 1
    assert compared


@pytest.mark.parametrize("name", ["kimi", "openai", "anthropic", "google"])
def test_each_default_model_has_a_window_and_a_price(open_chat, children, name):
    provider = open_chat(name).provider
    assert provider.context_window() >= 1_000_000
    assert provider.cost(USAGE) > 0
    assert provider.cost(Usage()) is None


@pytest.mark.parametrize(
    ("name", "model_id", "context"),
    [
        ("openai", "gpt-5.6-sol", {"service_tier": "flex"}),
        ("openai", "gpt-4.1", {"service_tier": "priority"}),
        ("anthropic", "claude-opus-5", {"speed": "fast"}),
        ("google", "gemini-4-neon", {"service_tier": "priority"}),
    ],
)
def test_a_reply_is_priced_by_the_service_tier_that_answered(
    model, open_chat, children, name, model_id, context
):
    model.script(say("Hello.", service_tier=next(iter(context.values()))))
    chat = open_chat(name, model=model_id)
    reply = chat.ask()
    assert chat.provider.cost_of(reply) == theirs(name, model_id, reply.usage, datetime.now(UTC), context)
    assert chat.provider.cost_of(reply) != chat.provider.cost(reply.usage)


@pytest.mark.parametrize(("tier", "factor"), [("flex", 0.5), ("priority", 2), ("scale", 1)])
def test_a_service_tier_that_is_not_listed_for_the_model_has_its_usual_price(tier, factor):
    entry = look_up("google", "gemini-3.7-flash", NOW)
    assert entry.cost(USAGE, tier) == pytest.approx(factor * entry.cost(USAGE))


@pytest.mark.parametrize(
    ("served_by", "priced_as"), [("gpt-5-mini", "gpt-5-mini"), ("unheard-of", "gpt-5.6-sol")]
)
def test_a_reply_is_priced_by_the_model_that_answered_if_that_has_a_price(
    model, open_chat, children, served_by, priced_as
):
    model.script(say("Hello.", model=served_by))
    chat = open_chat("openai")
    reply = chat.ask()
    assert chat.provider.cost_of(reply) == theirs("openai", priced_as, reply.usage, datetime.now(UTC))


def test_openais_models_on_bedrock_have_a_price():
    assert look_up("https://bedrock-mantle.us-east-1.api.aws/openai/v1", "openai.gpt-5.6-sol", NOW).tiers


def test_an_unknown_model_has_no_price_and_no_window(open_chat, children):
    for provider in (
        open_chat("openai", model="unheard-of"),
        open_chat("openai-legacy", model="gpt-5.6-sol"),
    ):
        assert (provider.provider.cost(USAGE), provider.provider.context_window()) == (None, None)
    assert len(children) == 1


def test_a_compatible_server_is_priced_by_its_address():
    assert look_up("https://api.deepseek.com", "deepseek-chat", NOW).tiers
    assert look_up("https://model.test/v1", "deepseek-chat", NOW) == Listing()


def test_an_entry_lasts_until_the_next_change_of_price():
    assert look_up("google", "gemini-3.7-flash", NOW).until == datetime(2027, 1, 1, tzinfo=UTC).timestamp()
    assert 0 < look_up("deepseek", "deepseek-chat", NOW).until - NOW.timestamp() <= 86400


def test_the_answer_is_cached_until_it_is_torn_outdated_or_expired(children, home, monkeypatch):
    def asked_so_far():
        assert Catalogue("moonshotai", "kimi-k3").entry().window
        return len(children)

    assert (asked_so_far(), asked_so_far()) == (1, 1)
    (file,) = (home / ".cache/lazarus/models-1").iterdir()
    file.write_bytes(file.read_bytes()[:20])
    assert (asked_so_far(), asked_so_far()) == (2, 2)
    monkeypatch.setattr(prices, "_data_version", lambda: "newer")
    assert (asked_so_far(), asked_so_far()) == (3, 3)
    file.write_text(file.read_text().replace('"until":null', '"until":1'))
    assert (asked_so_far(), asked_so_far()) == (4, 4)


def test_a_cache_that_cannot_be_written_costs_only_time(children, home):
    (home / ".cache").write_text("not a folder")
    assert Catalogue("moonshotai", "kimi-k3").entry().window


def test_a_child_that_fails_means_unknown_and_is_not_remembered(home, monkeypatch):
    monkeypatch.setattr(prices.sys, "executable", "/usr/bin/false")
    assert Catalogue("moonshotai", "kimi-k3").entry() == Listing()
    assert not (home / ".cache").exists()
