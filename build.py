#!/usr/bin/env python3
"""Builds, tests and demonstrates amplifier-agent. Needs only Python; its tools go in .build/."""

import argparse
import fcntl
import hashlib
import importlib.util
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import venv
import zipfile
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import Any

if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit("build.py needs Python 3.10 or later.")

from amplifier_agent import __version__
from amplifier_agent.core.program import FLAGS, FRONT
from amplifier_agent.update.source import STAMP, Source, remote_of, without_credentials

ROOT = Path(__file__).resolve().parent
WORK = ROOT / ".build"
LOCKS = ROOT / ".locks"
DIST = ROOT / "dist"
EXECUTABLE = DIST / "amplifier-agent"
PYTHONPATH_ENTRY = ROOT / "amplifier_agent/boot/pythonpath_entry.py"
CATALOG = ROOT / "amplifier_agent/providers/catalog.json"

LITELLM_PROVIDERS = {name: name for name in ("anthropic", "openai", "gemini")}
LITELLM_PROVIDERS |= {"github_copilot": "github-copilot", "chatgpt": "openai-chatgpt"}
SUBSCRIPTIONS = ("github-copilot", "openai-chatgpt")  # A token has no price of its own there.
LITELLM_RATES = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cache_read": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
}

# What pip adds to a library, and optional C extensions, which cannot be loaded from an archive.
NOT_SHIPPED = (".*", "bin", "__pycache__", "INSTALLER", "REQUESTED", "*.so")
# These ship as source alone, to keep the file small. Ours run so long or so rarely that compiling
# them at each start goes unnoticed, and those of the libraries are rarely or never imported.
NO_BYTECODE = (
    r"/amplifier_agent/(acp|batch|integrations|server|update)/"
    r"|/amplifier_agent/cli/(acp|batch/|doctor/|migrate|selftest)"
    r"|/amplifier_agent/twin/images/(layers|local|logins|manifests|pull|registry)"
    r"|/prompt_toolkit/(contrib/|patch_stdout|.*(win32|windows10|conemu))"
    r"|/idna/(uts46data|codec|cli)|/httpx/_main|/markdown_it/cli/"
)


def call(*argv: str | Path, **variables: str) -> None:
    if status := subprocess.call([str(w) for w in argv], cwd=ROOT, env=os.environ | variables):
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
        pip_install(folder / "bin/python", lock, "--no-compile")

    return set_up(name, install) / "bin"


def copy_libraries(libraries: Path, site: Path) -> None:
    """Copy each library's files unchanged, with its metadata and licence."""
    shutil.copytree(libraries, site, ignore=shutil.ignore_patterns(*NOT_SHIPPED))
    for record in site.glob("*.dist-info/RECORD"):
        rows = record.read_text().splitlines(keepends=True)
        record.write_text("".join(r for r in rows if (site / r.partition(",")[0]).exists()))


def assemble(scratch: Path, repository: str) -> dict[str, bytes]:
    """Have shiv gather the package and its dependencies; return the archive's members."""
    python = tools("build") / "python"
    libraries = set_up(
        "runtime", lambda folder, lock: pip_install(python, lock, "--target", folder)
    )
    site, archive = scratch / "site", scratch / "shiv.pyz"
    copy_libraries(libraries, site)
    entry_points = ("__main__.py", "launcher.py", PYTHONPATH_ENTRY.name)
    ignore = shutil.ignore_patterns(".*", "__pycache__", *entry_points)
    shutil.copytree(ROOT / "amplifier_agent", site / "amplifier_agent", ignore=ignore)
    (site / "amplifier_agent" / STAMP).write_bytes(os.fsencode(repository))
    options = ("--reproducible", "--uncompressed", "-e", "amplifier_agent.cli:main")
    call(python, "-I", "-m", "shiv", "--site-packages", site, "-o", archive, *options)
    with zipfile.ZipFile(archive) as made:
        # Our launcher takes the place of shiv's, which unpacks into the home on first use.
        kept = [name for name in made.namelist() if not name.startswith(("_bootstrap", "__main__"))]
        return {name: made.read(name) for name in kept} | bytecode(site)


