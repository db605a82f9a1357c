"""A server's tools, resources and prompts, each as a tool for the model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.jsonio import Json, dumps, dumps_readable
from amplifier_agent.core.messages import ToolSpec
from amplifier_agent.core.text import truncate_middle
from amplifier_agent.mcp.config import McpHost
from amplifier_agent.mcp.connection import mirrored_arguments
from amplifier_agent.mcp.content import prompt_result, resource_result, tool_result
from amplifier_agent.mcp.protocol import as_object, as_text, objects
from amplifier_agent.mcp.schemas import distinct_names, portable_schema, safe_name
from amplifier_agent.mcp.server import McpServer, ServerInventory
from amplifier_agent.tools.base import Question, Tool, ToolContext, ToolResult

MAX_TOOLS = 500
MAX_RESOURCE_TOOLS = 20
MAX_SCHEMA_BYTES = 100_000
MAX_DESCRIPTION = 8000
DEFAULT_CONTENT_SIZE = 65_536


class McpTool(NamedTuple):
    server: str
    name: str  # As the server spells it, after `resource_` or `prompt_` for those.
    identity: str  # Unique within the server.
    description: str
    schema: Any
    run: Callable[[Json, CancelToken], ToolResult]
    read_only: bool = True


def list_mcp_tools(server: McpServer, inventory: ServerInventory) -> Iterator[McpTool]:
    resources = [resource for resource in inventory.resources if as_text(resource.get("uri"))]
    one_by_one = len(resources) <= MAX_RESOURCE_TOOLS
    mcp_tools = [_tool(server, tool) for tool in inventory.tools if as_text(tool.get("name"))]
    mcp_tools += [_prompt(server, one) for one in inventory.prompts if as_text(one.get("name"))]
    mcp_tools += [_resource(server, resource) for resource in resources if one_by_one]
    if inventory.templates or not one_by_one:
        mcp_tools.append(_any_resource(server, [*inventory.templates, *resources]))
    return (mcp_tool for mcp_tool in mcp_tools if mcp_tool.name not in server.config.disabled_tools)


def as_tools(mcp_tools: Sequence[McpTool], host: McpHost) -> list[Tool]:
    unique = {dumps([mcp_tool.server, mcp_tool.identity]): mcp_tool for mcp_tool in mcp_tools}
    names = distinct_names({key: f"mcp_{one.server}_{one.name}" for key, one in unique.items()})
    if len(unique) > MAX_TOOLS:
        host.warn(
            f"The MCP servers have {len(unique):,} tools, and only the first {MAX_TOOLS} are "
            'offered. Choose among them with "disabled" or "disabledTools".'
        )
    size = _content_size(host)
    tools = []
    for key, mcp_tool in list(unique.items())[:MAX_TOOLS]:
        try:
            tools.append(_as_tool(names[key], mcp_tool, size))
        except (ValueError, RecursionError) as error:
            host.warn(f"The MCP tool {names[key]} was left out: {error}.")
    return tools


def _as_tool(name: str, mcp_tool: McpTool, content_size: int) -> Tool:
    if len(dumps(mcp_tool.schema)) > MAX_SCHEMA_BYTES:
        raise ValueError(f"its schema is over the limit of {MAX_SCHEMA_BYTES:,} bytes")
    schema, server_names = portable_schema(mcp_tool.schema)

    def run(arguments: Json, context: ToolContext) -> ToolResult:
        renamed = {server_names.get(key, key): value for key, value in arguments.items()}
        result = mcp_tool.run(renamed, context.cancel)
        return result._replace(
            text=truncate_middle(result.text, content_size, "Ask for less at a time")
        )

    def question(arguments: Json, context: ToolContext) -> Question:
        summary = f"Call {mcp_tool.name} of the MCP server {mcp_tool.server}"
        return Question(name, summary, dumps_readable(arguments))

    description = (
        truncate_middle(mcp_tool.description.strip(), MAX_DESCRIPTION) or mcp_tool.name[:200]
    )
    spec, alias = ToolSpec(name, description, schema), f"mcp__{mcp_tool.server}__{mcp_tool.name}"
    return Tool(spec, run, question, parallel=mcp_tool.read_only, alias=safe_name(alias))


def _content_size(host: McpHost) -> int:
    given = host.options.get("max_content_size")
    with suppress(ValueError):
        if (size := DEFAULT_CONTENT_SIZE if given is None else int(str(given))) > 0:
            return size
    host.warn(f"mcp.max_content_size must be a whole number above 0, not {dumps(given)}.")
    return DEFAULT_CONTENT_SIZE


def _description(item: Json) -> str:
    return as_text(item.get("description")) or as_text(item.get("title"))


def _tool(server: McpServer, tool: Json) -> McpTool:
    name, schema = tool["name"], tool.get("inputSchema")

    def run(arguments: Json, cancel: CancelToken) -> ToolResult:
        mirrored = dict(mirrored_arguments(schema, arguments))
        params = {"name": name, "arguments": arguments}
        return tool_result(server.call("tools/call", params, cancel, mirrored))

    read_only = as_object(tool.get("annotations")).get("readOnlyHint") is True
    return McpTool(
        server.config.name, name, f"tool {name}", _description(tool), schema, run, read_only
    )


def _prompt(server: McpServer, prompt: Json) -> McpTool:
    name = prompt["name"]
    declared = {as_text(one.get("name")): one for one in objects(prompt.get("arguments"))}
    schema = {
        "properties": {
            key: {"type": "string", "description": _description(one) or None}
            for key, one in declared.items()
        },
        "required": [key for key, one in declared.items() if one.get("required")],
    }

    def run(arguments: Json, cancel: CancelToken) -> ToolResult:
        given = {key: value for key, value in arguments.items() if value is not None}
        texts = {k: v if isinstance(v, str) else dumps(v) for k, v in given.items()}
        return prompt_result(server.call("prompts/get", {"name": name, "arguments": texts}, cancel))

    description = f"Get the prompt {name}. {_description(prompt)}"
    return McpTool(server.config.name, f"prompt_{name}", f"prompt {name}", description, schema, run)


def _resource(server: McpServer, resource: Json) -> McpTool:
    uri = resource["uri"]
    name = f"resource_{as_text(resource.get('name')) or uri}"
    description = f"Read {uri}. {_description(resource)}"

    def run(arguments: Json, cancel: CancelToken) -> ToolResult:
        return _read(server, uri, cancel)

    return McpTool(server.config.name, name, f"resource {uri}", description, {}, run)


def _any_resource(server: McpServer, listed: Sequence[Json]) -> McpTool:
    def run(arguments: Json, cancel: CancelToken) -> ToolResult:
        if uri := as_text(arguments.get("uri")):
            return _read(server, uri, cancel)
        lines = (
            f"{one.get('uri') or one.get('uriTemplate')} {_description(one)}" for one in listed
        )
        return ToolResult("\n".join(map(str.strip, lines)))

    description = "Read a resource by its URI. Without one, list the resources and URI templates."
    schema = {"properties": {"uri": {"type": "string"}}}
    return McpTool(server.config.name, "read_resource", "resources", description, schema, run)


def _read(server: McpServer, uri: str, cancel: CancelToken) -> ToolResult:
    return resource_result(server.call("resources/read", {"uri": uri}, cancel))
