"""Making a server's tool names and input schemas acceptable to every provider.

Providers reject a whole request for one schema that they do not support. What is dropped here
only loosens the schema, and the server still validates the arguments against its own.
"""

import re
import zlib
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import unquote

from amplifier_agent.core.jsonio import Json
from amplifier_agent.mcp.protocol import as_object, as_text, objects

MAX_NAME_LENGTH = 64
_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_BRANCHES = ("allOf", "anyOf", "oneOf")


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_type(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and all(kind in _TYPES and value.count(kind) == 1 for kind in value)
    return value in _TYPES


_PLAIN_KEYWORDS: dict[str, Callable[[Any], bool]] = {
    "type": _is_type,
    "enum": lambda value: isinstance(value, list) and bool(value),
    **dict.fromkeys(("default", "const"), lambda value: True),
    **dict.fromkeys(("description", "format"), lambda value: isinstance(value, str)),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _is_number),
    **dict.fromkeys(
        ("minLength", "maxLength", "minItems", "maxItems"),
        lambda value: type(value) is int and value >= 0,
    ),
    **dict.fromkeys(("additionalProperties", "uniqueItems"), lambda value: type(value) is bool),
}


def safe_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def distinct_names(preferred: Mapping[str, str]) -> dict[str, str]:
    """A valid name for each key, as close to the preferred name as possible.

    One that is too long, or would clash, ends in a checksum of its key. A counter would move from
    one tool to another when a server reorders its list.
    """
    cleaned = Counter(map(safe_name, preferred.values()))
    verbatim = Counter(preferred.values())
    names = {}
    for key, wanted in preferred.items():
        name = safe_name(wanted)
        is_free = cleaned[name] == 1 or (name == wanted and verbatim[wanted] == 1)
        if not is_free or not 0 < len(name) <= MAX_NAME_LENGTH:
            name = f"{name[: MAX_NAME_LENGTH - 9]}_{zlib.crc32(ascii(key).encode()):08x}"
        names[key] = name
    return names


def portable_schema(schema: Any) -> tuple[Json, dict[str, str]]:
    """A plain object schema, and the server's name for each of its properties."""
    root = as_object(schema)
    properties, required = _flatten(root, root, set())
    names = distinct_names({name: name for name in properties})
    sanitizer = _SchemaSanitizer(root)
    result: Json = {
        "type": "object",
        "properties": {
            names[name]: sanitizer.sanitize(inner) for name, inner in properties.items()
        },
    }
    if needed := [names[name] for name in properties if name in required]:
        result["required"] = needed
    if definitions := sanitizer.definitions():
        result["$defs"] = definitions
    return result, {ours: theirs for theirs, ours in names.items()}


def _flatten(schema: Json, root: Json, seen: set[int]) -> tuple[Json, set[str]]:
    """The properties of all branches as those of one object, and those that are always needed."""
    if id(schema) in seen:
        return {}, set()
    seen.add(id(schema))
    properties = dict(as_object(schema.get("properties")))
    required = set(_required(schema))
    groups = {key: objects(schema.get(key)) for key in _BRANCHES}
    groups["allOf"] += objects([_target(schema.get("$ref"), root)])
    for key, branches in groups.items():
        parts = [_flatten(branch, root, seen) for branch in branches]
        for name, inner in (item for found, _ in parts for item in found.items()):
            if properties.setdefault(name, inner) != inner and key != "allOf":
                properties[name] = {"anyOf": [*_choices(properties[name]), inner]}
        if needs := [need for _, need in parts]:
            required |= set.union(*needs) if key == "allOf" else set.intersection(*needs)
    return properties, required


def _choices(schema: Any) -> list[Any]:
    return objects(schema["anyOf"]) if list(as_object(schema)) == ["anyOf"] else [schema]


def _required(schema: Json) -> list[str]:
    names = schema.get("required")
    return list(dict.fromkeys(filter(None, map(as_text, names)))) if isinstance(names, list) else []


def _target(reference: Any, root: Json) -> Json | None:
    """What a `$ref` points to. Nothing outside the schema is ever fetched."""
    start, *steps = unquote(as_text(reference)).split("/")
    found: Any = root if start == "#" else None
    for step in steps:
        inside = {str(n): x for n, x in enumerate(found)} if isinstance(found, list) else found
        found = as_object(inside).get(step.replace("~1", "/").replace("~0", "~"))
    return found if isinstance(found, dict) else None


class _SchemaSanitizer:
    """Keeps the well-formed keywords that all providers know, and gathers what `$ref`s need."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._names: dict[int, str] = {}  # By identity: references have many spellings.
        self._pending: list[tuple[str, Json]] = []

    def sanitize(self, value: Any) -> Json:
        schema = as_object(value)
        clean = {k: v for k, v in schema.items() if k in _PLAIN_KEYWORDS and _PLAIN_KEYWORDS[k](v)}
        if pattern := as_text(schema.get("pattern")):  # Providers differ on its dialect.
            clean["description"] = f"{clean.get('description', '')} (matches {pattern})".lstrip()
        if properties := as_object(schema.get("properties")):
            clean["properties"] = {name: self.sanitize(inner) for name, inner in properties.items()}
        if required := [name for name in _required(schema) if name in properties]:
            clean["required"] = required
        if isinstance(schema.get("additionalProperties"), dict):
            clean["additionalProperties"] = self.sanitize(schema["additionalProperties"])
        elif "patternProperties" in schema:
            clean.pop("additionalProperties", None)
        if "array" in str(clean.get("type")) or "items" in schema:
            positions = objects(schema.get("prefixItems")) or objects(schema.get("items"))
            clean["items"] = self.sanitize(
                {"anyOf": positions} if positions else schema.get("items")
            )
        for key in _BRANCHES:
            if branches := objects(schema.get(key)):
                clean[key.replace("one", "any")] = [self.sanitize(branch) for branch in branches]
        if (target := _target(schema.get("$ref"), self._root)) is not None:
            clean["$ref"] = f"#/$defs/{self._name(target)}"
        return clean

    def definitions(self) -> Json:
        clean = {}
        while self._pending:
            name, schema = self._pending.pop()
            clean[name] = self.sanitize(schema)
        return clean

    def _name(self, target: Json) -> str:
        if id(target) not in self._names:
            self._names[id(target)] = f"d{len(self._names) + 1}"
            self._pending.append((self._names[id(target)], target))
        return self._names[id(target)]
