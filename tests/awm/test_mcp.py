"""`awm mcp`, with the official client and line by line."""

import asyncio
import json

from jsonschema import Draft202012Validator
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

from tests.awm.workspace import check, task


def test_all_twelve_tools_with_the_official_client(awm):
    awm.checks(check("unit", "cat; echo noise"))
    noisy = {"CODEX_SANDBOX": "1", "AWM_LOG_LEVEL": "info", "AWM_LOG_SINK": "stdout"}
    server = StdioServerParameters(
        command=str(awm.program.link("awm-mcp")), env=awm.program.env | noisy, cwd=awm.root
    )

    async def converse(session):
        await session.initialize()
        unused = {tool.name: tool.input_schema for tool in (await session.list_tools()).tools}
        assert len(unused) == 12

        async def call(name, **arguments):
            Draft202012Validator.check_schema(schema := unused.pop(name))
            Draft202012Validator(schema).validate(arguments)
            reply = await session.call_tool(name, arguments)
            assert not reply.is_error, reply
            return json.loads(reply.content[0].text)["result"]

        await call("init", apply_templates=["starter-contract"])
        opened = await call("context", task_text="Edit", phase="execute")
        receipt = {"receipt_id": opened["receipt"]["_meta"]["receipt_id"]}
        awm.write("src/app.py", "two\n")
        await call("work", **receipt, plan={"discovered_paths": ["src"]}, tasks=[task("a")])
        assert (await call("verify", **receipt))["passed"]
        await call("review", **receipt, outcome="Fine")
        assert (await call("done", **receipt, outcome="Edited", scope_mode="strict"))["accepted"]
        assert (await call("history", entity="run"))["items"][0]["actor"] == {"harness": "codex"}
        assert (await call("fetch", **receipt))["items"][0]["type"] == "plan"
        assert (await call("sync", mode="working_tree"))["updated"] == 1
        assert (await call("health"))["check"]["summary"]["ok"]
        assert (await call("status"))["summary"]["ready"]
        assert "Edited" in (await call("export", format="markdown", history={}))["content"]
        assert not unused
        for name, code in (("context", "INVALID_PAYLOAD"), ("nope", "UNKNOWN_TOOL")):
            reply = await session.call_tool(name, {})
            assert reply.is_error and json.loads(reply.content[0].text)["error"]["code"] == code

    async def connect():
        async with stdio_client(server) as streams, ClientSession(*streams) as session:
            await converse(session)

    asyncio.run(connect())


def test_bad_messages_are_answered_and_the_server_continues(folder):
    def message(method, **more):
        return json.dumps({"jsonrpc": "2.0", "method": method, **more})

    lines = [
        "not json",
        "x" * (9 << 20),
        "",
        "[]",
        message("notifications/initialized"),
        message("resources/list", id=1),
        message("tools/call", id=2, params={}),
        f"[{message('ping', id=3)}, {message('notifications/cancelled')}]",
        message("initialize", id="last", params={"protocolVersion": "2099-01-01"}),
    ]

    ran = folder.raw("mcp", input="\r\n".join(lines))

    *errors, batch, greeting = map(json.loads, ran.stdout.splitlines())
    assert [e["error"]["code"] for e in errors] == [-32700, -32700, -32600, -32601, -32602]
    assert batch == [{"jsonrpc": "2.0", "id": 3, "result": {}}]
    assert (greeting["result"]["protocolVersion"], ran.returncode) == ("2025-03-26", 0)
