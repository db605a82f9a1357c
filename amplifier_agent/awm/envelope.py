"""The `awm.v1` request and result, which flags, `run` and MCP all pass through."""

import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from amplifier_agent.awm import commands
from amplifier_agent.awm.errors import INTERNAL_ERROR, AwmError
from amplifier_agent.awm.paths import SOURCES
from amplifier_agent.awm.payloads import COMMANDS, EXPORTABLE, ID
from amplifier_agent.awm.project import Project
from amplifier_agent.awm.settings import AwmSettings
from amplifier_agent.awm.values import now, omit_empty
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import MAX_FILE_BYTES, Json, loads
from amplifier_agent.core.text import one_line

VERSION = "awm.v1"
_KEYS = ("version", "command", "request_id", "payload")


class AwmRequest(NamedTuple):
    command: str
    request_id: str
    payload: Json


def parse_json(data: bytes) -> Any:
    try:
        if len(data) > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        return loads(data)
    except ValueError as error:
        raise AwmError("INVALID_JSON", f"The request is not valid JSON: {error}") from error


def read_request(envelope: Any) -> AwmRequest:
    if not isinstance(envelope, dict) or envelope.keys() - _KEYS:
        raise AwmError("INVALID_JSON", f"A request is an object with only {', '.join(_KEYS)}.")
    version, command, request_id, payload = map(envelope.get, _KEYS)
    if version != VERSION:
        raise AwmError("INVALID_VERSION", f"version must be {VERSION}.")
    if not isinstance(command, str) or command not in COMMANDS:
        raise AwmError("INVALID_COMMAND", f"command must be one of {', '.join(COMMANDS)}.")
    if not isinstance(request_id, str) or not re.fullmatch(ID.pattern, request_id):
        raise AwmError("INVALID_REQUEST_ID", f"request_id must match {ID.pattern}.")
    return AwmRequest(command, request_id, commands.read_payload(command, payload))


def answer(envelope: Any, env: Mapping[str, str]) -> Json:
    """The result envelope for any request, valid or not."""
    try:
        request = read_request(envelope)
    except AwmError as error:
        return failure(error)
    head = (request.command, request.request_id)
    try:
        result = _perform(request, env)
        return _envelope(*head, ok=True) | {"result": result}
    except AwmError as error:
        return failure(error, *head)
    except Exception as error:
        if env.get("AMPLIFIER_AGENT_TRACEBACK"):
            raise
        cause = AgentError.wrap(error)
        return failure(AwmError(INTERNAL_ERROR, f"{cause.message}. {cause.remediation}"), *head)


def answer_call(command: str, payload: Any, env: Mapping[str, str], request_id: str = "") -> Json:
    """For flags and MCP, which supply no envelope and get a default actor."""
    if isinstance(payload, dict):
        if command == "export" and isinstance(payload.get("context"), dict):
            payload = payload | {"context": _with_default_actor(payload["context"], env)}
        elif "actor" in COMMANDS[command].payload.fields:
            payload = _with_default_actor(payload, env)
    request_id = request_id or f"req-{command}-{time.time_ns()}"
    return answer(dict(zip(_KEYS, (VERSION, command, request_id, payload), strict=True)), env)


def failure(error: AwmError, command: str = "", request_id: str = "") -> Json:
    details = {"code": error.code, "message": error.message, "source": error.source}
    return _envelope(command, request_id, ok=False) | {"error": details}


def _with_default_actor(payload: Json, env: Mapping[str, str]) -> Json:
    if isinstance(given := payload.get("actor") or {}, dict):
        with suppress(AwmError, OSError):  # The command reports the same error.
            return payload | {"actor": AwmSettings(env).actor() | omit_empty(**given)}
    return payload


def _envelope(command: str, request_id: str, ok: bool) -> Json:
    head = {"version": VERSION, "command": command, "request_id": request_id}
    return head | {"ok": ok, "timestamp": now()}


def _perform(request: AwmRequest, env: Mapping[str, str]) -> Json:
    options = request.payload
    if request.command == "export":
        options = next(options[name] for name in EXPORTABLE if name in options) | options
    # A relative root starts from AWM_PROJECT_ROOT, so that the usual "." changes nothing.
    start = os.path.join(env.get("AWM_PROJECT_ROOT", "").strip(), options.get("project_root", ""))
    files = {kind: options[f"{kind}_file"] for kind in SOURCES if f"{kind}_file" in options}
    project = Project(AwmSettings(env, start), options.get("project_id", ""), files)
    project.request_id = request.request_id
    names = {"command": request.command, "request_id": request.request_id, "project": project.id}
    project.settings.log("debug", "started", **names, database=project.settings.database)
    try:
        result = commands.call(project, request.command, request.payload)
    except AwmError as error:
        project.settings.log("info", "failed", **names, error=one_line(error.message, 300))
        raise
    project.settings.log("info", "finished", **names)
    return result
