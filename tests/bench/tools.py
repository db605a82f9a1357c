"""`grep` and `glob` over many files, with and without rg, and commands with huge output."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from tests.bench._rig import print_table
from tests.support.model import ScriptedModel, calls, says
from tests.support.program import EXECUTABLE

ROUNDS = 5
REAL_ROUNDS = 31
NEWEST_RG = str(EXECUTABLE.parents[1] / ".build/tools/ripgrep-newest/bin/rg")
SOURCE = "".join(f"def function_{n}(value):\n    return value + {n}\n\n" for n in range(40))
IGNORED = "*.pyc\n*.log\nbuild/\n/dist\n.env*\n**/cache/*.tmp\n*.py[od]\n!keep.log\n"
SEARCHES = {
    "`glob **/*7.py`": calls("glob", pattern="**/*7.py"),
    r"`grep needle_\d+`": calls("grep", pattern=r"needle_\d+"),
    "`grep -i NEEDLE`": calls("grep", pattern="NEEDLE", **{"-i": True}),
    r"`grep \d{5}` (no plain text)": calls("grep", pattern=r"\d{5}"),
}
REAL_SEARCHES = {
    r"`grep 'class \w+Timeout'`": calls("grep", pattern=r"class \w+Timeout"),
    "`grep -i deadlock`": calls("grep", pattern="deadlock", **{"-i": True}),
}
WITH_A_GLOB = {
    f"`grep getaddrinfo` in `{glob}`": calls("grep", pattern="getaddrinfo", glob=glob)
    for glob in ("*.py", "s*.py")
}

# A child's peak memory starts from its parent's size, so a small process stands between us.
MEASURED = """
import os, sys
pid = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ)
_, status, usage = os.wait4(pid, 0)
print(usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10))
sys.exit(bool(status))
"""


def one_call(call, project, path):
    """The tool's own milliseconds, and the peak MiB of the turn's largest process."""
    with ScriptedModel() as model:
        model.script(call, says("Done."))
        env = {**model.env, "PATH": path, "HOME": str(project.parent)}
        argv = [sys.executable, "-ISc", MEASURED, EXECUTABLE, "run", "-y", "Go."]
        argv += ["--output", "json", "--display", "ndjson"]
        done = subprocess.run(argv, env=env, cwd=project, capture_output=True, check=True)
        (result,) = model.requests[-1].blocks("tool_result")
        assert not result.get("is_error"), result
    events = [json.loads(line)["params"] for line in done.stderr.splitlines()]
    (milliseconds,) = (event["durationMs"] for event in events if "durationMs" in event)
    return milliseconds, float(done.stdout.split()[-1])


def medians(sample, rounds=ROUNDS):
    samples = [sample() for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def beside_rg(call, project, path):
    """`one_call`, then the milliseconds of the same search by rg alone, and the ratio."""
    (block,) = call.blocks
    given = block["input"]
    options = ["--files", "-g"] if block["name"] == "glob" else ["-ni" if "-i" in given else "-n"]
    argv = [f"{path}/rg", "--no-require-git", *options, given["pattern"]]
    argv += ["-g", given["glob"]] if "glob" in given else []
    ours, memory = one_call(call, project, path)
    start = time.perf_counter()
    subprocess.run(argv, cwd=project, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    theirs = (time.perf_counter() - start) * 1000
    return ours, memory, theirs, ours / theirs


def folder_of(folder, *programs):
    folder.mkdir()
    for name, target in programs:
        (folder / name).symlink_to(target)
    return str(folder)


def real_files(project, paths):
    """Up to 15,000 Python files, from the packages that were installed for the tests."""
    installed = EXECUTABLE.parents[1] / ".build"
    files = sorted(filter(Path.is_file, installed.rglob("*.py")))[:15_000]
    for file in files:
        (copy := project / file.relative_to(installed)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    for name, call in REAL_SEARCHES.items():
        yield search_row(name, f"{len(files):,} real ones", call, project, paths, REAL_ROUNDS)
    (project / ".gitignore").write_text(f"__pycache__/\n{IGNORED}")
    for folder in {project / file.relative_to(installed).parent for file in files}:
        (folder / "__pycache__").mkdir(exist_ok=True)
    for name, call in (REAL_SEARCHES | WITH_A_GLOB).items():
        yield search_row(name, "the same, with ignored folders", call, project, paths, REAL_ROUNDS)


def search_row(name, files, call, project, paths, rounds=ROUNDS):
    plain, *with_rg = paths.values()
    cells = medians(partial(one_call, call, project, plain))
    for path in with_rg:
        *figures, ratio = medians(partial(beside_rg, call, project, path), rounds)
        cells += [*figures, f"{ratio:.2f}"]
    return name, files, *cells


def main(scratch):
    project = scratch / "project"
    project.mkdir()
    (project / ".gitignore").write_text(IGNORED)
    paths = {"without rg": folder_of(scratch / "plain", ("python3", sys.executable))}
    units = ["ms without rg", "MiB"]
    for rg in filter(None, map(shutil.which, ("rg", NEWEST_RG))):
        version = subprocess.check_output([rg, "--version"], text=True).split()[1]
        if version not in paths:
            paths[version] = folder_of(scratch / version, ("python3", sys.executable), ("rg", rg))
            units += [f"ms with rg {version}", "MiB", "ms of rg itself", "Ratio"]
    rows, made = [], 0
    for count in (10_000, 100_000):
        for n in range(made, count):
            file = project / f"package{n // 1000}/module{n // 50}/file{n}.py"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(SOURCE + "needle_12345\n" * (n % 1000 == 999))
        made = count
        for name, call in SEARCHES.items():
            rows.append(search_row(name, f"{count:,} of 1.8 kB", call, project, paths))
    rows += real_files(scratch / "real", paths)
    print_table(("Search", "Files", *units), *rows)
    path = paths["without rg"] + os.pathsep + os.defpath
    floods = {
        f"{size} MB": calls("bash", command=f"yes | head -c {size}000000") for size in (10, 100)
    }
    rows = [
        (name, *medians(partial(one_call, call, project, path))) for name, call in floods.items()
    ]
    print_table(("Output of a command", "ms", "MiB"), *rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
