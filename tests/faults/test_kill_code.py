"""SIGKILL at seeded moments of a task. Its journal must still give a true trajectory."""

import json
import os
import random
import subprocess
import time

from tests.code.harbor import accepted
from tests.support.model import calls
from tests.support.program import wait_for

ROUNDS = int(os.environ.get("KILL_ROUNDS", 4))


def test_the_journal_of_a_killed_run_has_all_that_the_model_was_sent(program, model):
    chance = random.Random(5)
    model.always(calls("todo", action="create", todos=["x" * 5000]))
    for number in range(ROUNDS):
        task, target = f"Task {number}.", program.folder / f"{number}.json"

        def sent(task=task):
            return [request for request in model.requests if request.user_texts == [task]]

        model.requests.clear()
        flags = ("--max-turns", 9999, "--trajectory", target)
        child = program.start("code", "-p", task, *flags, stdout=subprocess.DEVNULL)
        wait_for(sent)
        time.sleep(chance.uniform(0, 0.05))
        child.kill()
        child.communicate()
        journal = max(program.agent_home.glob("journals/*"))
        with journal.open("ab") as file:
            file.write(b'{"time":"2'[: chance.randrange(10)])

        assert program("sessions", "export", journal, "-o", target).returncode == 0

        trajectory = accepted(target) if number < 2 else json.loads(target.read_bytes())
        assert trajectory["extra"]["terminal"] == {"status": "unfinished"}
        assert trajectory["steps"][0]["message"] == task
        answered = [step for step in trajectory["steps"] if "observation" in step]
        assert len(answered) >= len(sent()[-1].results)
