import json

import pytest

from tests.providers.dialects import STREAMS
from tests.support.model import says

WRITTEN = {"cache_creation_input_tokens": 1000}


@pytest.mark.parametrize(
    ("provider", "model", "usage", "cost"),
    [
        # 70 fresh tokens, 30 from the cache and 7 out, in millionths of a dollar.
        ("anthropic", "claude-sonnet-5-5", None, "0.000213"),  # 140 + 3 + 70
        ("anthropic", "claude-sonnet-5-5", WRITTEN, "0.002713"),  # and 2500
        (
            "anthropic",
            "claude-sonnet-5-5",
            WRITTEN | {"cache_creation": {"ephemeral_1h_input_tokens": 1000}},
            "0.004213",  # or 4000
        ),
        ("anthropic", "claude-haiku-4-5-20251001", None, "0.000108"),  # 70 + 3 + 35
        ("anthropic", "claude-haiku-5-5", {"input_tokens": 200_000}, "0.100019"),  # a long prompt
        ("openai", "gpt-5.6-sol", None, "0.000575"),  # 350 + 15 + 210
        ("openai", "gpt-6.2-sol", None, "0.000213"),
        ("gemini", "gemini-3.8-flash", None, "0.000081"),  # 52.5 + 2.25 + 26.25
        ("openai", "gpt-unheard-of", None, None),
        ("chat-completions", "openai/gpt-5.6-sol", None, None),
    ],
)
def test_the_cost_of_a_reply(host, provider, model, usage, cost):
    result = host.turn(provider, says("Hi.", usage=usage), default_model=model)

    assert result.spent["costUsd"] == cost


def test_a_reply_without_token_counts_has_no_known_cost(host):
    stream = [piece for piece in STREAMS["chat"](says("Hi.")) if b"usage" not in piece]
    host.program.write(host.program.agent_home / "prices.json", prices(default=(1, 1)))

    assert host.turn("chat", stream).spent["costUsd"] is None


def prices(**models):
    entries = {name: {"input": rates[0], "output": rates[1]} for name, rates in models.items()}
    return json.dumps({"prices": entries}, indent=1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_prices_come_first(host, program, encoding):
    text = prices(**{"claude-sonnet-5-5": ("1", 10.0)}).replace("\n", "\r\n")
    program.write(program.agent_home / "prices.json", text.encode(encoding))

    assert host.turn("anthropic", says("Hi.")).spent["costUsd"] == "0.00017"


@pytest.mark.parametrize(
    "text", [None, "{", "[]", prices(default=(-1, 1)), prices(default=("$1", 1))]
)
def test_prices_that_cannot_be_used_stop_the_turn(host, program, text):
    if text:
        program.write("mine.json", text)

    result = host.turn("chat", env={"AMPLIFIER_AGENT_PRICES": "mine.json"})

    assert result.code == "provider_init_failed" and "mine.json" in result.error["message"]
