"""Plain Python functions as tools."""

import inspect
import json
import re
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import ToolSpec
from amplifier_agent.tools.base import Tool, ToolContext, ToolError, ToolResult

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}


def tool_from_function(function: Callable[..., object]) -> Tool:
    """The name, docstring and annotations describe it. Raises `TypeError` where they cannot."""
    import fastjsonschema

    name = getattr(function, "__name__", "")
    if not re.fullmatch(r"\w{1,64}", name, re.ASCII) or inspect.iscoroutinefunction(function):
        raise TypeError(f"{function!r} cannot be a tool: use a plain `def` with an ASCII name")
    schema = _parameters(function, name)
    validate = fastjsonschema.compile(schema)

    def run(arguments: Json, context: ToolContext) -> ToolResult:
        known = {key: value for key, value in arguments.items() if key in schema["properties"]}
        try:
            validate(known)
        except fastjsonschema.JsonSchemaException as error:
            raise ToolError(f"Wrong arguments for {name}: {error}.") from None
        value = function(**known)
        if isinstance(value, str):
            return ToolResult(value)
        return ToolResult(json.dumps(value, default=str, ensure_ascii=False))

    return Tool(ToolSpec(name, inspect.getdoc(function) or name, schema), run)


def _parameters(function: Callable[..., object], name: str) -> Json:
    properties, required = {}, []
    for key, parameter in inspect.signature(function, eval_str=True).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"{name} cannot be a tool: {key} cannot be passed by name")
        properties[key] = _schema(parameter.annotation, f"{name}({key})")
        if parameter.default is parameter.empty:
            required.append(key)
    return {"type": "object", "properties": properties, "required": required}


def _schema(hint: Any, place: str) -> Json:
    origin, inner = typing.get_origin(hint) or hint, typing.get_args(hint)
    if hint in (Any, inspect.Parameter.empty):
        return {}
    if origin in _SCALARS:
        return {"type": _SCALARS[origin]}
    if origin is typing.Literal:
        return {"enum": list(inner)}
    if origin is typing.Annotated:
        notes = [note for note in inner[1:] if isinstance(note, str)]
        return _schema(inner[0], place) | ({"description": " ".join(notes)} if notes else {})
    if origin in (typing.Union, types.UnionType):
        return {"anyOf": [_schema(choice, place) for choice in inner]}
    if origin in (list, Sequence):
        return {"type": "array", "items": _schema(inner[0], place) if inner else {}}
    if origin in (dict, Mapping):
        return {"type": "object", "additionalProperties": _schema(inner[1], place) if inner else {}}
    raise TypeError(f"{place} has the type {hint!r}, which JSON cannot express")
