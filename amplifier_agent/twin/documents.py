"""Reading values from a user's YAML file, with the line and key in every error."""

import difflib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.sizes import format_size, parse_size
from amplifier_agent.core.user_yaml import MAX_BYTES, Document, KeyPath, YamlError, parse_yaml
from amplifier_agent.core.validation import (
    Boolean,
    Choice,
    Integer,
    Location,
    ValidationError,
    Validator,
    format_path,
)
from amplifier_agent.twin.variables import Variables, references, substitute

MAX_TEXT = 4 << 20


class YamlFile(NamedTuple):
    name: str
    data: bytes
    document: Document

    @staticmethod
    def parse(name: str, data: bytes) -> "YamlFile":
        try:
            document = parse_yaml(data)
            if sum(map(len, document.spellings.values())) > MAX_TEXT:
                raise YamlError(f"its aliases expand past the limit of {MAX_TEXT >> 20} MiB")
        except YamlError as error:
            raise AgentError("twin_invalid", f"{name}, {error}") from error
        return YamlFile(name, data, document)

    @staticmethod
    def read(path: str) -> "YamlFile":
        with open(path, "rb") as file:
            return YamlFile.parse(path, file.read(MAX_BYTES + 1))

    def root(self, variables: Variables, warn: Callable[[str], object]) -> "YamlNode":
        return YamlNode(self, variables, warn, (), self.document.value)


class YamlNode:
    """A value of the file. A reading method without a default makes it required."""

    def __init__(
        self,
        file: YamlFile,
        variables: Variables,
        warn: Callable[[str], object],
        path: KeyPath,
        value: Any,
    ) -> None:
        self._file, self._warn, self._path, self._value = file, warn, path, value
        self.variables = variables

    def __bool__(self) -> bool:
        return self._value is not None

    def __getitem__(self, key: str) -> "YamlNode":
        return self._child(key, self._mapping().get(key))

    def _child(self, step: str | int, value: Any) -> "YamlNode":
        return YamlNode(self._file, self.variables, self._warn, (*self._path, step), value)

    def _message(self, words: str) -> str:
        subject = format_path(self._path) or "the file"
        return (
            f"{self._file.name}, line {self._file.document.line_of(self._path)}: {subject} {words}"
        )

    def error(self, problem: str, remedy: str | None = None) -> AgentError:
        return AgentError("twin_invalid", self._message(f"{problem}."), remedy)

    def warn(self, problem: str) -> None:
        self._warn(f"Warning: {self._message(problem)}")

    def _mapping(self) -> dict[Any, Any]:
        if self and not isinstance(self._value, dict):
            raise self.error("must be a mapping of `key: value` lines")
        return self._value or {}

    def known_keys(self, *keys: str) -> "YamlNode":
        """Warn about every other key in this mapping. Returns the mapping."""
        for name, node in self.pairs():
            if name not in keys:
                [nearest] = difflib.get_close_matches(name[:99].lower(), keys, 1, 0)
                node.warn(f"is unknown and ignored. The nearest key is {nearest}.")
        return self

    def pairs(self) -> Iterator[tuple[str, "YamlNode"]]:
        for key, value in self._mapping().items():
            yield str(key), self._child(str(key), value)

    def entries(self) -> list["YamlNode"]:
        if self and not isinstance(self._value, list):
            raise self.error("must be a list, with `- ` before each entry")
        return [self._child(number, value) for number, value in enumerate(self._value or ())]

    def one_of(self, *keys: str) -> str:
        present = [key for key in keys if self[key]]
        if len(present) != 1:
            raise self.error(f"needs exactly one of {', '.join(keys)}")
        return present[0]

    def raw_text(self) -> str:
        """The text as written in the file: `0600` and `3.10` are not numbers here."""
        if not self:
            raise self.error("is required")
        if isinstance(self._value, dict | list):
            raise self.error("must be text", "Put it in quotes if it contains `: `, `[` or `{`.")
        text = self._file.document.spellings.get(self._path, str(self._value))
        if "\0" in text or (not text.isascii() and any("\ud800" <= c <= "\udfff" for c in text)):
            raise self.error("contains a NUL or an unpaired surrogate")
        return text

    def text(self, default: str | None = None) -> str:
        if not self and default is not None:
            return default
        text = substitute(self.raw_text(), self.variables)
        if not text.strip() and default is None:
            raise self.error("must not be empty")
        return text

    def unset_variables(self) -> list[str]:
        return [name for name in references(self.raw_text()) if name not in self.variables]

    def resolved_text(self) -> str:
        for name in self.unset_variables():
            raise self.error(f"needs the variable {name}", f"Pass --var {name}=VALUE.")
        return self.text()

    def _validated(self, validator: Validator, value: object) -> Any:
        try:
            return validator.read(value, Location(spellings={}))
        except ValidationError as error:
            raise self.error(error.problem) from None

    def choice(self, options: tuple[str, ...], default: str) -> str:
        return str(self._validated(Choice(options), self.text(default)))

    def boolean(self, default: bool) -> bool:
        return bool(self._validated(Boolean(), self.text(str(default))))

    def number(self, low: int, high: int, default: int | None = None) -> int:
        if not self and default is not None:
            return default
        text = self.resolved_text().strip()
        number = int(text) if text.isdecimal() and len(text) < 12 else text
        return int(self._validated(Integer(low, high), number))

    def size(self, minimum: int) -> int:
        """In bytes, or 0 if the key is absent."""
        size = parse_size(self.resolved_text()) if self else 0
        if size is None or (self and size < minimum):
            raise self.error(
                f"must be a size such as 512M or 2G, and at least {format_size(minimum)}"
            )
        return size

    def port(self, default: int | None = None) -> int:
        return self.number(1, 65535, default)

    def settings(self) -> dict[str, str]:
        return {name: node._setting() for name, node in self.pairs()}

    def _setting(self) -> str:
        text = self.text("")
        return text.lower() if isinstance(self._value, bool) else text

    def to_json(self) -> Any:
        """The value as JSON data."""
        if isinstance(self._value, dict):
            return {name: node.to_json() for name, node in self.pairs()}
        if isinstance(self._value, list):
            return [node.to_json() for node in self.entries()]
        return self._value if isinstance(self._value, int | float | None) else self.text("")
