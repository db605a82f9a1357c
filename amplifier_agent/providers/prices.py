"""What tokens cost: the user's own prices, else the catalog's."""

import os
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import load_file, normalize_keys
from amplifier_agent.core.messages import Usage
from amplifier_agent.core.paths import agent_home, expand_user
from amplifier_agent.providers.catalog import find_model, undated

PRICES_VARIABLE = "AMPLIFIER_AGENT_PRICES"
_KEYS = ("input", "output", "cache_read", "cache_write", "long", "above")


class Price(NamedTuple):
    """US dollars for a million tokens."""

    input: Decimal
    output: Decimal
    cache_read: Decimal
    cache_write: Decimal
    long_above: int = 0  # A prompt of more tokens than this is billed as `long`.
    long: Any = None

    def of(self, usage: Usage, cache_write_1h: int = 0) -> Decimal:
        """Those of the cache writes that last an hour cost twice as much as fresh input."""
        rates: Price = self.long if self.long and usage.input > self.long_above else self
        fresh = max(usage.input - usage.cache_read - usage.cache_write, 0)
        cached = usage.cache_read * rates.cache_read + usage.cache_write * rates.cache_write
        cached += cache_write_1h * (2 * rates.input - rates.cache_write)
        return (fresh * rates.input + usage.output * rates.output + cached) / 1_000_000


def user_prices_path(env: Mapping[str, str]) -> str:
    named = env.get(PRICES_VARIABLE, "").strip()
    return expand_user(named, env) if named else f"{agent_home(env)}/prices.json"


def find_price(provider: str, model: str, env: Mapping[str, str]) -> Price | None:
    names = [f"{provider}/{model}", model, f"{provider}/{undated(model)}", undated(model)]
    path = user_prices_path(env)
    try:
        wanted = os.path.exists(path) or env.get(PRICES_VARIABLE, "").strip()
        if price := _look_up(load_file(path) if wanted else {"prices": {}}, names):
            return price
    except (OSError, ValueError, ArithmeticError, LookupError, TypeError, AttributeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise AgentError(
            "provider_init_failed",
            f"Cannot use the prices in {path}: {cause}.",
            'Write it as {"prices": {"MODEL": {"input": 3, "output": 15}}}, '
            "in US dollars for a million tokens.",
        ) from error
    known = find_model(provider, model).price
    return _price(known) if known else None


def _look_up(table: Any, names: list[str]) -> Price | None:
    return next((_price(table["prices"][n]) for n in names if n in table["prices"]), None)


def _price(given: Any) -> Price:
    entry = normalize_keys(given, _KEYS)
    if unknown := sorted(entry.keys() - set(_KEYS)):  # A misspelt rate would count as `input`.
        raise ValueError(f"there is no key {unknown[0]!r}; the keys are {', '.join(_KEYS)}")

    def rate(name: str, fallback: str) -> Decimal:
        text = str(entry[name if name in entry else fallback])
        if not re.fullmatch(r"\d{1,9}(\.\d+)?(e-\d\d?)?", text):
            raise ValueError(f"{name} is {text!r}, which is not a price")
        return Decimal(text)

    price = Price(
        rate("input", "input"),
        rate("output", "output"),
        rate("cache_read", "input"),
        rate("cache_write", "input"),
    )
    if long := entry.get("long"):
        return price._replace(long_above=int(long["above"]), long=_price(long))
    return price
