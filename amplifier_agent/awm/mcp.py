"""The commands as MCP tools: one JSON-RPC message per line."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import redirect_stdout
from typing import IO, Any

from amplifier_agent import __version__
from amplifier_agent.awm import envelope
from amplifier_agent.awm.errors import AwmError
from amplifier_agent.awm.payloads import COMMANDS
from amplifier_agent.awm.values import readable_json
from amplifier_agent.core.jsonio import MAX_FILE_BYTES, Json, dumps

PROTOCOL = "2025-03-26"
_OLDER_PROTOCOL = "2024-11-05"
_PARSE_ERROR, _INVALID_REQUEST, _NO_SUCH_METHOD, _INVALID_PARAMS = -32700, -32600, -32601, -32602
_READ_ONLY = ("fetch", "history", "status")
_INSTRUCTIONS = (
    "Call context before you edit, and follow the rules that it returns. Keep your plan with work. "
    "After the last edit call verify, then review where a gate asks for it, then done. "
    "ok: true only means that the call worked: read passed, review_status and accepted."
)


def serve(source: IO[bytes], sink: IO[str], env: Mapping[str, str]) -> None:
    """Answers in order, one call at a time, until the input ends."""
    for line in _lines(source):
        with redirect_stdout(sys.stderr):  # AWM_LOG_SINK=stdout must not break the protocol.
            reply = _answer_line(line, env)
        if reply:
            sink.write(dumps(reply) + "\n")
            sink.flush()


def _lines(source: IO[bytes]) -> Iterator[bytes]:
    """Of a line that is too long, only enough to tell so."""
    while line := source.readline(MAX_FILE_BYTES + 1):
        rest = line
        while len(rest) > MAX_FILE_BYTES and not rest.endswith(b"\n"):
            rest = source.readline(MAX_FILE_BYTES + 1)
        if line.strip():
            yield line


def _answer_line(line: bytes, env: Mapping[str, str]) -> Json | list[Json] | None:
    try:
        message = envelope.parse_json(line)
    except AwmError as error:
        return _error(None, _PARSE_ERROR, error.message)
    if isinstance(message, list) and message:
        return [reply for part in message if (reply := _answer(part, env))]
    return _answer(message, env)


def _answer(message: Any, env: Mapping[str, str]) -> Json | None:
    if not isinstance(message, dict):
        return _error(None, _INVALID_REQUEST, "A message must be a JSON object.")
    number, method, params = message.get("id"), message.get("method"), message.get("params") or {}
    if method is None and message.keys() & {"result", "error"}:
        return None
    if message.get("jsonrpc") != "2.0" or not isinstance(method, str):
        return _error(number, _INVALID_REQUEST, 'A request needs "jsonrpc": "2.0" and a method.')
    if "id" not in message:
        return None
    if not isinstance(params, dict):
        return _error(number, _INVALID_PARAMS, "params must be an object.")
    if method == "initialize":
        result = _greeting(params.get("protocolVersion"))
    elif method == "ping":
        result = {}
    elif method == "tools/list":
        result = {"tools": list(map(_describe, COMMANDS))}
    elif method != "tools/call":
        return _error(number, _NO_SUCH_METHOD, f"There is no method {method}.")
    elif isinstance(params.get("name"), str):
        result = _call(params["name"], params.get("arguments"), env)
    else:
        return _error(number, _INVALID_PARAMS, "tools/call needs the name of a tool.")
    return {"jsonrpc": "2.0", "id": number, "result": result}


def _greeting(asked: object) -> Json:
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


def _call(name: str, arguments: Any, env: Mapping[str, str]) -> Json:
    if name in COMMANDS:
        reply = envelope.answer_call(name, {} if arguments is None else arguments, env)
    else:
        problem = f"There is no tool {name}. The tools are {', '.join(COMMANDS)}."
        reply = envelope.failure(AwmError("UNKNOWN_TOOL", problem))
    text = readable_json(reply, indent=None)
    return {"content": [{"type": "text", "text": text}], "isError": not reply["ok"]}


def _error(number: Any, code: int, message: str) -> Json:
    return {"jsonrpc": "2.0", "id": number, "error": {"code": code, "message": message}}
