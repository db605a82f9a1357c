"""What a sandbox adds to a turn of one step, and how fast many new files come back."""

import shutil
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
    """The time of `cp -a`, and that of removing the copy."""
    return milliseconds("cp", "-a", source, target), milliseconds("rm", "-r", target)


def turn(folder, files):
    rig, model = Rig(folder / str(files)), InstantModel("echo {} >>0/0")
    fill(rig.project, files)
    subprocess.run(["git", "init", "-q"], cwd=rig.project, check=True)
    plain, sandboxed, checked, copy = medians(
        ROUNDS,
        lambda: rig.run(TASK, model, steps=1).milliseconds,
        lambda: rig.run([*TASK, "--sandbox"], model, steps=1).milliseconds,
        lambda: rig.run([*TASK, "--sandbox", "--check", "true"], model, steps=1).milliseconds,
        lambda: sum(copy_time(rig.project, rig.folder / "copy")),
    )
    assert len((rig.project / "0/0").read_text().splitlines()) == 50 + 3 * (ROUNDS + 1)
    # The model, the baseline and the checks each get a copy.
    return f"{files:,}", plain, sandboxed, checked, copy, f"{(checked - 3 * copy) / plain:.2f}"


def ignored_files(folder, files):
    """From the model's last request to the end of the run, less the same with nothing to do."""
    rig, source = Rig(folder / "ignored"), folder / "ignored/source"
    fill(source, files)
    subprocess.run("git init -q; echo out >.gitignore", shell=True, cwd=rig.project, check=True)

    def ending(model):
        run = rig.run([*TASK, "--sandbox", "--expose", source], model, steps=1)
        return time.perf_counter() * 1000 - run.arrivals[-1]

    def bring_back():
        spent = ending(copying) - ending(idle)
        assert sum(path.is_file() for path in rig.project.glob("out/*/*")) == files
        shutil.rmtree(rig.project / "out")
        return spent

    copying, idle = InstantModel(f"cp -r {source} out"), InstantModel()
    ours, copy = medians(3, bring_back, lambda: copy_time(source, rig.folder / "copy")[0])
    return f"{files:,}", ours, copy, f"{ours / copy:.2f}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        columns = "Files", "Plain, ms", "`--sandbox`, ms", "and `--check true`, ms"
        columns += "`cp -a` and `rm -r`, ms", "Checked less three copies, in plain turns"
        print_table(columns, *(turn(Path(scratch), files) for files in (100, 10_000)))
        columns = "New ignored files", "Brought back, ms", "`cp -a`, ms", "Ratio"
        print_table(columns, ignored_files(Path(scratch), 50_000))
