"""Taking values from a client's JSON. A wrong type is a 400 that names its place."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from amplifier_agent.core.jsonio import Json
from amplifier_agent.server.errors import HttpError, invalid

_KINDS = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}


class Fields(NamedTuple):
    """An object in the body. A field that is null counts as absent."""

    values: Json
    place: str = ""  # Such as "messages[2]."

    def get(self, name: str, kind: type) -> Any:
        """An absent field gives the empty value of its kind."""
        if (value := self.values.get(name)) is None:
            return kind()
        if not isinstance(value, kind):
            raise self.must_be(name, _KINDS[kind])
        return value

    def inner(self, name: str) -> "Fields":
        return Fields(self.get(name, dict), f"{self.place}{name}.")

    def each(self, name: str) -> Iterator["Fields"]:
        for number, item in enumerate(self.get(name, list)):
            if not isinstance(item, dict):
                raise self.must_be(f"{name}[{number}]", _KINDS[dict])
            yield Fields(item, f"{self.place}{name}[{number}].")

    def must_be(self, name: str, expected: str) -> HttpError:
        return invalid(f"{self.place}{name} must be {expected}.")
