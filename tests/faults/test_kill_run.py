"""SIGKILL at seeded moments of a turn. Whatever the model was sent must be there on resuming."""

import os
import random
import signal
import threading
import time

import pytest

from tests.support.model import calls, says
from tests.support.program import wait_for

KILLS = 10 * int(os.environ.get("KILL_ROUNDS", 3))
KILLS_PER_SESSION = 10
RESUME = ("--session-id", "s", "--resume")
OLD, NEW = "old\n" * 20_000, "new\n" * 20_000


def sent(request):
    """The history without the cache marks, which move."""
    blocks = [block for message in request.body["messages"] for block in message["content"]]
    return [{k: v for k, v in block.items() if k != "cache_control"} for block in blocks]


def working_in(folder):
    def cwd(pid):
        try:
            return os.readlink(f"/proc/{pid}/cwd")
        except OSError:
            return None

    return [pid for pid in os.listdir("/proc") if pid.isdigit() and cwd(pid) == str(folder)]


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="needs /proc to look for processes")
@pytest.mark.parametrize("seed", range(KILLS // KILLS_PER_SESSION))
def test_a_killed_turn_loses_nothing(agent, program, model, seed):
    chance = random.Random(seed)
    file = program.write("file", OLD)
    asked = threading.Semaphore(0)
    steps = [
        says("Working.") + calls("bash", command="sleep 600 & echo started"),
        calls("edit_file", file_path="file", old_string="old", new_string="new", replace_all=True),
        calls("read_file", file_path="file", limit=2) + calls("read_file", file_path=".", limit=1),
        calls("edit_file", file_path="file", old_string="new", new_string="old", replace_all=True),
    ]

    def step(request):
        asked.release()
        return steps[len(model.requests) % len(steps)]

    model.always(step)
    for number in range(KILLS_PER_SESSION):
        while asked.acquire(blocking=False):
            pass
        turn = agent.start(*RESUME, prompt=f"Prompt {number}.", stderr=None, start_new_session=True)
        requests = chance.randrange(5)
        for _ in range(requests):
            assert asked.acquire(timeout=60)
        time.sleep(chance.uniform(0, 0.01 if requests else 0.2))
        chance.choice([os.kill, os.killpg])(turn.pid, signal.SIGKILL)
        assert turn.wait() == -signal.SIGKILL
        assert file.read_text() in (OLD, NEW)
        wait_for(lambda: not working_in(program.project))

    model.always(says("Done."))
    assert agent.run(*RESUME, prompt="The last.").envelope["reply"] == "Done."
    whole = next(sent(r) for r in model.requests if "The last." in r.user_texts)
    assert all(whole[: len(blocks)] == blocks for blocks in map(sent, model.requests))
