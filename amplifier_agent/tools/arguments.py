"""Declaring a built-in tool's arguments, and reading them as the model meant them.

Every request carries the descriptions, so keep them short. Every start imports the tools'
modules, so they import heavy code inside their functions.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from amplifier_agent.core.jsonio import Json, loads
from amplifier_agent.core.messages import ToolSpec
from amplifier_agent.core.text import one_line
from amplifier_agent.environments.base import Environment
from amplifier_agent.tools.base import Question, Tool, ToolContext, ToolError, ToolKind, ToolResult
from amplifier_agent.tools.invalid_utf8 import unescape_invalid_utf8

_ALIASES = {"file_path": "path", "path": "file_path"}
_TYPES: dict[str, type] = {"string": str, "integer": int, "boolean": bool, "array": list}


def string(description: str = "") -> Json:
    return _parameter("string", description)


def integer(description: str = "") -> Json:
    return _parameter("integer", description)


def boolean(description: str = "") -> Json:
    return _parameter("boolean", description)


def choice(*values: str) -> Json:
    return {"type": "string", "enum": list(values)}


def _parameter(type_name: str, description: str) -> Json:
    return {"type": type_name, "description": description} if description else {"type": type_name}


def tool_spec(
    name: str, description: str, required: Json, optional: Json | None = None
) -> ToolSpec:
    schema: Json = {"type": "object", "properties": required | (optional or {})}
    return ToolSpec(
        name, description, schema | {"required": list(required)} if required else schema
    )


def define_tool(
    spec: ToolSpec,
    run: Callable[[Json, ToolContext], ToolResult],
    question: Callable[[Json, ToolContext], Question | None] | None = None,
    *,
    kind: ToolKind,
    parallel: bool = False,
) -> Tool:
    """A tool whose two functions get their arguments validated and converted."""

    def run_fitted(given: Json, context: ToolContext) -> ToolResult:
        result = run(tool_arguments(spec, given, context), context)
        if ignored := _ignored(spec, given):
            note = f"[Ignored, as {spec.name} has no such argument: {one_line(ignored, 200)}]"
            return result._replace(text=f"{result.text}\n{note}")
        return result

    def question_fitted(given: Json, context: ToolContext) -> Question | None:
        return question(tool_arguments(spec, given, context), context) if question else None

    return Tool(spec, run_fitted, question_fitted, parallel, kind)


def tool_arguments(spec: ToolSpec, given: Json, context: ToolContext) -> Json:
    """Exactly what a built-in tool's functions get."""
    return _unescape_paths(fit_arguments(spec, given), context.environment)


def fit_arguments(spec: ToolSpec, given: Json) -> Json:
    """The declared arguments in their declared types. Nulls and extras are dropped."""
    fitted = {}
    for name, schema in spec.parameters["properties"].items():
        value = given.get(name)
        if value is None:
            value = given.get(_ALIASES.get(name, name))
        is_free_text = schema["type"] == "string" and "enum" not in schema
        if value is None or (value == "" and not is_free_text):
            if name in spec.parameters.get("required", ()):
                raise ToolError(f"{spec.name} needs the argument {name}. Call it again with that.")
            continue
        fitted[name] = _fit(name, value, schema)
    return fitted


def _ignored(spec: ToolSpec, given: Json) -> str:
    declared = spec.parameters["properties"]
    aliases = {_ALIASES.get(name) for name in declared if given.get(name) is None}
    unknown = (name for name in given if name not in declared and name not in aliases)
    return ", ".join(name for name in unknown if given[name] is not None)


def _unescape_paths(arguments: Json, environment: Environment) -> Json:
    r"""A path that was listed as `caf\xe9` names that byte, unless a file is really called so."""
    for name in _ALIASES.keys() & arguments.keys():
        path = arguments[name]
        if unescape_invalid_utf8(path) != path and not environment.info(path):
            arguments[name] = unescape_invalid_utf8(path)
    return arguments


def _fit(name: str, value: Any, schema: Json) -> Any:
    kind = _TYPES[schema["type"]]
    if isinstance(value, str) and kind is not str:
        with suppress(ValueError):
            value = loads(value.lower() if kind is bool else value)
    if kind is int and isinstance(value, float):
        value = -int(-value // 1)
    if kind is str and type(value) in (int, float):
        value = str(value)
    if type(value) is not kind:
        raise ToolError(f"The argument {name} must be of type {schema['type']}.")
    if "enum" in schema:
        value = str(value).strip().lower()
        if value not in schema["enum"]:
            raise ToolError(f"The argument {name} must be one of: {', '.join(schema['enum'])}.")
    return value
