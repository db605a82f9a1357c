"""Guards the start-up time against heavy imports."""

import subprocess
import sys

from amplifier_agent.core.program import FLAGS, FRONT
from tests.support.model import calls, says

# Each takes ten milliseconds or more to import.
HEAVY = """
asyncio dataclasses
fastjsonschema httpcore httpx markdown_it prompt_toolkit sqlite3 urllib.request yaml
amplifier_agent.awm amplifier_agent.server amplifier_agent.twin
"""


def imported(program, *arguments):
    argv = [sys.executable, "-Ximporttime", *FLAGS, FRONT, program.executable, *arguments]
    options = {"env": program.env, "cwd": program.project, "stdin": subprocess.DEVNULL}
    log = subprocess.run(argv, capture_output=True, text=True, check=True, **options).stderr
    return {line.rpartition("|")[2].strip() for line in log.splitlines() if "|" in line}


def test_the_version_probe_imports_next_to_nothing(program):
    modules = imported(program, "version", "--json")

    assert "amplifier_agent.cli.version" in modules
    assert not {"os", "re", "typing", "json", "argparse"} & modules


def test_a_plain_turn_imports_nothing_heavy(program, model):
    model.script(says("Hi."))
    program("prepare")

    modules = imported(program, "run", "-y", "--quiet", "hi")

    assert "http.client" in modules
    if sys.version_info[:2] == (3, 14):
        modules.discard("dataclasses")  # Its argparse imports that, for coloured help.
    assert sorted(modules.intersection(HEAVY.split())) == []


def test_a_project_without_settings_or_instructions_imports_no_reader_of_them(program, model):
    model.script(calls("write_file", file_path="src/a.txt", content="a"), says("Hi."))

    modules = imported(program, "code", "-p", "hi")

    readers = ("settings", "bundle.instruction_files", "bundle.skills", "bundle.agents")
    assert not {f"amplifier_agent.{name}" for name in readers} & modules
    assert len(model.requests[0].raw) <= 6000


def test_the_file_is_small(program):
    assert program.executable.stat().st_size < 5_000_000
