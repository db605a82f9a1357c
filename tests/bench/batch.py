"""How close a batch comes to the ideal time, and whether the driver's memory grows with its size.

Each task is three model replies of a second each, a clone, a sandbox, and a check before and after.
`python3 -m tests.bench.batch 20 40` tries other numbers of tasks than 200 and 2,000.
"""

import ctypes
import json
import math
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from tests.bench._rig import Rig, print_table
from tests.support.model import ScriptedModel, calls, says
from tests.support.program import EXECUTABLE

JOBS = 32
CHECK = "--check", "grep two a.txt"
PR_SET_CHILD_SUBREAPER = 36
STEPS = (calls("bash", command="cat a.txt"), calls("bash", command="echo two >>a.txt"), says("Ok."))


def reply(request):
    time.sleep(1)
    return STEPS[len(request.results)]


def descendants_cpu_seconds():
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def peak_megabytes(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    fields = dict(line.split(":", 1) for line in lines)
    return int(fields.get("VmHWM", "0").split()[0]) / 1024


def measure(folder, count):
    rig = Rig(folder / str(count))
    (rig.project / "a.txt").write_text("one\n")
    setup = "git init -q; git add -A; git -c user.name=a -c user.email=a@localhost commit -qm a"
    subprocess.run(setup, shell=True, cwd=rig.project, check=True)
    tasks = (json.dumps({"id": f"t{n}", "prompt": f"Add line {n}."}) + "\n" for n in range(count))
    (rig.folder / "tasks.jsonl").write_text("".join(tasks))
    argv = [EXECUTABLE, "batch", "tasks.jsonl", "--repo", "project", "--out", "out"]
    argv += [*CHECK, "-j", str(JOBS)]
    with ScriptedModel() as model:
        model.always(reply)
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        start, before = time.perf_counter(), descendants_cpu_seconds()
        driver = subprocess.Popen(argv, env=rig.env | model.env, cwd=rig.folder, **quiet)
        memory = 0
        while driver.poll() is None:
            memory = max(memory, peak_megabytes(driver.pid))
            time.sleep(0.05)
        seconds = time.perf_counter() - start
        cpu = descendants_cpu_seconds() - before
        assert driver.returncode == 0 and len(model.requests) == count * len(STEPS)
        alone = [EXECUTABLE, "code", "-p", "Add a line.", "--sandbox", "--no-apply", *CHECK]
        subprocess.run(alone, env=rig.env | model.env, cwd=rig.project, check=True, **quiet)
        cpu_alone = descendants_cpu_seconds() - before - cpu
    ideal = float(math.ceil(count / JOBS) * len(STEPS))
    cpu_limit = cpu / len(os.sched_getaffinity(0))
    bound = "the model" if ideal > cpu_limit else "the CPU"
    ratio = f"{seconds / max(ideal, cpu_limit):.2f}"
    each = f"{cpu / count:.2f}", f"{cpu_alone:.2f}"
    return f"{count:,}", seconds, ideal, cpu_limit, bound, ratio, *each, memory


if __name__ == "__main__":
    # The CPU time of an orphan would not be counted otherwise.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    columns = "Tasks", "Time, s", "Ideal, s", "CPU's limit, s", "Bound by", "Time over that bound"
    columns += "CPU for a task, s", "For `code` alone, s", "Driver's peak memory, MiB"
    with tempfile.TemporaryDirectory() as scratch:
        sizes = map(int, sys.argv[1:] or (200, 2000))
        print_table(columns, *(measure(Path(scratch), count) for count in sizes))
