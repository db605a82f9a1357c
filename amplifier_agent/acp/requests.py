"""Reading what the editor sends. A mistake raises `ValidationError`."""

import os
import re
from binascii import a2b_base64
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import unquote

from amplifier_agent.core.attachments import attach, attached_text
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.images import image_type, to_image
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import Image, Message, Text
from amplifier_agent.core.text import well_formed
from amplifier_agent.core.validation import (
    Choice,
    Field,
    Integer,
    ListOf,
    Location,
    OfType,
    Record,
    String,
    ValidationError,
    Validator,
)

MAX_BLOCKS = 1000


def _record(required: Mapping[str, Validator], **optional: Validator) -> Record:
    fields = {name: Field(validator, required=True) for name, validator in required.items()}
    return Record(fields | {n: Field(v) for n, v in optional.items()}, ignore_unknown=True)


def _absolute(path: str) -> str:
    if not os.path.isabs(path):
        raise ValueError("must be an absolute path")
    return os.path.normpath(path)


_NAME, _TEXT, _FOLDER = String(), OfType(str), String(normalize=_absolute)
_PAIRS = ListOf(_record({"name": _NAME}, value=_TEXT))
_SERVERS = ListOf(
    _record(
        {"name": _NAME},
        type=_NAME,
        command=_TEXT,
        args=ListOf(_TEXT),
        env=_PAIRS,
        url=_TEXT,
        headers=_PAIRS,
    )
)
_BLOCKS = {
    "text": Record({"text": Field(_TEXT, default="")}, ignore_unknown=True),
    "image": _record({"data": _TEXT}),
    "resource": _record({"resource": _record({"uri": _TEXT}, text=_TEXT, blob=_TEXT)}),
    "resource_link": _record({"uri": _TEXT}),
}
_BLOCK_TYPE = _record({"type": Choice(list(_BLOCKS))})
_SESSION = {"sessionId": _NAME}
_STORED_SESSION = _record({**_SESSION, "cwd": _FOLDER}, mcpServers=_SERVERS)

PARAMS = {
    "initialize": _record({"protocolVersion": Integer(0, 65_535)}, clientCapabilities=OfType(dict)),
    "authenticate": _record({"methodId": _NAME}),
    "session/new": _record({"cwd": _FOLDER}, mcpServers=_SERVERS),
    "session/load": _STORED_SESSION,
    "session/resume": _STORED_SESSION,
    "session/list": _record({}, cwd=_FOLDER, cursor=String(pattern="[0-9]{1,9}")),
    "session/close": _record(_SESSION),
    "session/cancel": _record(_SESSION),
    "session/prompt": _record({**_SESSION, "prompt": ListOf(OfType(dict), MAX_BLOCKS)}),
    "session/set_mode": _record({**_SESSION, "modeId": _NAME}),
    "session/set_config_option": _record({**_SESSION, "configId": _NAME, "value": _NAME}),
}


def mcp_servers(params: Json) -> Json:
    """In the form of the host config's `mcp.servers`."""
    return {
        server["name"]: server
        | {
            key: {pair["name"]: pair.get("value", "") for pair in server.get(key, ())}
            for key in ("env", "headers")
        }
        for server in params.get("mcpServers", ())
    }


def read_prompt(
    blocks: list[Any], cwd: str, env: Mapping[str, str], warn: Callable[[str], None]
) -> Message:
    """A file is named where it stands in the text, and attached after the text."""
    words, attached = [], list[Text | Image]()
    for index, given in enumerate(blocks):
        location = Location(("prompt", index))
        kind = _BLOCK_TYPE.read(given, location)["type"]
        block = _BLOCKS[kind].read(given, location)
        match kind:
            case "text":
                words.append(block["text"])
            case "image":
                attached.append(_decode(block["data"], "", location))
            case "resource":
                resource = block["resource"]
                words.append(name := _name(resource["uri"], cwd))
                if blob := resource.get("blob"):
                    attached.append(_decode(blob, name, location))
                else:
                    attached.append(attached_text(name, well_formed(resource.get("text") or "")))
            case _:
                words.append(_name(block["uri"], cwd))
                try:
                    if path := _path(block["uri"]):
                        attached.append(attach(_relative(path, cwd), path, env))
                except AgentError as error:
                    warn(error.message)
    text = " ".join(filter(None, (word.strip(" ") for word in words)))
    Location(("prompt",)).require(text.strip() or attached, "must not be empty")
    return Message("user", (Text(well_formed(text).strip()), *attached))


def _decode(encoded: str, name: str, location: Location) -> Text | Image:
    """An image, or with a `name` also a text file."""
    try:
        data = a2b_base64(encoded)
        if image_type(data) or not name:
            return to_image(data)
        if b"\0" in data:
            raise ValueError("it is binary, and no image")
        return attached_text(name, data.decode("utf-8-sig", "backslashreplace"))
    except ValueError as error:
        raise ValidationError(location.path, f"cannot be attached: {error}") from None


def _path(uri: str) -> str:
    """Empty unless it names a file on this machine."""
    found = re.fullmatch(r"(?is)file:(?://(?:localhost)?)?(/(?!/)[^?#]*).*", uri)
    return unquote(found[1], errors="surrogateescape") if found else ""


def _name(uri: str, cwd: str) -> str:
    """It keeps the fragment, in which editors give the selected lines."""
    path = _path(uri)
    return _relative(path, cwd) + "".join(uri.partition("#")[1:]) if path else uri


def _relative(path: str, cwd: str) -> str:
    return well_formed(path.removeprefix(f"{cwd}/"))