def bytecode(site: Path) -> dict[str, bytes]:
    # A process of its own with a fixed seed, or the order within sets would vary between builds.
    options = ("-q", "-b", "-d", "site-packages", "--invalidation-mode=unchecked-hash")
    skipped = f"{re.escape(str(site))}({NO_BYTECODE})"
    fixed = {"PYTHONHASHSEED": "0", "PYTHONOPTIMIZE": ""}
    fixed["PYTHONNODEBUGRANGES"] = "1"  # Column numbers for tracebacks are a sixth of the file.
    call(sys.executable, "-S", "-m", "compileall", *options, "-x", skipped, site, **fixed)
    return {f"site-packages/{p.relative_to(site)}": p.read_bytes() for p in site.rglob("*.pyc")}


def write_executable(members: dict[str, bytes], target: Path) -> None:
    fence = b"#" * 9 + b"\n"
    launcher = fence + (ROOT / "amplifier_agent/boot/launcher.py").read_bytes() + fence
    build_id = json.loads(members["environment.json"])["build_id"]
    with open(target, "wb") as file:
        file.write(f'#!/bin/sh\nexec python3 {" ".join(FLAGS)} "{FRONT}" "$0" "$@"\n'.encode())
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = f"{__version__}/{build_id[:16]}".encode()
            archive.writestr(zipfile.ZipInfo("__main__.py"), launcher)
            archive.writestr(zipfile.ZipInfo("amplifier_agent.py"), PYTHONPATH_ENTRY.read_bytes())
            for name, data in sorted(members.items()):
                archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, 9)
    target.chmod(0o755)


def registry_entry(executable: Path, repository: str) -> dict[str, Any]:
    """What the Agent Client Protocol's registry lists. See docs/contributing.md."""
    releases = Source(repository).releases or "https://github.com/OWNER/NAME/releases"
    binary = {
        "archive": f"{releases}/download/v{__version__}/{executable.name}",
        "sha256": hashlib.sha256(executable.read_bytes()).hexdigest(),
        "cmd": f"./{executable.name}",
        "args": ["acp"],
    }
    platforms = ("darwin-aarch64", "darwin-x86_64", "linux-aarch64", "linux-x86_64")
    return {
        "id": executable.name,
        "name": executable.name,
        "version": __version__,
        "description": "A coding agent whose work can be made to pass your checks. Needs python3.",
        "repository": releases.removesuffix("/releases"),
        "distribution": {"binary": dict.fromkeys(platforms, binary)},
    }


def write_companions(release: Path, repository: str) -> None:
    """Add what a release holds besides the file."""
    installer = (ROOT / "install.sh").read_bytes()
    stamp = os.fsencode(f"BUILT_FROM={shlex.quote(repository)}")
    (release / "install.sh").write_bytes(installer.replace(b"BUILT_FROM=''", stamp))
    (release / "install.sh").chmod(0o755)
    (release / "VERSION").write_text(f"v{__version__}\n")
    entry = registry_entry(release / EXECUTABLE.name, repository)
    (release / "agent.json").write_text(json.dumps(entry, indent=2) + "\n")
    sums = {p.name: hashlib.sha256(p.read_bytes()).hexdigest() for p in sorted(release.iterdir())}
    (release / "SHA256SUMS").write_text("".join(f"{sums[name]}  {name}\n" for name in sums))


def build(_: list[str]) -> None:
    """make a release in dist/ (the default)"""
    repository = without_credentials(Source(remote_of(str(ROOT))).overridden(os.environ).repository)
    DIST.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=DIST, prefix=".") as folder:
        release = Path(folder, "release")
        release.mkdir()
        write_executable(assemble(Path(folder), repository), release / EXECUTABLE.name)
        call(release / EXECUTABLE.name, "version")
        write_companions(release, repository)
        for path in sorted(release.iterdir()):
            os.replace(path, DIST / path.name)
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


def faults(arguments: list[str]) -> None:
    """run the kill tests at length"""
    rounds = os.environ.get("KILL_ROUNDS", "100")
    call(tools("test") / "pytest", "-q", "tests/faults", *arguments, KILL_ROUNDS=rounds)


def fuzz(arguments: list[str]) -> None:
    """fuzz the parsers with atheris"""
    call(tools("fuzz") / "python", "-m", "tests.fuzz", *arguments)


def docs(_: list[str]) -> None:
    """write docs/commands.md from the parsers, and docs/limits.md from the constants"""
    call(tools("test") / "python", "-m", "tests.admin.command_reference", "docs/commands.md")
    call(tools("test") / "python", "-m", "tests.admin.limits_reference", "docs/limits.md")


