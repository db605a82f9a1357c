"""Declarative validation of JSON and YAML values.

A validator checks and normalizes a value, and describes itself as JSON Schema. Reading a value
that was already read changes nothing.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from amplifier_agent.core.booleans import parse_bool
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.text import one_line

KeyPath = tuple[str | int, ...]

_JSON_TYPES: dict[type, tuple[str, str]] = {
    dict: ("object", "an object"),
    list: ("array", "a list"),
    str: ("string", "a string"),
}


class ValidationError(ValueError):
    def __init__(self, path: KeyPath, problem: str) -> None:
        super().__init__(f"{format_path(path) or 'the top level'} {problem}")
        self.path = path
        self.problem = problem


class UnknownKeyError(ValidationError):
    def __init__(self, path: KeyPath, known: Sequence[str]) -> None:
        super().__init__(path, f"is not a known key; the keys are {', '.join(known)}")
        self.known = known


def format_path(path: KeyPath) -> str:
    """Such as `messages[2].content`."""
    name = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)
    return one_line(name.removeprefix("."), 200)


class Location(NamedTuple):
    path: KeyPath = ()
    # Only for YAML: each scalar as typed, because `[sleep, 1]` is meant as two strings.
    spellings: Mapping[KeyPath, str] | None = None

    def at(self, key: str | int) -> "Location":
        return Location((*self.path, key), self.spellings)

    def require(self, condition: object, problem: str) -> None:
        if not condition:
            raise ValidationError(self.path, problem)


class Validator(Protocol):
    def read(self, value: Any, location: Location) -> Any: ...

    def schema(self) -> Json: ...


class OfType(NamedTuple):
    """Any value of one JSON type, unchanged and of any size."""

    kind: type  # dict, list or str

    def read(self, value: Any, location: Location) -> Any:
        name = _JSON_TYPES[self.kind][1]
        location.require(isinstance(value, self.kind), f"must be {name}")
        return value

    def schema(self) -> Json:
        return {"type": _JSON_TYPES[self.kind][0]}


class String(NamedTuple):
    max_length: int = 4000
    pattern: str = ""
    normalize: Callable[[str], str] = str.strip  # May refuse the text with a `ValueError`.
    allow_empty: bool = False

    def read(self, value: Any, location: Location) -> str:
        if location.spellings is not None and not isinstance(value, str | list | dict):
            value = location.spellings.get(location.path, str(value))
        location.require(isinstance(value, str), "must be a string")
        location.require("\0" not in value, "must not hold a NUL character")
        location.require(value.strip() or self.allow_empty, "must not be empty")
        try:
            text = self.normalize(value)
        except ValueError as error:
            raise ValidationError(
                location.path, f"{error}; it is {one_line(value, 80)!r}"
            ) from None
        location.require(
            len(text) <= self.max_length, f"is over the limit of {self.max_length} characters"
        )
        if self.pattern and not re.fullmatch(self.pattern, text):
            raise ValidationError(
                location.path, f"must match {self.pattern}; it is {one_line(text, 80)!r}"
            )
        return text

    def schema(self) -> Json:
        pattern = {"pattern": f"^{self.pattern}$"} if self.pattern else {}
        return {"type": "string", "maxLength": self.max_length, **pattern}


class Choice(NamedTuple):
    options: Sequence[str]

    def read(self, value: Any, location: Location) -> str:
        word = String(normalize=str.strip if location.spellings is None else lower).read(
            value, location
        )
        wanted = " or ".join(self.options)
        location.require(word in self.options, f"must be {wanted}; it is {one_line(word, 80)!r}")
        return word

    def schema(self) -> Json:
        return {"type": "string", "enum": list(self.options)}


class Integer(NamedTuple):
    minimum: int
    maximum: int

    def read(self, value: Any, location: Location) -> int:
        if location.spellings is not None and re.fullmatch("[0-9]{1,9}", str(value)):
            value = int(value)
        fits = (
            type(value) in (int, float) and self.minimum <= value <= self.maximum and value % 1 == 0
        )
        location.require(fits, f"must be a whole number from {self.minimum} to {self.maximum}")
        return int(value)

    def schema(self) -> Json:
        return {"type": "integer", "minimum": self.minimum, "maximum": self.maximum}


class Boolean:
    def read(self, value: Any, location: Location) -> bool:
        if location.spellings is not None and isinstance(value, str):
            value = parse_bool(value)
        location.require(isinstance(value, bool), "must be true or false")
        return bool(value)

    def schema(self) -> Json:
        return {"type": "boolean"}


class ListOf(NamedTuple):
    item: Validator
    max_items: int = 256
    allow_empty: bool = True

    def read(self, value: Any, location: Location) -> list[Any]:
        location.require(isinstance(value, list), "must be a list")
        location.require(value or self.allow_empty, "must not be an empty list")
        location.require(
            len(value) <= self.max_items, f"is over the limit of {self.max_items} entries"
        )
        return [self.item.read(item, location.at(index)) for index, item in enumerate(value)]

    def schema(self) -> Json:
        minimum = {} if self.allow_empty else {"minItems": 1}
        return {"type": "array", "items": self.item.schema(), "maxItems": self.max_items, **minimum}


class MapOf(NamedTuple):
    """A mapping whose keys the user chooses."""

    key: String
    value: Validator
    max_items: int = 256

    def read(self, value: Any, location: Location) -> Json:
        location.require(isinstance(value, dict), "must be a mapping")
        location.require(
            len(value) <= self.max_items, f"is over the limit of {self.max_items} entries"
        )
        table = {}
        for key, item in value.items():
            location.require(
                isinstance(key, str), f"has a key that reads as {key}; put it in quotes"
            )
            if item is None and isinstance(self.value, ListOf):
                item = []
            table[self.key.read(key, location.at(key))] = self.value.read(item, location.at(key))
        return table

    def schema(self) -> Json:
        values = self.value.schema()
        return {"type": "object", "additionalProperties": values, "maxProperties": self.max_items}


class Field(NamedTuple):
    validator: Validator
    help: str = ""
    required: bool = False
    default: Any = None
    flag: str = ""  # The flag, where it is not the field's name. A list's flag gives one entry.
    source: str = ""  # X, if --X-file (or, for lists and objects, --X-json) can give the value.


class Record(NamedTuple):
    """A mapping with known keys. A null, or a blank where text is optional, counts as left out."""

    fields: Mapping[str, Field]
    any_of: Sequence[str] = ()
    rule: Callable[[Json, Location], None] | None = None
    ignore_unknown: bool = False

    def read(self, value: Any, location: Location) -> Json:
        location.require(isinstance(value, dict), "must be a mapping")
        for key in value:
            if key not in self.fields and not self.ignore_unknown:
                raise UnknownKeyError((*location.path, str(key)), list(self.fields))
        record = {}
        for key, field in self.fields.items():
            given = value.get(key)
            if given is None or (isinstance(given, str) and not given.strip()):
                location.at(key).require(not field.required, "is required")
                given = field.default
            if given is not None:
                record[key] = field.validator.read(given, location.at(key))
        if self.any_of:
            location.require(record.keys() & self.any_of, f"needs {' or '.join(self.any_of)}")
        if self.rule:
            self.rule(record, location)
        return record

    def schema(self) -> Json:
        # `any_of` stays out: model vendors refuse a tool whose schema has `anyOf` at the top.
        properties = {}
        for key, field in self.fields.items():
            notes = {"description": field.help or None, "default": field.default}
            properties[key] = field.validator.schema() | {
                name: note for name, note in notes.items() if note is not None
            }
        schema = {
            "type": "object",
            "properties": properties,
            "additionalProperties": self.ignore_unknown,
        }
        required = [key for key, field in self.fields.items() if field.required]
        return schema | ({"required": required} if required else {})


def lower(text: str) -> str:
    return text.strip().lower()
