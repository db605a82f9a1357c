"""awm in a repository of 50,000 files, and with 10,000 receipts."""

import json
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from amplifier_agent.awm import plans
from amplifier_agent.awm.project import Project
from amplifier_agent.awm.settings import AwmSettings
from tests.awm.workspace import Workspace, check, task
from tests.bench._rig import Rig, medians, print_table
from tests.support.program import EXECUTABLE, Program

ROUNDS = 15


def repository(folder, env, files):
    folder.mkdir()
    program = Program(folder)
    program.env |= env
    awm = Workspace(program)
    awm.git("init", "-q")
    awm.git("config", "gc.auto", "0")
    awm.checks(check("unit", select={"changed_paths_any": ["src/**"]}))
    for number in range(files):
        awm.write(f"src/{number // 1000}/{number // 50}/{number}.py", f"{number % 100}\n")
    time.sleep(1.1)  # Git reads again any file that is as young as its index.
    awm.commit()
    awm.open()
    awm.write("src/new.py", "new\n")
    awm.verify()
    assert awm.done()["accepted"]
    return awm


def add_receipts(awm, count):
    """Copies of the real one, each with a plan and a run."""
    with Project(AwmSettings({}, str(awm.root))).store(write=True) as store:
        receipt, baseline = store.receipt(awm.receipt), store.baseline(awm.receipt)
        run = {key: value for key, value in store.run(1).items() if key != "run_id"}
        for number in range(count - 1):
            own = {"receipt_id": f"receipt-{number:024x}", "task_text": f"Mend part {number} " * 5}
            store.save_receipt(receipt | own, baseline)
            tasks = [task(f"step-{step}", "complete") for step in range(5)]
            store.save_plan(plans.merge(plans.new_plan(own["receipt_id"]), {}, tasks))
            store.add_run(run | own)
    assert json.loads(awm.raw("fetch", f"--key=run:{count}").stdout)["result"]["items"]
    return awm


def elapsed(awm, *argv):
    argv = [word.replace("RECEIPT", awm.receipt) for word in map(str, argv)]
    start = time.perf_counter()
    subprocess.run(argv, cwd=awm.root, env=awm.program.env, check=True, stdout=subprocess.DEVNULL)
    return (time.perf_counter() - start) * 1000


def main(folder):
    env = Rig(folder).env
    large, empty = repository(folder / "large", env, 50_000), repository(folder / "empty", env, 0)
    rows = []
    for name, flags in {
        "context": "--task-text=Another",
        "verify --dry-run": "--receipt-id=RECEIPT",
        "done": "--receipt-id=RECEIPT --outcome=Done --scope-mode=strict --exit-code",
    }.items():
        argv = [EXECUTABLE, "awm", *name.split(), *flags.split()]
        ours, least, git = medians(
            ROUNDS,
            partial(elapsed, large, *argv),
            partial(elapsed, empty, *argv),
            partial(elapsed, large, "git", "status"),
        )
        rows.append((f"`{name}`", ours, least, git, 2 * git + least))
    print_table(("Command, ms", "50,000 files", "Empty", "`git status`", "Target"), *rows)

    many, few = (add_receipts(repository(folder / str(n), env, 0), n) for n in (10_000, 10))
    rows = []
    for name in ("history", "history --query absent", "history --entity work --scope current"):
        argv = [EXECUTABLE, "awm", *name.split()]
        slow, fast = medians(ROUNDS, partial(elapsed, many, *argv), partial(elapsed, few, *argv))
        rows.append((f"`{name}`", slow, fast, 2 * fast))
    print_table(("Command, ms", "10,000 receipts", "10 receipts", "Target"), *rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
