"""Checks of the interpreter, the executable file and the built-in modules."""

import hashlib
import sys
from importlib import import_module

from amplifier_agent import __version__
from amplifier_agent.bundle.manifest import built_in_source, built_in_text, manifest
from amplifier_agent.cli.doctor.findings import FAIL, INFO, OK, Env, Findings, explain
from amplifier_agent.core.config import HostConfig
from amplifier_agent.core.program import archive_path

# A Python that was compiled without their libraries starts, and lacks these.
_OPTIONAL_PARTS = ("ssl", "sqlite3", "ctypes")
_LIBRARIES = ("httpx", "yaml", "fastjsonschema", "prompt_toolkit", "markdown_it")
_ENGINE_TOOLS = {"delegate": "engine/subagents.py", "load_skill": "engine/skills.py"}


def python(env: Env) -> Findings:
    found = f"{sys.version.split()[0]} at {sys.executable}"
    try:
        for name in _OPTIONAL_PARTS:
            import_module(name)
    except ImportError as error:
        yield FAIL, f"{found} has no working {name} ({error}). Install a complete Python."
    else:
        yield OK, found


def archive(env: Env) -> Findings:
    if path := archive_path():
        import zipfile
        import zlib

        try:
            with zipfile.ZipFile(path) as members:
                damaged = members.testzip() is not None
        except (zipfile.BadZipFile, zlib.error):
            damaged = True
        if damaged:
            yield FAIL, f"{path} is damaged. Install it again."
            return
    for name in _LIBRARIES:
        import_module(name)
    yield OK, f"amplifier-agent {__version__} at {path or sys.prefix}"


def default_provider(env: Env) -> Findings:
    from amplifier_agent.core.vendors import VENDORS

    name = HostConfig().provider.module
    yield (OK, name) if name in VENDORS else (FAIL, f"{name} is no provider")


def modules(env: Env) -> Findings:
    files, problems = _built_in_files(), []
    for name, file in files.items():
        try:
            if file.endswith(".py"):
                import_module(f"amplifier_agent.{file.removesuffix('.py').replace('/', '.')}")
            elif not built_in_text(file):
                problems.append(f"{name} is empty")
        except Exception as error:
            problems.append(f"{name} does not load: {explain(error)}")
    yield (FAIL, "; ".join(problems)) if problems else (OK, f"all {len(files)} load")


def source_hashes(env: Env) -> Findings:
    for name, file in sorted(_built_in_files().items()):
        source = built_in_source(file)
        yield INFO, f"{name} sha256={hashlib.sha256(source.encode()).hexdigest()} source={source}"


def _built_in_files() -> dict[str, str]:
    """By module name. They come from the tables that a turn uses, so that none can be missed."""
    from amplifier_agent.core.vendors import VENDORS
    from amplifier_agent.tools.registry import SPECS

    files = {
        f"provider-{name}": f"providers/adapters/{v.adapter}.py" for name, v in VENDORS.items()
    }
    files |= {
        f"tool-{name}": _ENGINE_TOOLS.get(name, f"tools/{name}.py")
        for name in [*SPECS, *_ENGINE_TOOLS]
    }
    for kind in ("agent", "skill", "mode"):
        files |= {f"{kind}-{name}": f"{kind}s/{name}.md" for name in manifest()[f"{kind}s"]}
    return files | {"prompt-system": "prompts/system.md"}


def routing(env: Env) -> Findings:
    """A provider with an empty row uses one model for everything."""
    workers = [*manifest()["agents"].values(), *manifest()["skills"].values()]
    roles = sorted({worker["model_role"] for worker in workers if "model_role" in worker})
    rows = {provider: row for provider, row in manifest()["routing"].items() if row}
    if gaps := [f"{name}/{role}" for name in rows for role in roles if not rows[name].get(role)]:
        yield FAIL, f"no model for {', '.join(gaps)}"
    else:
        yield OK, f"{len(roles)} roles have a model on each of {len(rows)} providers"


def approval(env: Env) -> Findings:
    from amplifier_agent.cli.selftest import run_selftest

    if run_selftest("no") or run_selftest("prompt", answer=False):
        yield FAIL, "a declined call ran"
    elif not run_selftest("prompt", answer=True):
        yield FAIL, "an approved call did not run"
    else:
        yield OK, "in a trial turn, only an approved call ran"
