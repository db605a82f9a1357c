"""SIGKILL at seeded moments of an apply. It can always be finished or undone."""

import os
import random
import time

from tests.checks.desk import desk_of, shell, snapshot
from tests.checks.edits import random_edits
from tests.support.program import wait_for

ROUNDS = int(os.environ.get("KILL_ROUNDS", 6))
MANY = "mkdir -p many; for n in $(seq 150); do echo $n {} >many/$n; done"


def test_a_killed_apply_is_finished_or_undone():
    chance = random.Random(8)
    with desk_of("root" if os.geteuid() == 0 else "") as desk:
        desk.sh(random_edits(chance, 60) + "\n" + MANY.format("old"))
        before = snapshot(desk.project)
        session = desk.code(shell(random_edits(chance, 40)), shell(MANY.format("new"))).session
        after = snapshot(desk.project)
        (record,) = desk.program.agent_home.glob("state/workspaces/*/sessions/*/patches/1/*.json")
        caught = 0
        for _ in range(ROUNDS):
            is_applied = snapshot(desk.project) == after
            child = desk.start("sessions", "apply", session, *["--undo"] * is_applied)
            wait_for(
                lambda child=child: '"partial"' in record.read_text() or child.poll() is not None
            )
            time.sleep(chance.uniform(0, 0.05))
            child.kill()
            child.wait()
            if '"partial"' in record.read_text():
                caught += 1
                assert "cut short" in desk.code().stderr
            undo = chance.random() < 0.5
            assert desk("sessions", "apply", session, *["--undo"] * undo).returncode == 0
            assert snapshot(desk.project) == (before if undo else after)
        assert caught
