"""Billed tokens for scripted tasks, against release 1.0.0 or the executable that is named.

Both executables get the same calls, so steps that a real model would save are not counted.
"""

import hashlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.bench._rig import print_table
from tests.support.model import ScriptedModel, calls, says
from tests.support.program import EXECUTABLE, ROOT, Program

RELEASE_COMMIT = "b6ae722"
TARGET = 0.6
# Anthropic's prices as multiples of an uncached input token, and the rules of its cache.
CACHE_READ, CACHE_WRITE, OUTPUT = 0.1, 1.25, 5
MIN_CACHED_TOKENS, LOOKBACK_BLOCKS = 1024, 20
BYTES_PER_TOKEN = 4

MODULES, FUNCTIONS = 20, 15
RUN_TESTS = calls("bash", command="python3 -B -m unittest -v")


class Bill:
    """Prices requests as if none of them came after the cache had expired."""

    def __init__(self):
        self.tokens = 0.0
        self._cached = set()

    def add(self, request, reply):
        digest, prefixes, size = hashlib.sha256(request.body["model"].encode()), [], 0
        for block in request.cacheable_blocks:
            digest.update(block.encode())
            size += len(block) / BYTES_PER_TOKEN
            prefixes.append((digest.digest(), size))
        marks = [n for n in request.cache_breakpoints if prefixes[n][1] >= MIN_CACHED_TOKENS]
        near = (p for n in marks for p in prefixes[max(n + 1 - LOOKBACK_BLOCKS, 0) : n + 1])
        read = max((tokens for key, tokens in near if key in self._cached), default=0)
        cached = max((prefixes[n][1] for n in marks), default=0)
        self._cached.update(prefixes[n][0] for n in marks)
        self.tokens += CACHE_READ * read + CACHE_WRITE * (cached - read) + (size - cached)
        self.tokens += OUTPUT * len(json.dumps(reply.blocks)) / BYTES_PER_TOKEN


def make_project(program, bugs=()):
    """A git repository with 300 unit tests. Each module in `bugs` has one wrong function."""
    program.write("AGENTS.md", "Run `python3 -m unittest -v` before you finish.\n")
    program.write("shop/money.py", "def to_cents(amount):\n    return round(amount * 100)\n")
    program.write("tests/__init__.py", "")
    for module in range(MODULES):
        source = "from shop.money import to_cents\n\n\ndef base():\n    return to_cents(1)\n"
        tests = f"import unittest\n\nfrom shop import region{module}\n\n\n"
        tests += "class Prices(unittest.TestCase):\n"
        for n in range(FUNCTIONS):
            sign = "-" if module in bugs and n == 7 else "+"
            source += (
                f'\n\ndef price_{n}(quantity):\n    """The price of product {n}, with its fee."""\n'
                f"    return quantity * base() {sign} {n}\n"
            )
            tests += (
                f"    def test_price_{n}(self):\n"
                f"        self.assertEqual(region{module}.price_{n}(2), {200 + n})\n\n"
            )
        program.write(f"shop/region{module}.py", source)
        program.write(f"tests/test_region{module}.py", tests)
    commit = "git -c user.name=bench -c user.email=bench@example.invalid commit -qm Start"
    subprocess.run(
        f"git init -q && git add . && {commit}", shell=True, cwd=program.project, check=True
    )


def read(module):
    return calls("read_file", file_path=f"shop/region{module}.py")


def edit(path, old, new):
    return calls("edit_file", file_path=path, old_string=old, new_string=new, replace_all=True)


def fix(module):
    return edit(f"shop/region{module}.py", "base() - 7", "base() + 7")


def together(replies):
    first, *others = replies
    return sum(others, first)


def noisy_tests(program, turn):
    make_project(program, bugs := (3, 11, 17))
    steps = RUN_TESTS, together(map(read, bugs)), together(map(fix, bugs)), RUN_TESTS
    turn("Fix the failing tests.", *steps, failing=bugs)


