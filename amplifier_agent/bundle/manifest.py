"""The built-in data. Its settings are in `manifest.json`, so reading them needs no YAML."""

import json
from functools import cache

from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.program import read_data


@cache
def manifest() -> Json:
    return dict(json.loads(read_data("bundle/manifest.json")))


def built_in_text(name: str) -> str:
    return read_data(f"bundle/{name}").decode().strip()


def built_in_source(name: str) -> str:
    """How lists name a built-in file, which has no path of its own."""
    return f"builtin:{name}"