def models(_: list[str]) -> None:
    """write the model catalog from the table in litellm's newest release"""
    with tempfile.TemporaryDirectory() as folder:
        options = ("--quiet", "--disable-pip-version-check", "--no-deps", "--only-binary=:all:")
        call(tools("build") / "python", "-m", "pip", "download", *options, "-d", folder, "litellm")
        (wheel,) = Path(folder).iterdir()
        with zipfile.ZipFile(wheel) as archive:
            table = json.loads(archive.read("litellm/model_prices_and_context_window_backup.json"))
    source = f"litellm {wheel.name.split('-')[1]} (MIT licence, copyright Berri AI)"
    rows = [f'    "{name}": {json.dumps(entry)}' for name, entry in catalog_entries(table).items()]
    lines = ["{", f'  "source": "{source}",', f'  "date": "{date.today()}",', '  "models": {']
    CATALOG.write_text("\n".join([*lines, ",\n".join(rows), "  }", "}", ""]))


def catalog_entries(table: dict[str, Any]) -> dict[str, Any]:
    """The models that can call tools, in the fields of `providers.catalog.CatalogEntry`."""
    entries = {}
    for name, row in table.items():
        provider = LITELLM_PROVIDERS.get(row.get("litellm_provider"))
        is_chat = row.get("mode") in ("chat", "responses") and row.get("supports_function_calling")
        if not (provider and is_chat) or name.startswith("ft:"):
            continue
        thinking = "effort" if row.get("supports_reasoning") else ""
        if thinking and "claude" in name:
            thinking = "adaptive" if row.get("supports_adaptive_thinking") else "budget"
            thinking = "budget_or_adaptive" if row.get("supports_legacy_thinking") else thinking
        entry = {
            "window": row.get("max_input_tokens"),
            "output": row.get("max_output_tokens"),
            "price": None if provider in SUBSCRIPTIONS else catalog_price(row),
            "thinking": thinking,
            "thinks_by_default": row.get("thinking_on_by_default") or row.get("thinking_always_on"),
            "xhigh": row.get("supports_xhigh_reasoning_effort"),
            "retires": row.get("deprecation_date"),
        }
        entries[f"{provider}/{name.rpartition('/')[2]}"] = {k: v for k, v in entry.items() if v}
    return dict(sorted(entries.items()))


def catalog_price(row: dict[str, Any]) -> dict[str, Any] | None:
    def rates(suffix: str) -> dict[str, Any]:
        given = {ours: row.get(theirs + suffix) for ours, theirs in LITELLM_RATES.items()}
        return {name: round(rate * 1e6, 6) for name, rate in given.items() if rate}

    price = rates("")
    for key in row:
        tier = re.fullmatch(r"input_cost_per_token(_above_(\d+)k_tokens)", key)
        if tier and {"input", "output"} <= rates(tier[1]).keys():
            price["long"] = {"above": int(tier[2]) * 1000, **rates(tier[1])}
    return price if {"input", "output"} <= price.keys() else None


def screenshot(arguments: list[str]) -> None:
    """write the README's screenshot, docs/terminal.svg"""
    build([])
    call(tools("test") / "python", "-m", "tests.code.screenshot", *arguments)


def demo(_: list[str]) -> None:
    """show a turn with a small local model, then a checked run"""
    build([])
    call(sys.executable, "-m", "tests.real_model.demo")


def bench(arguments: list[str]) -> None:
    """run the benchmarks in tests/bench, or those named; `cost` takes a path to compare with"""
    build([])
    files = [argument for argument in arguments if "/" in argument]
    names = [argument for argument in arguments if argument not in files]
    names = names or sorted(path.stem for path in ROOT.glob("tests/bench/[!_]*.py"))
    for name in names:
        print(f"\n## {name}", flush=True)
        call(tools("test") / "python", "-m", f"tests.bench.{name}", *map(os.path.abspath, files))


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
    for name in ("build", "demo"):
        call(*uv, f"--group={name}", "-o", LOCKS / f"{name}.txt")
    for name in ("test", "fuzz"):
        call(*uv, "pyproject.toml", f"--group={name}", "-c", runtime, "-o", LOCKS / f"{name}.txt")


def main() -> None:
    listed = (
        build,
        demo,
        test,
        lint,
        pytest,
        faults,
        fuzz,
        bench,
        docs,
        models,
        screenshot,
        tidy,
        lock,
    )
    tasks = {task.__name__: task for task in listed}
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"  {name:<12}{task.__doc__}" for name, task in tasks.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("task", nargs="?", default="build", choices=tasks)
    tasks[parser.parse_args(sys.argv[1:2]).task](sys.argv[2:])


if __name__ == "__main__":
    main()
