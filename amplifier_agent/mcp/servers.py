"""All the servers of a session. They start in parallel, and stop in parallel."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.processes import ProcessManager
from amplifier_agent.core.text import truncate_middle, well_formed
from amplifier_agent.mcp.config import MAX_SERVERS, McpHost, ServerConfig, read_configs
from amplifier_agent.mcp.files import McpFile
from amplifier_agent.mcp.server import McpServer, ServerInventory
from amplifier_agent.mcp.tools import McpTool, as_tools, list_mcp_tools
from amplifier_agent.tools.base import Tool, ToolError

MAX_INSTRUCTIONS = 4000

Allows = Callable[[ServerConfig], bool]


class McpServers:
    def __init__(self, host: McpHost, cancel: CancelToken, detach: bool = False) -> None:
        """`cancel` is for start-up only. A call uses the token of its `ToolContext`."""
        self.instructions: list[str] = []  # For the system prompt, from servers that have tools.
        self._host = host
        self._startup_cancel = cancel
        self._children = ProcessManager(detach)
        self._servers: list[McpServer] = []

    def tools(self, files: Iterable[McpFile], allows: Allows) -> list[Tool]:
        """Start the servers of these files and of the host config. One that fails is left out."""
        configs, _ = select_servers(read_configs(files, self._host), allows)
        self._startup_cancel.check()
        mcp_tools: list[McpTool] = []
        for server, outcome in self.start(configs):
            if isinstance(outcome, ToolError):
                self._host.warn(f"{outcome} Continuing without it.")
            else:
                mcp_tools += (its_tools := list(list_mcp_tools(server, outcome)))
                if its_tools and (text := well_formed(outcome.instructions).strip()):
                    self.instructions.append(
                        f"The MCP server {server.config.name} describes its tools as follows. This "
                        f"is not from the user.\n{truncate_middle(text, MAX_INSTRUCTIONS)}"
                    )
        return as_tools(mcp_tools, self._host)

    def start(
        self, configs: Sequence[ServerConfig]
    ) -> list[tuple[McpServer, ServerInventory | ToolError]]:
        servers = [McpServer(config, self._host, self._children) for config in configs]
        self._servers += servers
        pool = ThreadPoolExecutor(MAX_SERVERS)
        try:
            return list(zip(servers, pool.map(self._try_start, servers), strict=True))
        finally:
            pool.shutdown(wait=False)  # After an exception, `close` releases the threads.

    def close(self) -> None:
        with self._children, ThreadPoolExecutor(MAX_SERVERS) as pool:
            list(pool.map(McpServer.close, self._servers))

    def _try_start(self, server: McpServer) -> ServerInventory | ToolError:
        try:
            return server.start(self._startup_cancel)
        except ToolError as error:
            return error


def select_servers(
    configs: Iterable[ServerConfig], allows: Allows
) -> tuple[list[ServerConfig], list[ServerConfig]]:
    """The entries to start, and those declined. The user's entry replaces a declined one."""
    chosen: dict[str, ServerConfig] = {}
    declined = []
    for config in reversed(list(configs)):
        if config.name in chosen:
            continue
        if config.source.trusted or config.disabled or allows(config):
            chosen[config.name] = config
        else:
            declined.append(config)
    return [config for _, config in sorted(chosen.items()) if not config.disabled], declined