def rename(program, turn):
    make_project(program)
    search = calls("grep", pattern="to_cents", output_mode="content")
    paths = ["shop/money.py", *(f"shop/region{module}.py" for module in range(MODULES))]
    steps = [search]
    for batch in (paths[:7], paths[7:14], paths[14:]):
        steps.append(together(calls("read_file", file_path=path) for path in batch))
        steps.append(together(edit(path, "to_cents", "in_cents") for path in batch))
    turn("Rename to_cents to in_cents everywhere.", *steps, search, RUN_TESTS)


def long_debugging(program, turn):
    make_project(program, bugs := (2, 9, 14))
    for number, module in enumerate(bugs):
        probe = f"python3 -B -c 'from shop.region{module} import *; print(base(), price_7(2))'"
        steps = (
            RUN_TESTS,
            read(module),
            calls("read_file", file_path=f"tests/test_region{module}.py"),
            calls("read_file", file_path="shop/money.py"),
            calls("bash", command=probe),
            read(module),
            fix(module),
            calls("bash", command=f"python3 -B -m unittest -v tests.test_region{module}"),
            calls("bash", command="git diff"),
        )
        turn(f"Prices in region {module} are wrong. Find out why.", *steps, failing=bugs[number:])
        if number == 0:
            program.write("AGENTS.md", "Run all tests before you finish. Keep diffs small.\n")


def billed(task, executable):
    """Fails unless the task's failures reach the model and its work leaves the tests passing."""
    bill = Bill()
    with (
        tempfile.TemporaryDirectory() as folder,
        Program(Path(folder)) as program,
        ScriptedModel() as model,
    ):
        program.executable = executable
        program.env |= model.env

        def turn(prompt, *steps, failing=()):
            replies, start = [*steps, says("Done, and the tests confirm it.")], len(model.requests)
            model.script(*replies)
            result = program("run", "-y", "--quiet", "--session-id", "s", "--resume", prompt)
            assert result.returncode == 0, result.stderr
            for request, reply in zip(model.requests[start:], replies, strict=True):
                bill.add(request, reply)
            output = model.requests[start + 1].results[-1]
            assert output.count("AssertionError: 193 != 207") == len(failing), output
            for module in failing:
                assert f"FAIL: test_price_7 (tests.test_region{module}." in output, output

        task(program, turn)
        tests = [sys.executable, "-B", "-m", "unittest"]
        subprocess.run(tests, cwd=program.project, check=True, capture_output=True)
        assert (
            task is not rename or "in_cents" in (program.project / "shop/region19.py").read_text()
        )
    return bill.tokens


def build_release():
    folder = ROOT / ".build" / f"release-{RELEASE_COMMIT}"
    if not (executable := folder / "dist/amplifier-agent").exists():
        archive = subprocess.run(
            ["git", "archive", RELEASE_COMMIT], cwd=ROOT, stdout=subprocess.PIPE, check=False
        )
        if archive.returncode:
            sys.exit("Name the release's executable: python3 build.py bench cost PATH")
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        subprocess.run([sys.executable, "build.py"], cwd=folder, check=True)
    return executable


def main(release):
    tasks = {
        "A noisy test suite": noisy_tests,
        "A rename over 21 files": rename,
        "Debugging, with two resumes": long_debugging,
    }
    rows = [(name, billed(task, release), billed(task, EXECUTABLE)) for name, task in tasks.items()]
    rows.append(("All three", sum(row[1] for row in rows), sum(row[2] for row in rows)))
    print_table(
        ("Billed tokens", "Release", "Now", "Ratio"),
        *((name, f"{old:,.0f}", f"{new:,.0f}", f"{new / old:.2f}") for name, old, new in rows),
    )
    if rows[-1][2] > TARGET * rows[-1][1]:
        sys.exit(f"The total is over the target of {TARGET} times the release's.")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else build_release())
