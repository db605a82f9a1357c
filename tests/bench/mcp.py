"""What MCP servers add to a turn. They are small Python scripts, whose own start is included."""

import statistics
import tempfile
import time
from pathlib import Path

from tests.mcp_client.conftest import Mcp
from tests.support.agent import Agent
from tests.support.model import ScriptedModel, calls
from tests.support.program import Program

ROUNDS = 9
CASES = [(0, 0), (1, 0), (8, 0), (1, 100)]


def milliseconds(servers, call_count):
    with (
        tempfile.TemporaryDirectory() as folder,
        Program(Path(folder)) as program,
        ScriptedModel() as model,
    ):
        program.env |= model.env
        mcp = Mcp(Agent(program, model))
        if servers:
            mcp.declare(**{f"s{number}": mcp.quirky() for number in range(servers)})
        call = calls("mcp_s0_act")
        replies = [call._replace(blocks=call.blocks * call_count)] if call_count else []
        times = []
        for _ in range(ROUNDS):
            start = time.perf_counter()
            turn = mcp.turn(*replies)
            times.append(time.perf_counter() - start)
            assert (len(turn.tools), len(turn.results)) == (servers, call_count)
        return statistics.median(times) * 1000


if __name__ == "__main__":
    print("| stdio servers | Calls | Whole turn, median ms |\n|---|---|---|")
    for case in CASES:
        print(f"| {case[0]} | {case[1]} | {milliseconds(*case):.0f} |")
