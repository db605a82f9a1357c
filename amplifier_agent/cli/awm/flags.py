"""Flags derived from a command's payload, and building the payload from them."""

import argparse
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from amplifier_agent.core.booleans import parse_bool
from amplifier_agent.core.jsonio import MAX_FILE_BYTES, Json, loads
from amplifier_agent.core.validation import Boolean, Choice, Field, Integer, ListOf, MapOf, Record

_ACTOR_FLAGS = {"harness": "harness", "model": "model", "session_id": "session"}


class UsageError(Exception):
    """Flags that cannot be made into a request. Exit status 2, and no envelope."""


def add_switch(parser: argparse.ArgumentParser, flag: str, help: str, **options: Any) -> None:
    """`--flag`, which also takes `--flag=false`."""

    def boolean(word: str) -> bool:
        if (value := parse_bool(word)) is None:
            raise argparse.ArgumentTypeError(f"takes true or false, not {word!r}")
        return value

    parser.add_argument(flag, nargs="?", type=boolean, metavar="=BOOL", help=help, **options)


def add_payload_flags(parser: argparse.ArgumentParser, payload: Record) -> None:
    for name, field in payload.fields.items():
        if name == "actor":
            for part in _ACTOR_FLAGS.values():
                help_text = f"The acting {part}. Default: AWM_ACTOR_{part.upper()}."
                parser.add_argument(f"--actor-{part}", metavar="TEXT", help=help_text)
            continue
        if flag := flag_of(name, field):
            _add_flag(parser, flag, name, field)
        for form in _source_forms(field):
            subject = f"As {flag}," if flag else f"{field.help[:-1]},"
            how = "read from a file, or from stdin for -" if form == "file" else "given inline"
            parser.add_argument(
                f"--{field.source}-{form}",
                dest=f"{name}_{form}",
                metavar="PATH" if form == "file" else "JSON",
                help=f"{subject} {'in JSON, ' if _is_json(field) else ''}{how}.",
            )


def flag_of(name: str, field: Field) -> str:
    """Empty for a value that only JSON can express."""
    if field.flag:
        return f"--{field.flag}"
    return "" if _is_json(field) else f"--{name.replace('_', '-')}"


def parse(parser: argparse.ArgumentParser, argv: list[str]) -> argparse.Namespace:
    """Repeatable flags are gathered here, as argparse's time grows with the square of their number.

    A pre-commit hook gives one for each staged file.
    """
    actions = {flag: action for action in parser._actions for flag in action.option_strings}
    lists: dict[str, list[str]] = {}
    others = []
    for word in _attach_values(actions, argv):
        flag, equals, value = word.partition("=")
        if equals and isinstance(action := actions.get(flag), argparse._AppendAction):
            lists.setdefault(action.dest, []).append(value)
        else:
            others.append(word)
    return parser.parse_args(others, argparse.Namespace(**lists))


def collect(options: argparse.Namespace, payload: Record) -> Json:
    given = vars(options)
    if sum(value == "-" for name, value in given.items() if name.endswith("_file")) > 1:
        raise UsageError("Only one flag can read from stdin.")
    collected: Json = {}
    for name, field in payload.fields.items():
        if name == "actor":
            value = {key: given[f"actor_{part}"] for key, part in _ACTOR_FLAGS.items()}
        else:
            value = _value(name, field, given)
        if value is not None:
            collected[name] = value
    return collected


def read_input(path: str) -> bytes:
    """Reads at most one byte past the limit, so that the caller can detect oversized input."""
    try:
        if path == "-":
            return sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
        with open(path, "rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error


def _attach_values(actions: Mapping[str, argparse.Action], argv: list[str]) -> Iterator[str]:
    """Join each flag to its value.

    Otherwise argparse refuses a value starting with a dash, and gives a switch the word after it.
    """
    words = iter(argv)
    for word in words:
        if word.startswith("-") and f"-{word.partition('=')[0]}" in actions:
            word = f"-{word}"  # The original awm is in Go, whose flags also take one dash.
        count = actions[word].nargs if word in actions else 0
        if count == "?":
            yield f"{word}=true"
        elif count is None and (value := next(words, None)) is not None:
            yield f"{word}={value}"
        else:
            yield word


def _add_flag(parser: argparse.ArgumentParser, flag: str, name: str, field: Field) -> None:
    help_text = field.help
    if field.default is not None:
        help_text += f" Default: {str(field.default).lower()}."
    if isinstance(field.validator, Boolean):
        return add_switch(parser, flag, help_text, dest=name)
    repeats = isinstance(field.validator, ListOf)
    item = field.validator.item if isinstance(field.validator, ListOf) else field.validator
    if isinstance(item, Choice):
        help_text += f" One of: {', '.join(item.options)}."
    parser.add_argument(
        flag,
        dest=name,
        action="append" if repeats else "store",
        type=int if isinstance(item, Integer) else str,
        metavar="N" if isinstance(item, Integer) else _placeholder(flag),
        help=help_text + (" Repeatable." if repeats else ""),
    )
    return None


def _placeholder(flag: str) -> str:
    words = flag.upper().split("-")
    return "PATH" if {"FILE", "PATH", "ROOT"} & set(words) else words[-1]


def _is_json(field: Field) -> bool:
    return isinstance(field.validator, ListOf | Record | MapOf)


def _source_forms(field: Field) -> Iterator[str]:
    if field.source:
        yield "file"
        if _is_json(field):
            yield "json"


def _value(name: str, field: Field, given: Json) -> Any:
    inline = given.get(name)
    sources = {
        f"--{field.source}-{form}": given[f"{name}_{form}"]
        for form in _source_forms(field)
        if given[f"{name}_{form}"] is not None
    }
    if not sources:
        return inline
    conflicting = [*sources, *([flag_of(name, field)] if isinstance(inline, str) else [])]
    if len(conflicting) > 1:
        raise UsageError(f"Give only one of {' and '.join(conflicting)}.")
    ((flag, argument),) = sources.items()
    data = read_input(argument) if flag.endswith("-file") else argument
    try:
        if len(data) > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        if not _is_json(field):
            return data.decode("utf-8-sig").replace("\r\n", "\n")
        value = loads(data)
    except ValueError as error:
        form = "JSON" if _is_json(field) else "UTF-8 text"
        raise UsageError(f"{flag} cannot be read as {form}: {error}.") from error
    wanted, kind = (list, "array") if isinstance(field.validator, ListOf) else (dict, "object")
    if not isinstance(value, wanted):
        raise UsageError(f"{flag} must hold a JSON {kind}.")
    return inline + value if inline else value
