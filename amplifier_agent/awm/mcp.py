"""The commands as MCP tools: one JSON-RPC message per line."""

import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import IO, Any

from amplifier_agent import __version__
from amplifier_agent.awm import envelope
from amplifier_agent.awm.errors import AwmError
from amplifier_agent.awm.payloads import COMMANDS
from amplifier_agent.awm.values import readable_json
from amplifier_agent.core.jsonio import MAX_FILE_BYTES, Json
from amplifier_agent.core.jsonrpc import INVALID_PARAMS, RpcError, RpcHandler, RpcPeer, line_writer

PROTOCOL = "2025-03-26"
_OLDER_PROTOCOL = "2024-11-05"
_READ_ONLY = ("fetch", "history", "status")
_INSTRUCTIONS = (
    "Call context before you edit, and follow the rules that it returns. Keep your plan with work. "
    "After the last edit call verify, then review where a gate asks for it, then done. "
    "ok: true only means that the call worked: read passed, review_status and accepted."
)


def serve(source: IO[bytes], sink: IO[bytes], env: Mapping[str, str]) -> None:
    """Answers in order, one call at a time, until the input ends."""
    handlers: dict[str, RpcHandler] = {
        "initialize": _initialize,
        "ping": lambda params: {},
        "tools/list": lambda params: {"tools": list(map(_describe, COMMANDS))},
        "tools/call": lambda params: _call(params.get("name"), params.get("arguments"), env),
    }
    with redirect_stdout(sys.stderr):  # AWM_LOG_SINK=stdout must not break the protocol.
        RpcPeer(line_writer(sink), handlers).serve(source, MAX_FILE_BYTES)


def _initialize(params: Json) -> Json:
    asked = params.get("protocolVersion")
    return {
        "protocolVersion": _OLDER_PROTOCOL if asked == _OLDER_PROTOCOL else PROTOCOL,
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "awm-mcp", "version": __version__},
        "instructions": _INSTRUCTIONS,
    }


def _describe(name: str) -> Json:
    summary, payload = COMMANDS[name]
    needs = f" Give at least one of {', '.join(payload.any_of)}." if payload.any_of else ""
    return {
        "name": name,
        "description": summary + needs,
        "inputSchema": payload.schema(),
        "annotations": {"readOnlyHint": name in _READ_ONLY},
    }


def _call(name: Any, arguments: Any, env: Mapping[str, str]) -> Json:
    if not isinstance(name, str):
        raise RpcError(INVALID_PARAMS, "tools/call needs the name of a tool.")
    if name in COMMANDS:
        reply = envelope.answer_call(name, {} if arguments is None else arguments, env)
    else:
        problem = f"There is no tool {name}. The tools are {', '.join(COMMANDS)}."
        reply = envelope.failure(AwmError("UNKNOWN_TOOL", problem))
    text = readable_json(reply, indent=None)
    return {"content": [{"type": "text", "text": text}], "isError": not reply["ok"]}
