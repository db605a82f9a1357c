"""A server's tools, resources and prompts, each as a tool for the model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from amplifier_agent.core.jsonio import Json, dumps, dumps_readable
from amplifier_agent.core.messages import ToolSpec
from amplifier_agent.core.text import truncate_middle
from amplifier_agent.mcp.config import McpHost
from amplifier_agent.mcp.content import prompt_result, resource_result, tool_result
from amplifier_agent.mcp.names import distinct_names
from amplifier_agent.mcp.rpc import as_object, as_text, objects
from amplifier_agent.mcp.schemas import portable
from amplifier_agent.mcp.server import Inventory, Server
from amplifier_agent.mcp.session import mirrored_arguments
from amplifier_agent.tools.base import Question, Tool, ToolContext, ToolResult

MAX_OFFERS = 500
MAX_RESOURCE_TOOLS = 20
MAX_SCHEMA_BYTES = 100_000
MAX_DESCRIPTION = 8000
DEFAULT_CONTENT_SIZE = 65_536


class Offer(NamedTuple):
    server: str
    name: str  # As the server spells it, after `resource_` or `prompt_` for those.
    identity: str  # Tells it from the server's other offers.
    description: str
    schema: Any
    run: Callable[[Json], ToolResult]
    only_reads: bool = True


def offers_of(server: Server, inventory: Inventory) -> Iterator[Offer]:
    resources = [resource for resource in inventory.resources if as_text(resource.get("uri"))]
    one_by_one = len(resources) <= MAX_RESOURCE_TOOLS
    offers = [_tool(server, tool) for tool in inventory.tools if as_text(tool.get("name"))]
    offers += [_prompt(server, one) for one in inventory.prompts if as_text(one.get("name"))]
    offers += [_resource(server, resource) for resource in resources if one_by_one]
    if inventory.templates or not one_by_one:
        offers.append(_any_resource(server, [*inventory.templates, *resources]))
    return (offer for offer in offers if offer.name not in server.entry.disabled_tools)


def as_tools(offers: Sequence[Offer], host: McpHost) -> list[Tool]:
    unique = {dumps([offer.server, offer.identity]): offer for offer in offers}
    names = distinct_names({key: f"mcp_{one.server}_{one.name}" for key, one in unique.items()})
    if len(unique) > MAX_OFFERS:
        host.warn(
            f"The MCP servers have {len(unique):,} tools, and only the first {MAX_OFFERS} are "
            'offered. Choose among them with "disabled" or "disabledTools".'
        )
    size = _content_size(host)
    tools = []
    for key, offer in list(unique.items())[:MAX_OFFERS]:
        try:
            tools.append(_as_tool(names[key], offer, size))
        except (ValueError, RecursionError) as error:
            host.warn(f"The MCP tool {names[key]} was left out: {error}.")
    return tools


def _as_tool(name: str, offer: Offer, content_size: int) -> Tool:
    if len(dumps(offer.schema)) > MAX_SCHEMA_BYTES:
        raise ValueError(f"its schema is over the limit of {MAX_SCHEMA_BYTES:,} bytes")
    schema, their_names = portable(offer.schema)

    def run(arguments: Json, context: ToolContext) -> ToolResult:
        result = offer.run({their_names.get(key, key): value for key, value in arguments.items()})
        return result._replace(
            text=truncate_middle(result.text, content_size, "Ask for less at a time")
        )

    def question(arguments: Json, context: ToolContext) -> Question:
        summary = f"Call {offer.name} of the MCP server {offer.server}"
        return Question(name, summary, dumps_readable(arguments))

    description = truncate_middle(offer.description.strip(), MAX_DESCRIPTION) or offer.name[:200]
    return Tool(ToolSpec(name, description, schema), run, question, offer.only_reads)


def _content_size(host: McpHost) -> int:
    given = host.options.get("max_content_size")
    with suppress(ValueError):
        if (size := DEFAULT_CONTENT_SIZE if given is None else int(str(given))) > 0:
            return size
    host.warn(f"mcp.max_content_size must be a whole number above 0, not {dumps(given)}.")
    return DEFAULT_CONTENT_SIZE


def _about(item: Json) -> str:
    return as_text(item.get("description")) or as_text(item.get("title"))


def _tool(server: Server, tool: Json) -> Offer:
    name, schema = tool["name"], tool.get("inputSchema")

    def run(arguments: Json) -> ToolResult:
        mirrored = dict(mirrored_arguments(schema, arguments))
        params = {"name": name, "arguments": arguments}
        return tool_result(server.call("tools/call", params, mirrored))

    only_reads = as_object(tool.get("annotations")).get("readOnlyHint") is True
    return Offer(server.entry.name, name, f"tool {name}", _about(tool), schema, run, only_reads)


def _prompt(server: Server, prompt: Json) -> Offer:
    name = prompt["name"]
    declared = {as_text(one.get("name")): one for one in objects(prompt.get("arguments"))}
    schema = {
        "properties": {
            key: {"type": "string", "description": _about(one) or None}
            for key, one in declared.items()
        },
        "required": [key for key, one in declared.items() if one.get("required")],
    }

    def run(arguments: Json) -> ToolResult:
        given = {key: value for key, value in arguments.items() if value is not None}
        texts = {k: v if isinstance(v, str) else dumps(v) for k, v in given.items()}
        return prompt_result(server.call("prompts/get", {"name": name, "arguments": texts}))

    description = f"Get the prompt {name}. {_about(prompt)}"
    return Offer(server.entry.name, f"prompt_{name}", f"prompt {name}", description, schema, run)


def _resource(server: Server, resource: Json) -> Offer:
    uri = resource["uri"]
    name = f"resource_{as_text(resource.get('name')) or uri}"
    description = f"Read {uri}. {_about(resource)}"
    return Offer(
        server.entry.name, name, f"resource {uri}", description, {}, lambda _: _read(server, uri)
    )


def _any_resource(server: Server, listed: Sequence[Json]) -> Offer:
    def run(arguments: Json) -> ToolResult:
        if uri := as_text(arguments.get("uri")):
            return _read(server, uri)
        lines = (f"{one.get('uri') or one.get('uriTemplate')} {_about(one)}" for one in listed)
        return ToolResult("\n".join(map(str.strip, lines)))

    description = "Read a resource by its URI. Without one, list the resources and URI templates."
    schema = {"properties": {"uri": {"type": "string"}}}
    return Offer(server.entry.name, "read_resource", "resources", description, schema, run)


def _read(server: Server, uri: str) -> ToolResult:
    return resource_result(server.call("resources/read", {"uri": uri}))
