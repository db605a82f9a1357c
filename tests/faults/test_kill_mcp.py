"""No MCP server survives a turn that is killed while its servers start, work or end."""

import os
import random
import time

from tests.mcp_client.conftest import Mcp
from tests.support.model import calls, says
from tests.support.program import wait_for


def test_no_server_survives_a_kill(agent, model):
    dice = random.Random(1)
    mcp = Mcp(agent)
    mcp.declare(**{name: mcp.quirky(stubborn=True) for name in "abc"})
    model.always(lambda request: says("Done.") if request.results else calls("mcp_a_act"))
    for _ in range(int(os.environ.get("KILL_ROUNDS", 4))):
        mcp.forget()
        child = agent.start()
        wait_for(lambda: mcp.recorded("pid"))
        time.sleep(dice.choice([0, 0.1, 2]) * dice.random())

        child.kill()
        child.wait()

        wait_for(lambda: not mcp.running())
