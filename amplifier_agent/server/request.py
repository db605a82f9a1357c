"""From the body and headers of a chat completion to a request for a turn."""

import re
from collections.abc import Iterator
from email.message import Message as Headers

from amplifier_agent.app import SessionSpec
from amplifier_agent.core.config import ProviderChoice
from amplifier_agent.core.messages import ToolSpec
from amplifier_agent.server.app_state import AppState
from amplifier_agent.server.errors import HttpError
from amplifier_agent.server.fields import JsonFields
from amplifier_agent.server.history import read_conversation
from amplifier_agent.server.sessions import named_session
from amplifier_agent.server.turns import TurnRequest
from amplifier_agent.tools.base import Tool

_MODE_PREFIX = "mode-"


def wants_stream(body: JsonFields, headers: Headers) -> bool:
    if body.values.get("stream") is None:
        return "text/event-stream" in headers.get("Accept", "").lower()
    return bool(body.get("stream", bool))


def build_request(body: JsonFields, headers: Headers, app: AppState) -> TurnRequest:
    provider, model_mode = _provider_and_mode(body, app)
    conversation = read_conversation(body, app.skills(), app.reasoning)
    spec = SessionSpec(
        app.settings.cwd,
        app.config._replace(provider=provider),
        approval="no" if app.config.approval_mode == "no" else "yes",
        store=named_session(headers, app.settings.workspace),
        mode=conversation.mode or model_mode,
    )
    tools, secrets = list(_client_tools(body)), [app.settings.api_key]
    return TurnRequest(spec, app.env, conversation.prompt, conversation.history, tools, secrets)


def _provider_and_mode(body: JsonFields, app: AppState) -> tuple[ProviderChoice, str | None]:
    label = app.settings.model_id
    if not (model := body.get("model", str)):
        raise body.must_be("model", f"{label!r} or an id from GET /v1/models")
    if provider := app.catalog.find(model):
        return provider, None
    if model == label:
        return app.catalog.default, None
    if model.startswith(_MODE_PREFIX):
        return app.catalog.default, model.removeprefix(_MODE_PREFIX)
    raise unknown_model(model, 400)


def unknown_model(model: str, status: int) -> HttpError:
    message = f"The model {model[:200]!r} is not served. GET /v1/models lists those that are."
    return HttpError(status, "unknown_model", message)


def _client_tools(body: JsonFields) -> Iterator[Tool]:
    for entry in body.each("tools"):
        if entry.get("type", str) in ("function", ""):
            function = entry.inner("function")
            if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name := function.get("name", str)):
                raise function.must_be("name", "1 to 64 letters, digits, underscores and hyphens")
            schema = {"type": "object", "properties": {}, **function.get("parameters", dict)}
            yield Tool(ToolSpec(name, function.get("description", str), schema), run=None)
