import json
import sys
from pathlib import Path

import pytest

from tests.support.model import says
from tests.support.program import is_running

SERVERS = Path(__file__).parent / "servers"


class Mcp:
    """Declares servers for `agent`, and tells what the quirky ones saw."""

    def __init__(self, agent):
        self.agent = agent
        self.own_file = agent.program.home / ".amplifier/mcp.json"
        self.project_file = agent.program.project / ".amplifier/mcp.json"
        self._record = agent.program.folder / "record.jsonl"

    def quirky(self, *names, **habits):
        habits = {"record": str(self._record), **habits}
        if names:
            habits["tools"] = [{"name": name} for name in names]
        script = str(SERVERS / "quirky.py")
        return {"command": sys.executable, "args": ["-ISXutf8", script, json.dumps(habits)]}

    def declare(self, path=None, /, **servers):
        return self.agent.program.write(path or self.own_file, json.dumps({"mcpServers": servers}))

    def turn(self, *replies, flags=(), **options):
        """A turn that succeeds. The result also has `request`, `tools` and `results`."""
        self.agent.model.script(*replies, says("Done."))
        result = self.agent.run(*flags, **options)
        assert result.error is None, result.error
        result.request = self.agent.model.requests[-1]
        result.tools = [name for name in result.request.tools if name.startswith("mcp_")]
        result.results = result.request.results
        return result

    def recorded(self, key):
        lines = self._record.read_text().split("\n")[:-1] if self._record.exists() else []
        return [entry[key] for entry in map(json.loads, lines) if key in entry]

    def forget(self):
        self._record.unlink(missing_ok=True)

    def running(self):
        return list(filter(is_running, self.recorded("pid")))


@pytest.fixture
def mcp(agent):
    mcp = Mcp(agent)
    yield mcp
    assert not mcp.running()
