"""A turn at the usual size and at ten times it, and on each Python."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.bench._rig import FLOOR, InstantModel, Rig, medians, print_table
from tests.bench.turn import TURN
from tests.install.pythons import SUPPORTED, python
from tests.support.program import EXECUTABLE

# A child's peak counts from its parent's size, so the parent has to be small.
PEAK = """
import os, sys
usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)[2]
open(sys.argv[1], "w").write(str(usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10)))
"""


def measure(rig, model, argv, before=lambda: None):
    def milliseconds():
        before()
        return rig.run(argv, model).milliseconds

    (time,) = medians(7, milliseconds)
    before()
    rig.run([rig.python, "-ISc", PEAK, rig.folder / "peak", *argv], model)
    return time, (rig.folder / "peak").read_text()


def resuming(rig, model, count):
    folder = rig.folder / "home/.amplifier-agent/state/workspaces/w/sessions/s"
    folder.mkdir(parents=True, exist_ok=True)
    records = [{"role": "user", "content": "Work."}]
    for number in range(count // 2):
        call = {"type": "tool_call", "id": f"c{number}", "name": "bash", "input": {"command": "ls"}}
        records.append({"role": "assistant", "content": [call]})
        records.append({"role": "tool", "tool_call_id": f"c{number}", "content": "line\n" * 40})
    transcript = "".join(json.dumps(record) + "\n" for record in records)
    config = rig.folder / "config.json"  # Room for all of it, so that every message is sent.
    config.write_text('{"provider": {"config": {"context_window": 10000000}}}')
    argv = [*TURN, "--session-id", "s", "--resume", "--config", config]
    return measure(rig, model, argv, lambda: (folder / "transcript.jsonl").write_text(transcript))


def with_skills(rig, model, count):
    for number in range(count):
        path = rig.project / f".amplifier/skills/s{number:04}/SKILL.md"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(
            f"---\nname: s{number}\ndescription: Does job {number}.\n---\n" + "x" * 2000
        )
    return measure(rig, model, [*TURN[:-1], f"!amplifier:skill s{count - 1}"])


def on_python(folder, model, version):
    rig = Rig(folder / version, python(version))

    def first_start():
        shutil.rmtree(rig.env["HOME"], ignore_errors=True)
        return rig.run(TURN, model).milliseconds

    (first,) = medians(3, first_start)
    subprocess.run([EXECUTABLE, "prepare"], env=rig.env, check=True, capture_output=True)
    programs = (TURN, [rig.python, "-c", FLOOR])
    programs += ([EXECUTABLE, "version", "--json"], [rig.python, "-c", "pass"])
    turn, floor, probe, bare = medians(
        21, *(lambda argv=argv: rig.run(argv, model).milliseconds for argv in programs)
    )
    built = " (built the file)" * (version == "{}.{}".format(*sys.version_info))
    return version + built, first, turn, f"{turn / floor:.2f}", f"{probe / bare:.2f}"


def main(folder):
    rig, model = Rig(folder), InstantModel()
    print_table(
        ("A turn", "ms", "Peak MiB"),
        ("by itself", *measure(rig, model, TURN)),
        *((f"resuming {n:,} messages", *resuming(rig, model, n)) for n in (1000, 10_000)),
        *((f"running the last of {n:,} skills", *with_skills(rig, model, n)) for n in (100, 1000)),
    )
    print_table(
        ("Python", "First start, ms", "Later turns, ms", "Over the floor", "`version` over Python"),
        *(on_python(folder, model, version) for version in SUPPORTED),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
