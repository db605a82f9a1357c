"""What a sandbox adds to a turn of one step, and how fast many new files come back."""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tests.bench._rig import InstantModel, Rig, medians, print_table
from tests.support.program import EXECUTABLE

TASK = [EXECUTABLE, "code", "-p", "hi"]
ROUNDS = 5


def fill(folder, files):
    for number in range(files):
        (folder / str(number // 100)).mkdir(parents=True, exist_ok=True)
        (folder / f"{number // 100}/{number % 100}").write_text(f"text {number}\n" * 50)


def milliseconds(*argv):
    start = time.perf_counter()
    subprocess.run(argv, check=True)
    return (time.perf_counter() - start) * 1000


def copy_time(source, target):
    return milliseconds("cp", "-a", source, target) + milliseconds("rm", "-r", target)


def turn(folder, files):
    rig, model = Rig(folder / str(files)), InstantModel("echo {} >>0/0")
    fill(rig.project, files)
    subprocess.run(["git", "init", "-q"], cwd=rig.project, check=True)
    sandbox, check = [*TASK, "--sandbox"], ["--check", "true"]
    overlay = {"AMPLIFIER_AGENT_MAX_COPIED_FILES": "0"}
    plain, sandboxed, checked, uncopied, copy = medians(
        ROUNDS,
        lambda: rig.run(TASK, model, steps=1).milliseconds,
        lambda: rig.run(sandbox, model, steps=1).milliseconds,
        lambda: rig.run(sandbox + check, model, steps=1).milliseconds,
        lambda: rig.run(sandbox + check, model, steps=1, **overlay).milliseconds,
        lambda: copy_time(rig.project, rig.folder / "copy"),
    )
    assert len((rig.project / "0/0").read_text().splitlines()) == 50 + 4 * (ROUNDS + 1)
    # The model, the baseline and the checks each get a copy.
    ratios = f"{uncopied / plain:.2f}", f"{(checked - 3 * copy) / plain:.2f}"
    return f"{files:,}", plain, sandboxed, checked, uncopied, copy, *ratios


def ignored_files(folder, files):
    """From the model's last request until the last file is in the project, and until the run ends.

    Each round has its own folders, since ext4 is slow to make files where many were just deleted.
    """
    fill(source := folder / "source", files)
    model, clock_offset = InstantModel(f"cp -r {source} out"), time.time() - time.perf_counter()

    def one_round():
        rig = Rig(Path(tempfile.mkdtemp(dir=folder)))
        subprocess.run("git init -q; echo out >.gitignore", shell=True, cwd=rig.project, check=True)
        asked = rig.run([*TASK, "--sandbox", "--expose", source], model, steps=1).arrivals[-1]
        ended = time.perf_counter() * 1000
        made = [path.stat().st_ctime for path in rig.project.glob("out/*/*")]
        assert len(made) == files
        copy = milliseconds("cp", "-a", source, rig.folder / "copy")
        return (max(made) - clock_offset) * 1000 - asked, ended - asked, copy

    rounds = [one_round() for _ in range(ROUNDS)]
    back, end, copy = (statistics.median(column) for column in zip(*rounds, strict=True))
    return f"{files:,}", back, end, copy, f"{back / copy:.2f}", f"{end / copy:.2f}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        columns = "Files", "Plain, ms", "`--sandbox`, ms", "and `--check true`, ms"
        columns += "The same with no copies, ms", "`cp -a` and `rm -r`, ms"
        columns += "With no copies, in plain turns", "Checked less three `cp -a`, in plain turns"
        print_table(columns, *(turn(Path(scratch), files) for files in (100, 10_000)))
        columns = "New ignored files", "In the project, ms", "Sandbox deleted, ms", "`cp -a`, ms"
        columns += "The first over `cp -a`", "The second"
        print_table(columns, ignored_files(Path(scratch), 50_000))
