"""Canonical tags, and finding them in a task's text."""

import re
from collections.abc import Iterable, Mapping

MAX_TASK_TAGS = 6

_BUILT_IN = {
    "backend": ["api", "server", "service"],
    "bootstrap": ["bootstrapping", "seed"],
    "docs": ["doc", "documentation", "readme"],
    "frontend": ["ui", "client"],
    "governance": ["policy", "policies", "rule", "rules"],
    "mcp": ["modelcontextprotocol"],
    "ops": ["operations"],
    "postgres": ["postgresql", "pg"],
    "review": ["audit"],
    "sync": ["synchronization"],
    "test": ["tests", "testing"],
}
BUILT_IN_WORDS = frozenset(_BUILT_IN).union(*_BUILT_IN.values())


class Tags:
    def __init__(self, declared: Mapping[str, list[str]]) -> None:
        self.declared = declared
        self._canonical: dict[str, str] = {}
        for layer in (_BUILT_IN, declared):
            self._canonical |= {alias: tag for tag, aliases in layer.items() for alias in aliases}
            self._canonical |= {tag: tag for tag in layer}

    def normalize(self, tags: Iterable[str]) -> list[str]:
        return sorted({self._canonical.get(tag, tag) for tag in tags})

    def found_in(self, text: str) -> list[str]:
        text = text.lower()
        words = re.findall(r"[^\W_]+(?:[._:/-]+[^\W_]+)*", text) + re.findall(r"[^\W_]+", text)
        return self.normalize(self._canonical.keys() & words)[:MAX_TASK_TAGS]
