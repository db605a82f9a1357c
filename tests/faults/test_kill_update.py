import os
import random
import time

import pytest

from tests.install.project import CURRENT, NAME, NEW, Releases, put_in_place, shared_project, update

pytestmark = pytest.mark.xdist_group("install")

ROUNDS = int(os.environ.get("KILL_ROUNDS", 8))


@pytest.mark.parametrize("flag", ["--force", "--rollback"])
def test_a_kill_leaves_one_whole_version_or_the_other(program, tmp_path_factory, flag):
    project, chance = shared_project(tmp_path_factory.getbasetemp()), random.Random(4)
    old, new = (project.release(version)[NAME] for version in (CURRENT, NEW))
    put_in_place(program, old)
    stage, previous = (program.executable.with_name(f".{NAME}.{n}") for n in ("stage", "previous"))
    with Releases(project) as releases:
        program.env["AMPLIFIER_AGENT_RELEASES"] = releases.url
        duration = None
        for _ in range(ROUNDS + 1):
            put_in_place(program, old)
            previous.write_bytes(new)
            child = program.start("update", flag)
            # Kills are aimed at the part that writes.
            while not stage.exists() and child.poll() is None:
                time.sleep(0.001)
            began = time.monotonic()
            if duration:
                time.sleep(chance.uniform(0, duration))
                child.kill()
            child.communicate()
            duration = duration or time.monotonic() - began
            assert {program.executable.read_bytes(), previous.read_bytes()} <= {old, new}
            assert update(program, "--force")["action"] == "updated"
            assert program.executable.read_bytes() == new
            assert set(program.executable.parent.iterdir()) == {program.executable, previous}
