"""All the servers of a turn. They start side by side, and end side by side."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.processes import ProcessManager
from amplifier_agent.mcp.config import MAX_SERVERS, Entry, McpHost, read_entries
from amplifier_agent.mcp.files import McpFile
from amplifier_agent.mcp.offers import Offer, as_tools, offers_of
from amplifier_agent.mcp.server import Inventory, Server
from amplifier_agent.tools.base import Question, Tool, ToolError
from amplifier_agent.tools.time_limits import WAKE_SECONDS

Allows = Callable[[Question], bool]


class McpServers:
    def __init__(self, host: McpHost, cancel: CancelToken, detach: bool = False) -> None:
        self._host = host
        self._cancel = cancel
        self._children = ProcessManager(detach)
        self._servers: list[Server] = []

    def tools(self, files: Iterable[McpFile], allows: Allows) -> list[Tool]:
        """Start the servers of these files and of the host config. One that fails is left out."""
        entries, declined = choose(read_entries(files, self._host), allows)
        self._cancel.check()
        for entry in declined:
            self._host.warn(
                f"The MCP server {entry.name} was not started: it comes from the project's "
                f"{entry.source.path}, and needs approval."
            )
        offers: list[Offer] = []
        for server, outcome in self.start(entries):
            if isinstance(outcome, ToolError):
                self._host.warn(f"{outcome} The turn goes on without it.")
            else:
                offers += offers_of(server, outcome)
        return as_tools(offers, self._host)

    def start(self, entries: Sequence[Entry]) -> list[tuple[Server, Inventory | ToolError]]:
        servers = [Server(entry, self._host, self._children, self._cancel) for entry in entries]
        self._servers += servers
        pool = ThreadPoolExecutor(MAX_SERVERS)
        try:
            attempts = {pool.submit(_attempt, server): server for server in servers}
            while wait(attempts, WAKE_SECONDS).not_done:
                pass
            return [(server, attempt.result()) for attempt, server in attempts.items()]
        finally:
            pool.shutdown(wait=False)  # After a signal, `close` releases the threads.

    def close(self) -> None:
        with self._children, ThreadPoolExecutor(MAX_SERVERS) as pool:
            list(pool.map(Server.close, self._servers))


def choose(entries: Iterable[Entry], allows: Allows) -> tuple[list[Entry], list[Entry]]:
    """The entries to start, and those declined. A declined one leaves its name to the user's."""
    chosen: dict[str, Entry] = {}
    declined = []
    for entry in reversed(list(entries)):
        if entry.name in chosen:
            continue
        if entry.source.trusted or entry.disabled or allows(entry.question()):
            chosen[entry.name] = entry
        else:
            declined.append(entry)
    return [entry for _, entry in sorted(chosen.items()) if not entry.disabled], declined


def _attempt(server: Server) -> Inventory | ToolError:
    try:
        return server.start()
    except ToolError as error:
        return error
