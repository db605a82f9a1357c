"""Libraries that are imported from inside the file work as if they were installed."""

import shutil
import subprocess
from importlib.metadata import version as installed_version

import pytest

from amplifier_agent.core.program import FLAGS, FRONT
from tests.install.pythons import SUPPORTED, python
from tests.support.program import EXECUTABLE

# Runs after the launcher has, and after an update has taken the file away.
PROBE = """
import importlib.metadata, importlib.resources, os, traceback
os.unlink(sys.argv[0])
import certifi, yaml
from amplifier_agent.core.jsonio import loads
print(importlib.metadata.version("PyYAML"), importlib.metadata.metadata("httpx")["Name"])
print("h11" in [found.metadata["Name"] for found in importlib.metadata.distributions()])
print(importlib.resources.files("amplifier_agent.bundle").joinpath("manifest.json").read_text()[0])
print("BEGIN CERTIFICATE" in open(certifi.where()).read())
for broken in (lambda: loads("NaN"), lambda: yaml.safe_load("[")):
    try:
        broken()
    except Exception:
        traceback.print_exc()
"""


@pytest.mark.parametrize("version", SUPPORTED)
def test_metadata_resources_and_source_in_tracebacks(program, version):
    script = f"import posix; posix._exit = lambda status: None; {FRONT}\n{PROBE}"
    argv = [python(version), *FLAGS, script, shutil.copy(EXECUTABLE, program.home), "--version"]

    result = subprocess.run(argv, env=program.env, capture_output=True, text=True)

    expected = [f"{installed_version('PyYAML')} httpx", "True", "{", "True"]
    assert result.stdout.splitlines()[1:] == expected, result.stderr
    assert "raise ValueError(" in result.stderr and "raise ParserError(" in result.stderr
