"""A Markdown file that starts with YAML between two lines of `---`."""

import os
import re
from typing import Any, NamedTuple

from amplifier_agent.core.jsonio import Json, dumps_readable
from amplifier_agent.core.user_yaml import YamlError, parse_yaml

MAX_BYTES = 1 << 20

_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t]*$", re.MULTILINE)
_SETTING = re.compile(
    r"""^(?P<key>(?P<indent>[ \t]*)[\w-]+:[ \t]+)
    (?: [|>][-+\d]*[ \t]*$ (?:\n(?P=indent)[ \t].*|\n$)*  # A block scalar.
      | (?P<text>[^\s#].*
          (?:\n(?P=indent)[ \t]+(?![a-z_-]+:\s)\S.*)*)  # More lines, unless they look like keys.
    )""",
    re.MULTILINE | re.VERBOSE,
)
_REFUSED_BY_YAML = re.compile("[\x7f-\x9f\ufffe\uffff]")


class MarkdownFile(NamedTuple):
    settings: Json  # Keys are in lower case, with hyphens for underscores.
    body: str


def read_markdown(path: str) -> MarkdownFile:
    """Raises `OSError`, or `ValueError` with what is wrong."""
    if not os.path.isfile(path):
        raise ValueError("it is not a file")
    with open(path, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
    try:
        return parse_markdown(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8; save it as that") from None


def parse_markdown(text: str) -> MarkdownFile:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not (opening := _OPENING.match(text)):
        return MarkdownFile({}, text.strip())
    if not (closing := _CLOSING.search(text, opening.end())):
        raise ValueError("its front matter has no closing line of ---")
    # The leading line breaks make YAML's line numbers those of the file.
    header = "\n" * opening[0].count("\n") + text[opening.end() : closing.start()]
    return MarkdownFile(
        normalize_settings(_settings(header), "its front matter"), text[closing.end() :].strip()
    )


def normalize_settings(block: Any, name: str) -> Json:
    if not isinstance(block, dict | None):
        raise ValueError(f"{name} must be lines of `key: value`")
    return {str(key).lower().replace("_", "-"): value for key, value in (block or {}).items()}


def as_text(value: Any) -> str:
    return "" if value is None else " ".join(str(value).split())


def _settings(header: str) -> Any:
    try:
        document = parse_yaml(header, allow_repeats=True)
    except YamlError:
        document = parse_yaml(_SETTING.sub(_quoted, header), allow_repeats=True)
    if not isinstance(document.value, dict):
        return document.value
    # `name: No` and `description: On` are text.
    return {
        key: document.spellings.get((key,), value) if isinstance(value, bool) else value
        for key, value in document.value.items()
    }


def _quoted(setting: re.Match[str]) -> str:
    """People write `description: Use when: testing`, which YAML refuses."""
    text = setting["text"] or ""
    try:
        parse_yaml(f"key: {text}")
    except YamlError:
        quoted = dumps_readable(as_text(text))
        quoted = _REFUSED_BY_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", quoted)
        # Keep the line breaks, so that a later error still reports the right line.
        return setting["key"] + quoted + "\n" * text.count("\n")
    return setting[0]
