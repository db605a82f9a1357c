"""Reading the YAML that users write, with the line of every value for error messages."""

import re
from typing import Any, NamedTuple

import yaml

MAX_BYTES = 1 << 20
MAX_DEPTH = 50
MAX_VALUES = 100_000  # Counted with aliases expanded.

KeyPath = tuple[str | int, ...]


class YamlError(ValueError):
    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(f"line {line}: {problem}" if line else problem)
        self.problem = problem
        self.line = line


class Document(NamedTuple):
    value: Any
    lines: dict[KeyPath, int]
    spellings: dict[KeyPath, str]  # Each scalar as typed: `3.10` and `no` are often meant as text.

    def line_of(self, path: KeyPath) -> int:
        """The line of the value at `path`, or else of its nearest parent."""
        while path and path not in self.lines:
            path = path[:-1]
        return self.lines.get(path, 1)


def parse_yaml(data: bytes | str, allow_repeats: bool = False) -> Document:
    """One document; an empty one is None. PyYAML itself deals with BOMs and line endings.

    A repeated key is an error. With `allow_repeats`, a top-level scalar may be set again.
    """
    if len(data) > MAX_BYTES:
        raise YamlError(f"the file is larger than the limit of {MAX_BYTES >> 20} MiB")
    try:
        loader = _Loader(data)
        root = loader.get_single_node()
        if root is None:
            return Document(None, {}, {})
        document = Document(None, {(): root.start_mark.line + 1}, {})
        _index(root, (), document, allow_repeats)
        return document._replace(value=loader.construct_document(root))
    except yaml.MarkedYAMLError as error:
        problem = ", ".join(filter(None, (error.context, error.problem)))
        mark = error.problem_mark or error.context_mark
        # Pasted from a web page, it looks like a space, and the parser fails only later.
        if pasted := re.search(rb"(?m)(^ *-?|:)\xc2\xa0", raw := _as_bytes(data)):
            line = raw.count(b"\n", 0, pasted.start()) + 1
            problem += f"; line {line} has a no-break space, which YAML does not take for a space"
        raise YamlError(problem, mark.line + 1 if mark else None) from error
    except yaml.reader.ReaderError as error:
        raise YamlError(f"{error.reason} at byte {error.position}; save it as UTF-8") from error
    except YamlError:
        raise
    except (ValueError, LookupError, AttributeError, TypeError, OverflowError) as error:
        # PyYAML lets these through from its conversions, as for the date 2026-13-45.
        raise YamlError(f"a value cannot be read ({error}); put it in single quotes") from error


def _as_bytes(data: bytes | str) -> bytes:
    return data if isinstance(data, bytes) else data.encode(errors="rechild")


class _Loader(yaml.SafeLoader):
    def fetch_flow_collection_start(self, token_class: Any) -> None:
        # The scanner's time grows with the square of the nesting, so it cannot wait for `_index`.
        self._limit_depth(self.flow_level)
        super().fetch_flow_collection_start(token_class)

    def add_indent(self, column: int) -> bool:
        self._limit_depth(len(self.indents))
        return bool(super().add_indent(column))

    def _limit_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise YamlError(f"nested deeper than the limit of {MAX_DEPTH}", self.line + 1)


def _printable_integer(loader: _Loader, node: yaml.ScalarNode) -> int:
    """Python reads a hexadecimal number of any length, but raises when it is printed."""
    return int(str(loader.construct_yaml_int(node)))


_Loader.add_constructor("tag:yaml.org,2002:int", _printable_integer)


def _index(node: yaml.Node, path: KeyPath, document: Document, allow_repeats: bool = False) -> None:
    if len(path) > MAX_DEPTH or len(document.lines) > MAX_VALUES:
        limits = f"{MAX_DEPTH} levels or {MAX_VALUES:,} values"
        raise YamlError(f"past the limit of {limits}", node.start_mark.line + 1)
    if isinstance(node, yaml.ScalarNode):
        document.spellings[path] = node.value
        return
    mapping = isinstance(node, yaml.MappingNode)
    for position, item in enumerate(node.value):
        key, value = item if mapping else (item, item)
        line = key.start_mark.line + 1
        if mapping and not isinstance(key, yaml.ScalarNode):
            raise YamlError("a key must be plain text; quote a value that starts with {", line)
        child = (*path, key.value if mapping else position)
        if child in document.lines and not (allow_repeats and child in document.spellings):
            raise YamlError(f"{key.value!r} was already set on line {document.lines[child]}", line)
        document.lines[child] = line
        _index(value, child, document)
