"""A server on the official `mcp` package: `official.py stdio|sse|json|legacy [handshake]`.

With `handshake` it never sees the stateless probe, so it speaks the older protocol.
Over HTTP it prints its port.
"""

import asyncio
import socket
import sys
from typing import Annotated

import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel, Field

server = MCPServer("shop")


class Address(BaseModel):
    town: str


@server.tool()
async def add(a: int, b: int, context: Context) -> int:
    """Add two numbers."""
    await context.report_progress(1, 2)
    return a + b


@server.tool()
def version(context: Context) -> str:
    return context.request_context.protocol_version


@server.tool()
def ship(to: Address, region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]):
    return f"{to.town} in {region}"


@server.tool()
def picture():
    return Image(data=b"\x89PNG\r\n\x1a\n", format="png")


@server.tool()
def fail():
    raise ToolError("out of stock")


@server.resource("shop://hours", name="hours")
def hours():
    return "9 to 5"


@server.resource("shop://item/{number}")
def item(number: str):
    return f"item {number}"


@server.prompt()
def greet(name: str):
    return f"Greet {name}."


def serve_http(kind, handshake):
    app = server.streamable_http_app(json_response=kind == "json")
    if kind == "legacy":
        app = server.sse_app(sse_path="/mcp/")

    async def older(scope, receive, send):
        if (b"mcp-method", b"server/discover") not in scope.get("headers", ()):
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": 400})
        return await send({"type": "http.response.body", "body": b"Missing session ID"})

    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    config = uvicorn.Config(older if handshake else app, log_level="error")
    asyncio.run(uvicorn.Server(config).serve([listener]))


if sys.argv[1] == "stdio":
    server.run()
else:
    serve_http(sys.argv[1], "handshake" in sys.argv)
