import os
import random
import shutil
import time

from tests.admin.old_layouts import LEGACY, contents, migrate, other_file_system

ROUNDS = int(os.environ.get("KILL_ROUNDS", 8))


def start(program):
    """Returns once the work has begun, so that kills do not all land in start-up."""
    child = program.start("migrate")
    while not (program.agent_home / ".migration.lock").exists() and child.poll() is None:
        time.sleep(0.001)
    return child


def test_a_killed_migration_is_finished_by_the_next(program):
    chance = random.Random(4)
    sessions = {f"{n}/{name}": chance.randbytes(2000) for n in range(20) for name in "ab"}
    with other_file_system(program.home) as root:
        program.env["XDG_STATE_HOME"] = str(root)
        duration = None
        for _ in range(ROUNDS + 1):
            shutil.rmtree(program.agent_home, ignore_errors=True)
            for name, data in sessions.items():
                program.write(root / "amplifier-agent/sessions" / name, data)
            child, began = start(program), time.monotonic()
            if duration:
                time.sleep(chance.uniform(0, duration))
                child.kill()
            child.communicate()
            duration = duration or time.monotonic() - began
            outcome = migrate(program)
            assert [step["collided"] for step in outcome.values()] == [0, 0]
            stored = {name: data for name, data in contents(program.agent_home).items() if data}
            assert stored == {f"{LEGACY}/{name}": data for name, data in sessions.items()}
            assert not list(root.iterdir())
