"""A small language for what payloads and YAML files hold.

A shape checks and tidies a value, and describes itself as JSON Schema. Reading a value that was
already read changes nothing.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.text import one_line

KeyPath = tuple[str | int, ...]


class Mismatch(ValueError):
    def __init__(self, path: KeyPath, problem: str) -> None:
        name = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)
        super().__init__(f"{one_line(name[1:], 200) or 'the top level'} {problem}")
        self.path = path


class Place(NamedTuple):
    path: KeyPath = ()
    # Only in YAML: each scalar as it was typed, for `[sleep, 1]` is meant as two strings.
    spellings: Mapping[KeyPath, str] | None = None

    def at(self, key: str | int) -> "Place":
        return Place((*self.path, key), self.spellings)

    def require(self, condition: object, problem: str) -> None:
        if not condition:
            raise Mismatch(self.path, problem)


class Shape(Protocol):
    def read(self, value: Any, place: Place) -> Any: ...

    def schema(self) -> Json: ...


class Text(NamedTuple):
    longest: int = 4000
    pattern: str = ""
    tidy: Callable[[str], str] = str.strip  # May refuse the text with a `ValueError`.
    may_be_empty: bool = False

    def read(self, value: Any, place: Place) -> str:
        if place.spellings is not None and not isinstance(value, str | list | dict):
            value = place.spellings.get(place.path, str(value))
        place.require(isinstance(value, str), "must be a string")
        place.require("\0" not in value, "must not hold a NUL character")
        place.require(value.strip() or self.may_be_empty, "must not be empty")
        try:
            text = self.tidy(value)
        except ValueError as error:
            raise Mismatch(place.path, f"{error}; it is {one_line(value, 80)!r}") from None
        place.require(len(text) <= self.longest, f"is over the limit of {self.longest} characters")
        if self.pattern and not re.fullmatch(self.pattern, text):
            raise Mismatch(place.path, f"must match {self.pattern}; it is {one_line(text, 80)!r}")
        return text

    def schema(self) -> Json:
        pattern = {"pattern": f"^{self.pattern}$"} if self.pattern else {}
        return {"type": "string", "maxLength": self.longest, **pattern}


class Choice(NamedTuple):
    options: Sequence[str]

    def read(self, value: Any, place: Place) -> str:
        word = Text(tidy=str.strip if place.spellings is None else lower).read(value, place)
        wanted = " or ".join(self.options)
        place.require(word in self.options, f"must be {wanted}; it is {one_line(word, 80)!r}")
        return word

    def schema(self) -> Json:
        return {"type": "string", "enum": list(self.options)}


class Whole(NamedTuple):
    least: int
    most: int

    def read(self, value: Any, place: Place) -> int:
        if place.spellings is not None and re.fullmatch("[0-9]{1,9}", str(value)):
            value = int(value)
        fits = type(value) in (int, float) and self.least <= value <= self.most and value % 1 == 0
        place.require(fits, f"must be a whole number from {self.least} to {self.most}")
        return int(value)

    def schema(self) -> Json:
        return {"type": "integer", "minimum": self.least, "maximum": self.most}


class Switch:
    def read(self, value: Any, place: Place) -> bool:
        if place.spellings is not None and isinstance(value, str):
            value = {"true": True, "false": False}.get(lower(value))
        place.require(isinstance(value, bool), "must be true or false")
        return bool(value)

    def schema(self) -> Json:
        return {"type": "boolean"}


class Many(NamedTuple):
    item: Shape
    most: int = 256
    may_be_empty: bool = True

    def read(self, value: Any, place: Place) -> list[Any]:
        place.require(isinstance(value, list), "must be a list")
        place.require(value or self.may_be_empty, "must not be an empty list")
        place.require(len(value) <= self.most, f"is over the limit of {self.most} entries")
        return [self.item.read(item, place.at(index)) for index, item in enumerate(value)]

    def schema(self) -> Json:
        least = {} if self.may_be_empty else {"minItems": 1}
        return {"type": "array", "items": self.item.schema(), "maxItems": self.most, **least}


class Table(NamedTuple):
    """A mapping whose keys the user chooses."""

    key: Text
    value: Shape
    most: int = 256

    def read(self, value: Any, place: Place) -> Json:
        place.require(isinstance(value, dict), "must be a mapping")
        place.require(len(value) <= self.most, f"is over the limit of {self.most} entries")
        table = {}
        for key, item in value.items():
            place.require(isinstance(key, str), f"has a key that reads as {key}; put it in quotes")
            if item is None and isinstance(self.value, Many):
                item = []
            table[self.key.read(key, place.at(key))] = self.value.read(item, place.at(key))
        return table

    def schema(self) -> Json:
        values = self.value.schema()
        return {"type": "object", "additionalProperties": values, "maxProperties": self.most}


class Field(NamedTuple):
    shape: Shape
    help: str = ""
    required: bool = False
    default: Any = None
    flag: str = ""  # The flag, where it is not the field's name. A list's flag gives one entry.
    source: str = ""  # X, where --X-file (and, but for text, --X-json) can give the whole value.


class Record(NamedTuple):
    """A mapping with known keys. A null, or a blank where text is optional, counts as left out."""

    fields: Mapping[str, Field]
    any_of: Sequence[str] = ()
    rule: Callable[[Json, Place], None] | None = None

    def read(self, value: Any, place: Place) -> Json:
        place.require(isinstance(value, dict), "must be a mapping")
        for key in value:
            if key not in self.fields:
                known = ", ".join(self.fields)
                raise Mismatch((*place.path, str(key)), f"is not a known key; the keys are {known}")
        record = {}
        for key, field in self.fields.items():
            given = value.get(key)
            if given is None or (isinstance(given, str) and not given.strip()):
                place.at(key).require(not field.required, "is required")
                given = field.default
            if given is not None:
                record[key] = field.shape.read(given, place.at(key))
        if self.any_of:
            place.require(record.keys() & self.any_of, f"needs {' or '.join(self.any_of)}")
        if self.rule:
            self.rule(record, place)
        return record

    def schema(self) -> Json:
        # `any_of` stays out: model vendors refuse a tool whose schema has `anyOf` at the top.
        properties = {}
        for key, field in self.fields.items():
            notes = {"description": field.help or None, "default": field.default}
            properties[key] = field.shape.schema() | {
                name: note for name, note in notes.items() if note is not None
            }
        schema = {"type": "object", "properties": properties, "additionalProperties": False}
        required = [key for key, field in self.fields.items() if field.required]
        return schema | ({"required": required} if required else {})


def lower(text: str) -> str:
    return text.strip().lower()
