#!/usr/bin/env python3
"""Builds, tests and demonstrates amplifier-agent. Needs only Python; its tools go in .build/."""

import argparse
import fcntl
import hashlib
import importlib.util
import json
import marshal
import os
import shutil
import subprocess
import sys
import tempfile
import venv
import zipfile
from collections.abc import Callable
from pathlib import Path

if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit("build.py needs Python 3.10 or later.")

from amplifier_agent import __version__
from amplifier_agent.core.program import FLAGS, FRONT

ROOT = Path(__file__).resolve().parent
WORK = ROOT / ".build"
LOCKS = ROOT / ".locks"
DIST = ROOT / "dist"
EXECUTABLE = DIST / "amplifier-agent"

# Parts of the dependencies that nothing in the file imports.
UNUSED = ["*.dist-info", "bin", "__pycache__", "*.so", "_yaml", "cyaml.py", "py.typed"]
UNUSED += ["__main__.py", "_main.py", "launcher.py"]


def call(*argv: str | Path) -> None:
    if status := subprocess.call([str(word) for word in argv], cwd=ROOT):
        sys.exit(status)


def set_up(name: str, install: Callable[[Path, Path], None]) -> Path:
    """The folder that holds the packages of one lock file, installed on first use."""
    lock = LOCKS / f"{name}.txt"
    identity = lock.read_bytes() + f"{sys.version}{WORK.resolve()}".encode()
    folder = WORK.resolve() / f"{name}-{hashlib.sha256(identity).hexdigest()[:12]}"
    WORK.mkdir(exist_ok=True)
    with open(WORK / f"{name}.lock", "w") as guard:
        fcntl.flock(guard, fcntl.LOCK_EX)
        if not (folder / ".complete").exists():
            print(f"Installing the {name} packages...", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            install(folder, lock)
            (folder / ".complete").touch()
    return folder


def pip_install(python: Path, lock: Path, *options: str | Path) -> None:
    quiet = ("--quiet", "--disable-pip-version-check")
    call(python, "-I", "-m", "pip", "install", *quiet, "--no-deps", "-r", lock, *options)


def tools(name: str) -> Path:
    """The `bin` folder of a virtual environment with the tools of one lock file."""

    def install(folder: Path, lock: Path) -> None:
        if not importlib.util.find_spec("ensurepip"):
            sys.exit("This Python cannot make virtual environments. Install python3-venv.")
        venv.create(folder, with_pip=True, symlinks=True)
        pip_install(folder / "bin/python", lock)

    return set_up(name, install) / "bin"


def assemble(scratch: Path) -> dict[str, bytes]:
    """Have shiv gather the package and its dependencies; return the archive's members."""
    python = tools("build") / "python"
    libraries = set_up(
        "runtime", lambda folder, lock: pip_install(python, lock, "--target", folder)
    )
    site, archive = scratch / "site", scratch / "shiv.pyz"
    ignore = shutil.ignore_patterns(".*", *UNUSED)
    shutil.copytree(libraries, site, ignore=ignore)
    shutil.copytree(ROOT / "amplifier_agent", site / "amplifier_agent", ignore=ignore)
    for notice in sorted(libraries.glob("*.dist-info/**/LICENSE*")):
        package = notice.relative_to(libraries).parts[0].partition("-")[0]
        (site / "licenses").mkdir(exist_ok=True)
        shutil.copy(notice, site / "licenses" / f"{package}.txt")
    options = ("--reproducible", "--uncompressed", "-e", "amplifier_agent.cli:main")
    call(python, "-I", "-m", "shiv", "--site-packages", site, "-o", archive, *options)
    with zipfile.ZipFile(archive) as made:
        # Our launcher takes the place of shiv's, which unpacks into the home on first use.
        kept = [name for name in made.namelist() if not name.startswith(("_bootstrap", "__main__"))]
        return {name: made.read(name) for name in kept}


def bytecode(name: str, source: bytes) -> bytes:
    unchecked_hash = (1).to_bytes(4, "little") + importlib.util.source_hash(source)
    code = compile(source, name, "exec", dont_inherit=True)
    return importlib.util.MAGIC_NUMBER + unchecked_hash + marshal.dumps(code)


def write_executable(members: dict[str, bytes], target: Path) -> None:
    fence = b"#" * 9 + b"\n"
    launcher = fence + (ROOT / "amplifier_agent/launcher.py").read_bytes() + fence
    build_id = json.loads(members["environment.json"])["build_id"]
    compiled = {f"{n}c": bytecode(n, data) for n, data in members.items() if n.endswith(".py")}
    with open(target, "wb") as file:
        file.write(f'#!/bin/sh\nexec python3 {" ".join(FLAGS)} "{FRONT}" "$0" "$@"\n'.encode())
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = f"{__version__}/{build_id[:16]}".encode()
            archive.writestr(zipfile.ZipInfo("__main__.py"), launcher)
            for name, data in sorted((members | compiled).items()):
                archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    target.chmod(0o755)


def build(_: list[str]) -> None:
    """make dist/amplifier-agent (the default)"""
    DIST.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=DIST, prefix=".") as folder:
        scratch = Path(folder)
        write_executable(assemble(scratch), scratch / "new")
        call(scratch / "new", "version")
        os.replace(scratch / "new", EXECUTABLE)
    print(f"Built {EXECUTABLE.relative_to(ROOT)} ({EXECUTABLE.stat().st_size:,} bytes)")


