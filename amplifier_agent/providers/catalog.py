"""What is known of each model. `python3 build.py models` writes the data from litellm's table."""

import json
import re
from collections.abc import Iterable
from functools import cache
from typing import Literal, NamedTuple

from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.program import read_data

_VERSION = re.compile(r"(?<![a-z])\d+(?![a-z\d])")


class CatalogEntry(NamedTuple):
    """The defaults stand for a model that the catalog lacks."""

    window: int = 0  # Input tokens.
    output: int = 0
    price: Json | None = None  # In the format of the user's own prices file.
    # How a request asks for thinking. The last three are Claude's.
    thinking: Literal["", "effort", "budget", "budget_or_adaptive", "adaptive"] = ""
    thinks_by_default: bool = False
    xhigh: bool = False  # It takes that effort.
    retires: str = ""  # An ISO date.

    @property
    def base_price_window(self) -> int:
        """The part of the window that has no surcharge for long prompts."""
        return int((self.price or {}).get("long", {}).get("above", self.window))


@cache
def catalog() -> Json:
    return dict(json.loads(read_data("providers/catalog.json")))


def find_model(provider: str, model: str) -> CatalogEntry:
    models = catalog()["models"]
    entry = models.get(f"{provider}/{model}") or models.get(f"{provider}/{undated(model)}")
    return CatalogEntry(**(entry or {}))


def undated(model: str) -> str:
    return re.sub(r"-\d{4}-?\d\d-?\d\d$", "", model)


def version_of(model: str) -> list[int]:
    return [int(number) for number in _VERSION.findall(undated(model))]


def family_of(model: str) -> str:
    """The name without its version and date, such as `claude-opus`."""
    return "-".join(re.findall(r"[^\W_]+", _VERSION.sub("", model)))


def closest_model(wanted: Iterable[str], offered: Iterable[str]) -> str | None:
    """The first wanted model that is offered, itself or as the newest of its family."""
    names = list(offered)
    for model in wanted:
        if model in names:
            return model
        if family := [name for name in names if family_of(name) == family_of(model)]:
            return max(family, key=version_of)
    return None
