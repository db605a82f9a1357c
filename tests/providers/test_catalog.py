"""The model catalog, and the choice of a default model."""

import pytest

import build
from amplifier_agent.bundle.manifest import manifest
from amplifier_agent.core.vendors import VENDORS
from amplifier_agent.providers.adapters.chatgpt_responses import PREFERRED_MODEL
from amplifier_agent.providers.catalog import CatalogEntry, catalog, find_model
from tests.providers.hosts import copilot_model, document
from tests.support.model import says


@pytest.mark.parametrize("provider", build.LITELLM_PROVIDERS.values())
def test_no_default_or_routed_model_is_unknown_or_retired(provider):
    vendor = VENDORS[provider]
    fallbacks = [vendor.defaults[setting] for setting in vendor.fallback_settings.values()]

    for model in (vendor.default_model, *manifest()["routing"][provider].values(), *fallbacks):
        entry = find_model(provider, PREFERRED_MODEL if model == "latest" else model)
        assert entry.window, f"{model} is not in the catalog"
        assert (entry.retires or "9999") > catalog()["date"], f"{model} is retired"
        assert entry.price or provider in build.SUBSCRIPTIONS, f"{model} has no price"


def test_the_catalog_is_made_from_rows_of_litellms_table():
    row = {"litellm_provider": "anthropic", "mode": "chat", "supports_function_calling": True}
    row |= {"max_input_tokens": 9, "max_output_tokens": 3, "deprecation_date": "2030-01-01"}
    row |= {"supports_reasoning": True, "supports_adaptive_thinking": True}
    row |= {"input_cost_per_token": 1.1e-06, "output_cost_per_token": 5e-06}
    row |= {f"{kind}_cost_per_token_above_2k_tokens": 7e-06 for kind in ("input", "output")}
    table = {"claude-x": row, "embedder": row | {"mode": "embedding"}, "notes": {}}
    table["github_copilot/claude-x"] = row | {"litellm_provider": "github_copilot"}

    entries = {name: CatalogEntry(**e) for name, e in build.catalog_entries(table).items()}

    price = {"input": 1.1, "output": 5, "long": {"above": 2000, "input": 7, "output": 7}}
    assert entries == {
        "anthropic/claude-x": CatalogEntry(9, 3, price, "adaptive", retires="2030-01-01"),
        "github-copilot/claude-x": CatalogEntry(9, 3, None, "adaptive", retires="2030-01-01"),
    }


@pytest.mark.parametrize(
    ("offered", "chosen"),
    [
        (["gpt-9-sol", "claude-opus-6", "claude-opus-6.5", "claude-sonnet-7"], "claude-opus-6.5"),
        (["other", "gpt-9-sol", "claude-sonnet-7"], "claude-sonnet-7"),
        (["other", "its-default"], "its-default"),
        (["other"], "other"),
    ],
)
def test_copilots_default_comes_from_the_accounts_list(host, offered, chosen):
    listed = [copilot_model(name, is_chat_default=name == "its-default") for name in offered]
    host.routes["/models"] = document({"data": listed})

    assert host.turn("github-copilot", says("Hi.")).reply == "Hi."

    assert host.requests[0].body["model"] == chosen


def test_every_routing_covers_the_same_roles():
    routing = manifest()["routing"]

    assert all(roles.keys() == routing["anthropic"].keys() for roles in routing.values())