def lint(_: list[str]) -> None:
    """run ruff and mypy"""
    scripts = tools("test")
    call(scripts / "ruff", "check", "--quiet", ".")
    call(scripts / "ruff", "format", "--check", "--quiet", ".")
    call(scripts / "mypy")


def pytest(arguments: list[str]) -> None:
    """run pytest alone, with any further arguments"""
    call(tools("test") / "pytest", *arguments)


def test(arguments: list[str]) -> None:
    """run ruff, mypy and pytest"""
    lint([])
    pytest(arguments or ["-q", "-n", "4"])


def demo(_: list[str]) -> None:
    """build the file and have it do a turn with a small local model"""
    build([])
    call(sys.executable, "-m", "tests.real_model.demo")


def bench(arguments: list[str]) -> None:
    """run the benchmarks in tests/bench, or those named"""
    build([])
    names = arguments or sorted(path.stem for path in ROOT.glob("tests/bench/[!_]*.py"))
    for name in names:
        print(f"\n## {name}", flush=True)
        call(tools("test") / "python", "-m", f"tests.bench.{name}")


def tidy(_: list[str]) -> None:
    """format the code and apply ruff's fixes"""
    call(tools("test") / "ruff", "check", "--quiet", "--fix-only", ".")
    call(tools("test") / "ruff", "format", "--quiet", ".")


def lock(_: list[str]) -> None:
    """write .locks/ from pyproject.toml"""
    options = ("--quiet", "--universal", "--python-version=3.10", "--no-header", "--no-annotate")
    uv = (tools("test") / "uv", "pip", "compile", *options)
    async_only = ("anyio", "exceptiongroup", "sniffio", "typing-extensions")
    left_out = [f"--no-emit-package={name}" for name in async_only]
    runtime = LOCKS / "runtime.txt"
    call(*uv, "pyproject.toml", "--generate-hashes", *left_out, "-o", runtime)
    call(*uv, "--group=build", "-o", LOCKS / "build.txt")
    call(*uv, "pyproject.toml", "--group=test", "-c", runtime, "-o", LOCKS / "test.txt")


def main() -> None:
    tasks = {task.__name__: task for task in (build, demo, test, lint, pytest, bench, tidy, lock)}
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"  {name:<8}{task.__doc__}" for name, task in tasks.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("task", nargs="?", default="build", choices=tasks)
    tasks[parser.parse_args(sys.argv[1:2]).task](sys.argv[2:])


if __name__ == "__main__":
    main()
