"""JSON as we read and write it."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from amplifier_agent.core.files import StrPath

Json = dict[str, Any]
MakeObject = Callable[[list[tuple[str, Any]]], Json] | None  # As `object_pairs_hook`.

MAX_DEPTH = 100
MAX_FILE_BYTES = 4 << 20
_TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH}"
_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"?'

# ASCII output keeps U+2028 and lone surrogates harmless to whoever reads it line by line.
dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
# For a person or a model to read.
dumps_readable = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


def loads(data: str | bytes, make_object: MakeObject = None) -> Any:
    """Parse untrusted JSON. Every problem is a `ValueError`. Bytes may start with a BOM."""
    try:
        value = json.loads(
            data,
            parse_constant=_refuse,
            parse_float=_finite,
            strict=False,
            object_pairs_hook=make_object,
        )
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if isinstance(data, str) and data.count("[") + data.count("{") < MAX_DEPTH:
        return value  # Too few brackets to be too deep, as in a typical stream event.
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            inner
            for outer in level
            if isinstance(outer, dict | list)
            for inner in (outer.values() if isinstance(outer, dict) else outer)
        ]
        if not level:
            return value
    raise ValueError(_TOO_DEEP)


def load_file(path: StrPath, make_object: MakeObject = None) -> Any:
    """A JSON file that a user wrote. Raises `OSError` or `ValueError`."""
    with open(path, "rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    return loads(data, make_object)


def load_commented_file(path: StrPath, make_object: MakeObject = None) -> Any:
    """As `load_file`, with comments and trailing commas. An empty file is an empty object."""
    try:
        return load_file(path, make_object)
    except json.JSONDecodeError as error:
        text = _without_comments(error.doc)
    try:
        return loads(text, make_object) if text.strip() else {}
    except json.JSONDecodeError as error:
        rules = "JSON allows no single quotes or ``` fences"
        raise ValueError(f"it is not valid JSON ({error}). {rules}") from None


def _without_comments(text: str) -> str:
    """Editors accept comments and trailing commas. Blanking them keeps errors' positions right."""

    def blank(match: re.Match[str]) -> str:
        return match[0] if match[0][0] == '"' else re.sub(".", " ", match[0])

    text = re.sub(rf"{_STRING}|//.*|/\*(?s:.*?)(?:\*/|\Z)", blank, text)
    return re.sub(rf"{_STRING}|,(?=\s*[]}}])", blank, text)


def normalize_keys(block: Json, keys: Iterable[str]) -> Json:
    """Rename keys such as `Config_Path` to the matching one of `keys`, if that is absent."""

    def letters(key: str) -> str:
        return "".join(filter(str.isalnum, key)).lower()

    absent = {letters(key): key for key in keys if key not in block}
    return {absent.get(letters(key), key): value for key, value in block.items()}


def _refuse(word: str) -> NoReturn:
    raise ValueError(f"{word} is not a number that JSON can hold")


def _finite(digits: str) -> float:
    number = float(digits)
    return number if number - number == 0 else _refuse(digits)
