"""Reading a built-in tool's arguments as the model meant them."""

from contextlib import suppress
from typing import Any

from amplifier_agent.core.jsonio import Json, loads
from amplifier_agent.core.messages import ToolSpec
from amplifier_agent.environments.base import Environment
from amplifier_agent.tools.base import ToolError
from amplifier_agent.tools.invalid_utf8 import unspelled

_OTHER_NAMES = {"file_path": "path", "path": "file_path"}
_KINDS: dict[str, type] = {"string": str, "integer": int, "boolean": bool, "array": list}


def fit_arguments(spec: ToolSpec, given: Json) -> Json:
    """The declared arguments in their declared types. Nulls and extras are dropped."""
    fitted = {}
    for name, schema in spec.parameters["properties"].items():
        value = given.get(name)
        if value is None:
            value = given.get(_OTHER_NAMES.get(name, name))
        is_free_text = schema["type"] == "string" and "enum" not in schema
        if value is None or (value == "" and not is_free_text):
            if name in spec.parameters.get("required", ()):
                raise ToolError(f"{spec.name} needs the argument {name}. Call it again with that.")
            continue
        fitted[name] = _fit(name, value, schema)
    return fitted


def with_real_names(arguments: Json, environment: Environment) -> Json:
    r"""A path that was listed as `caf\xe9` names that byte, unless a file is really called so."""
    for name in _OTHER_NAMES.keys() & arguments.keys():
        path = arguments[name]
        if unspelled(path) != path and not environment.info(path):
            arguments[name] = unspelled(path)
    return arguments


def _fit(name: str, value: Any, schema: Json) -> Any:
    kind = _KINDS[schema["type"]]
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
