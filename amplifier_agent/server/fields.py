"""Reading values from a client's JSON. A wrong type is a 400 that names the field."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.validation import (
    Boolean,
    KeyPath,
    Location,
    OfType,
    ValidationError,
    format_path,
)
from amplifier_agent.server.errors import HttpError, invalid


class JsonFields(NamedTuple):
    """An object in the body. A field that is null counts as absent."""

    values: Json
    path: KeyPath = ()

    def get(self, name: str, kind: type) -> Any:
        """An absent field gives the empty value of its kind."""
        value = self.values.get(name)
        return kind() if value is None else _validate(value, kind, (*self.path, name))

    def inner(self, name: str) -> "JsonFields":
        return JsonFields(self.get(name, dict), (*self.path, name))

    def each(self, name: str) -> Iterator["JsonFields"]:
        for number, item in enumerate(self.get(name, list)):
            path = (*self.path, name, number)
            yield JsonFields(_validate(item, dict, path), path)

    def must_be(self, name: str, expected: str) -> HttpError:
        return invalid(f"{format_path((*self.path, name))} must be {expected}.")


def _validate(value: Any, kind: type, path: KeyPath) -> Any:
    try:
        return (Boolean() if kind is bool else OfType(kind)).read(value, Location(path))
    except ValidationError as error:
        raise invalid(f"{error}.") from None
