"""Validating the final answer against a JSON Schema."""

import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from typing import Any, NoReturn

import fastjsonschema

from amplifier_agent.checks.patterns import to_python_pattern
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import dumps, load_file, loads
from amplifier_agent.core.paths import expand_user
from amplifier_agent.core.text import truncate_middle
from amplifier_agent.engine.hooks import Hook, Stop
from amplifier_agent.engine.runtime import TurnContext

MAX_CORRECTIONS = 3
_FENCED = re.compile(r"^```[^\n`]*\n(.*?)^```", re.DOTALL | re.MULTILINE)

_TYPES = ("array", "boolean", "integer", "null", "number", "object", "string")
# Where a schema holds further schemas: by name, and alone or in a list.
_NAMED = ("properties", "patternProperties", "definitions", "$defs", "dependencies")
_PLAIN = ("items", "additionalItems", "additionalProperties", "contains", "propertyNames")
_LOGICAL = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
# The validator silently ignores these, and an answer that breaks them would count as valid.
_UNCHECKED = {
    "unevaluatedProperties",
    "unevaluatedItems",
    "minContains",
    "maxContains",
    "$dynamicRef",
    "$recursiveRef",
}


def load_schema(path: str, env: Mapping[str, str]) -> Any:
    """A schema from a user's file, which is known to compile."""
    try:
        schema = load_file(expand_user(path, env))
        _compile(schema)
    except Exception as error:  # The compiler raises any exception for a malformed schema.
        problem = f"Cannot use the schema {path}: {getattr(error, 'strerror', None) or error}."
        remedy = "Name a file that holds one whole JSON Schema."
        raise AgentError("argv_schema_invalid", problem, remedy) from error
    return schema


class OutputSchemaHook(Hook):
    """Sends an invalid answer back to the model. A valid one becomes a line of JSON."""

    audience = "main"

    def __init__(self, schema: Any) -> None:
        self._schema = schema
        self._validate, self._patterns = _compile(schema)
        self._corrections = 0

    def for_turn(self, turn: TurnContext) -> AbstractContextManager[object]:
        self._corrections = 0
        return nullcontext()

    def instructions(self) -> str:
        return (
            "# The form of your last message\n\nA program reads it, so in place of a summary it "
            "must be one JSON value and nothing else, valid under this JSON Schema:\n\n"
            + dumps(self._schema)
        )

    def before_stop(self, stop: Stop) -> str | None:
        if stop.limit:  # There is no answer, whatever the checks would say of the work.
            raise stop.limit
        try:
            stop.reply, self._corrections = self._answer_in(stop.reply), 0
            return None
        except ValueError as error:
            problem = truncate_middle(str(error), 4000)
        if self._corrections == MAX_CORRECTIONS:
            message = (
                f"After {MAX_CORRECTIONS} corrections the answer is still not valid: {problem}"
            )
            raise AgentError("output_invalid", message, "Simplify the schema or the task.")
        self._corrections += 1
        return f"That answer is not valid: {problem}\nSend the corrected JSON, and nothing else."

    def _answer_in(self, reply: str) -> str:
        try:
            answer = loads(reply)
        except ValueError as error:
            # Models wrap JSON in a code block, whatever they are told.
            if f"\n{reply}".count("\n```") != 2 or not (block := _FENCED.search(reply)):
                raise ValueError(f"it is not JSON ({error})") from None
            answer = loads(block[1])
        try:
            self._validate(answer)
        except fastjsonschema.JsonSchemaException as error:
            problem = str(error)
            for translated in sorted(self._patterns, key=len, reverse=True):
                problem = problem.replace(translated, self._patterns[translated])
            raise ValueError(problem) from None
        return dumps(answer)


class _NoFetching(dict[str, Any]):
    """The compiler's handlers by URL scheme. It downloads a `$ref` whose scheme has none."""

    def __contains__(self, scheme: object) -> bool:
        return True

    def __missing__(self, scheme: str) -> Callable[[str], NoReturn]:
        return self._refuse

    def _refuse(self, url: str) -> NoReturn:
        raise ValueError(f"$ref leads to {url}, outside the file")


def _compile(schema: Any) -> tuple[Callable[[Any], object], dict[str, str]]:
    """The validator, and the schema's own spelling of each pattern in its messages."""
    patterns: dict[str, str] = {}
    _to_draft_7(schema := deepcopy(schema), "#", patterns)
    options = {"use_default": False, "use_formats": False, "fast_fail": False}
    validate: Callable[[Any], object] = fastjsonschema.compile(schema, _NoFetching(), **options)
    return validate, patterns


def _to_draft_7(schema: Any, place: str, patterns: dict[str, str]) -> None:
    """Put what later drafts added in the terms of draft 7, which the validator knows."""
    if isinstance(schema, bool):
        return
    if not isinstance(schema, dict):
        raise ValueError(f"{dumps(schema)[:60]} stands at {place}, where a schema should")
    if unchecked := sorted(_UNCHECKED & schema.keys()):
        raise ValueError(f"{unchecked[0]} at {place} is not supported")
    _check_types(schema.get("type", []), place)
    if "pattern" in schema:
        schema["pattern"] = _translate(schema["pattern"], place, patterns)
    if isinstance(by_pattern := schema.get("patternProperties"), dict):
        schema["patternProperties"] = {
            _translate(key, place, patterns): inner for key, inner in by_pattern.items()
        }
    if "prefixItems" in schema:
        schema["additionalItems"] = schema.get("items", True)
        schema["items"] = schema.pop("prefixItems")
    later = ("dependentRequired", "dependentSchemas")
    parts = [{"dependencies": schema.pop(name)} for name in later if name in schema]
    if "$ref" in schema and (len(schema) > 1 or parts):  # Draft 7 ignores what stands beside it.
        parts.append({"$ref": schema.pop("$ref")})
    if parts:
        schema["allOf"] = [*schema.get("allOf", ()), *parts]
    for name in schema.keys() & _NAMED:
        if not isinstance(schema[name], dict):
            raise ValueError(f"{name} at {place} must be an object")
        for key, inner in schema[name].items():
            if not (name == "dependencies" and isinstance(inner, list)):
                _to_draft_7(inner, f"{place}/{name}/{patterns.get(key, key)}", patterns)
    for name in schema.keys() & {*_PLAIN, *_LOGICAL}:
        if isinstance(schema[name], list):
            for index, inner in enumerate(schema[name]):
                _to_draft_7(inner, f"{place}/{name}/{index}", patterns)
        else:
            _to_draft_7(schema[name], f"{place}/{name}", patterns)


def _check_types(types: Any, place: str) -> None:
    for name in types if isinstance(types, list) else [types]:
        if name not in _TYPES:
            raise ValueError(f"the type {dumps(name)} at {place} is none of {', '.join(_TYPES)}")


def _translate(pattern: Any, place: str, patterns: dict[str, str]) -> str:
    try:
        if not isinstance(pattern, str):
            raise ValueError("it must be a string")
        # The comment makes each translation distinct, so that it can be found in a message.
        translated = f"{to_python_pattern(pattern)}(?#{len(patterns)})"
    except ValueError as error:
        raise ValueError(f"the pattern {dumps(pattern)} at {place} is invalid: {error}") from None
    patterns[translated] = pattern
    return translated
