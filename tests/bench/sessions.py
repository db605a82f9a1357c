"""Listing 10,000 sessions, and exporting a long one."""

import json
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

from tests.bench._rig import Rig, medians, print_table
from tests.support.program import EXECUTABLE

SESSIONS, WORKSPACES, STEPS = 10_000, 100, 1000


def store(home, workspace, name, steps):
    folder = home / ".amplifier-agent/state/workspaces" / workspace / "sessions" / name
    folder.mkdir(parents=True)
    messages = [{"role": "user", "content": "Find out why the nightly build fails. " * 20}]
    for number in range(steps):
        call = {"type": "tool_call", "id": f"c{number}", "name": "bash", "input": {"command": "ls"}}
        messages.append({"role": "assistant", "content": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": "a line\n" * 200})
    (folder / "transcript.jsonl").write_text("".join(json.dumps(m) + "\n" for m in messages))
    metadata = {"format": 1, "cwd": f"/src/{workspace}", "model": "anthropic/claude-sonnet-5-5"}
    (folder / "metadata.json").write_text(json.dumps(metadata))


def main(folder):
    rig = Rig(folder)
    home = Path(rig.env["HOME"])
    for number in range(SESSIONS - 1):
        store(home, f"project-{number % WORKSPACES}", str(uuid.uuid4()), steps=2)
    store(home, "project-0", "long", STEPS)

    def timing(arguments, word, count):
        def measure():
            start = time.perf_counter()
            output = subprocess.check_output([EXECUTABLE, *arguments.split()], env=rig.env)
            elapsed = (time.perf_counter() - start) * 1000
            assert output.count(word) == count
            return elapsed

        return measure

    cases = [
        ("sessions list", b"/src/", SESSIONS),
        ("sessions list --json", b"/src/", SESSIONS),
        ("sessions list --limit 20", b"/src/", 20),
        ("sessions export long --format html", b"<details", STEPS),
    ]
    times = medians(7, *(timing(*case) for case in cases))
    heading = f"{SESSIONS:,} sessions; `long` has {STEPS:,} calls"
    rows = [(f"`{case[0]}`", took) for case, took in zip(cases, times, strict=True)]
    print_table((heading, "ms"), *rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
