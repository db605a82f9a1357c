"""Holding a request against the types in its vendor's own SDK."""

import collections.abc
import json
import types
import typing
from functools import cache

from typing_extensions import NotRequired, Required, get_type_hints, is_typeddict

# Fields that the SDKs lack. Anthropic's has dropped `temperature`, which older models still take;
# the others are how servers other than OpenAI's get reasoning back, and OpenRouter its cache marks.
BEYOND_THE_SDK = {"temperature", "reasoning_content", "reasoning_details", "extra_content"}
BEYOND_THE_SDK |= {"reasoning_text", "reasoning_opaque", "cache_control"}


def check(api, body):
    """Raises `ValueError` for a field that is unknown, missing or of the wrong type."""
    if api == "gemini":
        return _check_gemini(body)
    if api == "ollama":
        return _check_ollama(body)
    if api == "messages":
        from anthropic.types.message_create_params import MessageCreateParams as Request
    elif api == "chat":
        from openai.types.chat.completion_create_params import CompletionCreateParams as Request
    else:
        from openai.types.responses.response_create_params import ResponseCreateParams as Request
    if problem := mismatch(body, Request, "body"):
        raise ValueError(problem)
    return None


def _check_gemini(body):
    from google.genai import types as genai

    kinds = {"generationConfig": genai.GenerationConfig, "systemInstruction": genai.Content}
    kinds |= {"contents": genai.Content, "tools": genai.Tool}
    for field, value in body.items():
        for one in value if isinstance(value, list) else [value]:
            kinds[field].model_validate_json(json.dumps(one))  # These forbid unknown fields.


def _check_ollama(body):
    from ollama import Message, Options
    from ollama._types import ChatRequest

    # The SDK lags behind the server, which the tests in real_model/ show to know these.
    newer = {"truncate", "shift", "tool_call_id"}
    parts = [(ChatRequest, body), (Options, body["options"])]
    for kind, value in [*parts, *((Message, message) for message in body["messages"])]:
        kind.model_validate(value | {"images": None})
        if unknown := value.keys() - kind.model_fields.keys() - newer:
            raise ValueError(f"{kind.__name__} has no {unknown}")


def mismatch(value, kind, place):
    """What keeps `value` from being a `kind`. Pydantic would let unknown keys and lists pass."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (Required, NotRequired, typing.Annotated):
        return mismatch(value, arguments[0], place)
    if origin in (typing.Union, types.UnionType):
        problems = [mismatch(value, choice, place) for choice in arguments]
        return all(problems) and max(problems, key=lambda problem: problem.index(" "))
    if origin is typing.Literal:
        return value not in arguments and f"{place} is {value!r}, not one of {arguments}"
    if is_typeddict(kind):
        return _mismatch_of_fields(value, _fields(kind), place)
    if origin in (dict, collections.abc.Mapping):
        return not isinstance(value, dict) and f"{place} is no object"
    if origin:
        if not isinstance(value, list):
            return f"{place} is no list"
        found = (mismatch(item, arguments[0], f"{place}[{n}]") for n, item in enumerate(value))
        return next(filter(None, found), False)
    wanted = {float: (int, float), typing.Any: object}.get(kind, kind)
    return not isinstance(value, wanted) and f"{place} is no {kind}"


@cache
def _fields(kind):
    return get_type_hints(kind, include_extras=True)


def _mismatch_of_fields(value, fields, place):
    if not isinstance(value, dict):
        return f"{place} is no object"
    required = {name for name, kind in fields.items() if typing.get_origin(kind) is Required}
    if odd := (required - value.keys()) | (value.keys() - fields.keys() - BEYOND_THE_SDK):
        return f"{place} lacks, or cannot have, {sorted(odd)}"
    known = value.keys() & fields.keys()
    return next(filter(None, (mismatch(value[k], fields[k], f"{place}.{k}") for k in known)), False)
