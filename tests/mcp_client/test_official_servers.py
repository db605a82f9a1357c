"""The client against servers written with the official package."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.model import calls

OFFICIAL = [sys.executable, str(Path(__file__).parent / "servers/official.py")]


@pytest.fixture
def official():
    with ExitStack() as stack:

        def declaration(transport, handshake):
            if transport == "stdio":
                # Dropping the first line hides the probe from the server.
                script = f'{"read probe; " * handshake}exec "$@"'
                return {"command": "sh", "args": ["-c", script, "-", *OFFICIAL, "stdio"]}
            argv = [*OFFICIAL, transport, *["handshake"] * handshake]
            child = stack.enter_context(subprocess.Popen(argv, stdout=subprocess.PIPE))
            stack.callback(child.kill)
            return {"url": f"http://127.0.0.1:{int(child.stdout.readline())}/mcp/"}

        yield declaration


@pytest.mark.parametrize("version", ["2026-07-28", "2025-11-25"])
@pytest.mark.parametrize("transport", ["stdio", "sse", "json"])
def test_tools_resources_and_prompts(mcp, official, transport, version):
    mcp.declare(shop=official(transport, handshake=version < "2026"))

    turn = mcp.turn(
        calls("mcp_shop_version")
        + calls("mcp_shop_add", a=2, b=3)
        + calls("mcp_shop_ship", to={"town": "Köln"}, region="Süd")
        + calls("mcp_shop_resource_hours")
        + calls("mcp_shop_read_resource")
        + calls("mcp_shop_read_resource", uri="shop://item/7")
        + calls("mcp_shop_prompt_greet", name="Ann")
        + calls("mcp_shop_picture")
        + calls("mcp_shop_fail"),
        env={"AMPLIFIER_AGENT_MCP_START_SECONDS": 100},
    )

    assert not turn.warnings
    assert turn.results[:-1] == [
        version,
        "5",
        "Köln in Süd",
        "9 to 5",
        "shop://item/{number}\nshop://hours",
        "item 7",
        "[user]\nGreet Ann.",
        "[Image 1]",
    ]
    *_, picture, failure = turn.request.blocks("tool_result")
    assert picture["content"][1]["source"]["media_type"] == "image/png"
    assert failure["is_error"] and "out of stock" in turn.results[-1]
    (add,) = [tool for tool in turn.request.body["tools"] if tool["name"] == "mcp_shop_add"]
    assert add["description"] == "Add two numbers."
    assert add["input_schema"]["required"] == ["a", "b"]


def test_the_older_sse_transport_whether_or_not_it_is_named(mcp, official):
    server = official("legacy", handshake=False)
    mcp.declare(found=server, named=server | {"type": "SSE"})

    turn = mcp.turn(calls("mcp_found_add", a=2, b=3) + calls("mcp_named_add", a=4, b=5))

    assert (turn.results, turn.warnings) == (["5", "9"], [])
