"""The shape in which skills and modes are listed."""

from collections.abc import Iterable
from typing import Protocol

from amplifier_agent.core.jsonio import Json


class Listed(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def description(self) -> str: ...
    @property
    def source(self) -> str: ...


def listing(ranked: Iterable[Listed]) -> list[Json]:
    """An entry for the first of each name, which names those that it hides."""
    entries: dict[str, Json] = {}
    for item in ranked:
        if entry := entries.get(item.name):
            entry["shadowed"].append({"source": item.source})
        else:
            facts = {"name": item.name, "description": item.description, "source": item.source}
            entries[item.name] = {**facts, "shadowed": []}
    return [entries[name] for name in sorted(entries)]
