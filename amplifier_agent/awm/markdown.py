"""An exported document as Markdown, with users' text escaped."""

import re
from collections.abc import Iterator
from typing import Any

from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.text import printable, well_formed

# The field that heads each entry of a list, in order of preference.
_NAMES = ("rule_id", "key", "id", "code", "path", "kind")
_MARKUP = re.compile(r"[\\`*\[\]|~]|(?<!\w)_|_(?!\w)|&(?=#?\w+;)|^[#>+=-]")


def escape(text: object) -> str:
    line = " ".join(printable(well_formed(str(text))).split())
    return _MARKUP.sub(r"\\\g<0>", line).replace("<", "&lt;")


def render(document: Json) -> str:
    body = document.get(document["kind"]) or document["bundle"]
    body = body.get("_meta", {}) | {key: value for key, value in body.items() if key != "_meta"}
    sections = {key: value for key, value in body.items() if isinstance(value, dict | list)}
    scalars = {key: value for key, value in body.items() if key not in sections}
    blocks = [f"# {escape(document['title'])}", escape(document["summary"]), _block(scalars)]
    for key, value in sections.items():
        blocks += [f"## {_label(key)}", _block(value) or "None."]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _block(value: Json | list[Any]) -> str:
    return "\n".join(_bullets(value))


def _bullets(value: Json | list[Any]) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _field(key, item)
        return
    for item in value:
        if isinstance(item, dict):
            name = next(key for key in (*_NAMES, *item) if key in item)
            summary = f": {escape(item['summary'])}" if "summary" in item else ""
            yield f"- **{escape(item[name])}**{summary}"
            rest = {key: inner for key, inner in item.items() if key not in (name, "summary")}
            yield from (f"  {line}" for line in _bullets(rest))
        else:
            yield f"- {escape(item)}"


def _field(key: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        lines = list(_bullets(value))
    elif isinstance(value, str) and "\n" in value:
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", value))])
        lines = [fence, *printable(well_formed(value)).rstrip("\n").split("\n"), fence]
    else:
        shown = ("yes" if value else "no") if isinstance(value, bool) else escape(value)
        yield f"- {_label(key)}: {shown}"
        return
    if lines:
        yield f"- {_label(key)}:"
        yield from (f"  {line}" for line in lines)


def _label(key: str) -> str:
    return key.replace("_", " ").capitalize()
