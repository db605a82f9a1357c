"""A turn of one step with and without `--sandbox`, in a small project and a large one."""

import tempfile
from pathlib import Path

from tests.bench._rig import InstantModel, Rig, medians, print_table
from tests.support.program import EXECUTABLE

TASK = [EXECUTABLE, "code", "-p", "hi"]


def row(folder, files):
    rig, model = Rig(folder / str(files)), InstantModel("echo {} >>0/0")
    for number in range(files):
        (rig.project / str(number // 100)).mkdir(exist_ok=True)
        (rig.project / f"{number // 100}/{number % 100}").write_text("text\n")
    plain, sandboxed = medians(
        15,
        lambda: rig.run(TASK, model, steps=1).milliseconds,
        lambda: rig.run([*TASK, "--sandbox"], model, steps=1).milliseconds,
    )
    assert len((rig.project / "0/0").read_text().split()) == 1 + 2 * 16
    return f"{files:,}", plain, sandboxed, f"{sandboxed / plain:.2f}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        rows = (row(Path(scratch), files) for files in (100, 100_000))
        print_table(("Files", "Plain, ms", "With `--sandbox`, ms", "Ratio"), *rows)
