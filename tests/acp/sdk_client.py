"""Drives an agent with the official Python SDK, on behalf of the test on stdin and stdout.

Each message passes through the SDK's typed methods and models, in both directions.
"""

import asyncio
import itertools
import json
import os
import sys

import acp
from acp import schema

METHODS = {
    "initialize": ("initialize", schema.InitializeRequest),
    "authenticate": ("authenticate", schema.AuthenticateRequest),
    "session/new": ("new_session", schema.NewSessionRequest),
    "session/load": ("load_session", schema.LoadSessionRequest),
    "session/resume": ("resume_session", schema.ResumeSessionRequest),
    "session/list": ("list_sessions", schema.ListSessionsRequest),
    "session/close": ("close_session", schema.CloseSessionRequest),
    "session/prompt": ("prompt", schema.PromptRequest),
    "session/cancel": ("cancel", schema.CancelNotification),
    "session/set_mode": ("set_session_mode", schema.SetSessionModeRequest),
    "session/set_config_option": ("set_config_option", schema.SetSessionConfigOptionSelectRequest),
}
ids, answers = itertools.count(), {}


def send(**message):
    def encode(model):
        return model.model_dump(mode="json", by_alias=True, exclude_none=True)

    print(json.dumps({"jsonrpc": "2.0", **message}, default=encode), flush=True)


async def ask(method, **params):
    answer = answers[number := next(ids)] = asyncio.get_running_loop().create_future()
    send(id=number, method=method, params=params)
    if "error" in (message := await answer):
        raise acp.RequestError(**message["error"])
    return message["result"]


class Client:
    async def session_update(self, session_id, update, **_):
        send(method="session/update", params={"sessionId": session_id, "update": update})

    async def request_permission(self, session_id, tool_call, options, **_):
        params = {"sessionId": session_id, "toolCall": tool_call, "options": options}
        result = await ask("session/request_permission", **params)
        return schema.RequestPermissionResponse.model_validate(result)

    async def read_text_file(self, session_id, path, **_):
        result = await ask("fs/read_text_file", sessionId=session_id, path=path)
        return schema.ReadTextFileResponse.model_validate(result)

    async def write_text_file(self, session_id, path, content, **_):
        await ask("fs/write_text_file", sessionId=session_id, path=path, content=content)
        return schema.WriteTextFileResponse()


async def forward(connection, message):
    name, model = METHODS[message["method"]]
    params = model.model_validate(message["params"])
    try:
        given = {field: getattr(params, field) for field in params.model_fields_set}
        response = {"result": await getattr(connection, name)(**given) or {}}
    except acp.RequestError as error:
        response = {"error": error.to_error_obj()}
    if "id" in message:
        send(id=message["id"], **response)


async def main():
    options = {"env": dict(os.environ), "transport_kwargs": {"shutdown_timeout": 60}}
    async with acp.spawn_agent_process(Client(), *sys.argv[1:], **options) as (connection, _):
        tasks = []
        while line := await asyncio.to_thread(sys.stdin.readline):
            if "method" in (message := json.loads(line)):
                tasks.append(asyncio.create_task(forward(connection, message)))
            else:
                answers[message["id"]].set_result(message)


asyncio.run(main())
