"""Counts that guard the start-up time."""

import subprocess
import sys

from amplifier_agent.core.program import FLAGS, FRONT
from tests.support.model import says

# Each costs milliseconds, or belongs to a feature that the turn does not use.
NOT_FOR_A_PLAIN_TURN = """
asyncio certifi difflib email fastjsonschema hashlib http httpcore._async
httpx._client idna logging
mimetypes pathlib random shutil sqlite3 subprocess tempfile urllib.request uuid yaml zipfile
amplifier_agent.api amplifier_agent.awm amplifier_agent.server amplifier_agent.twin
amplifier_agent.update amplifier_agent.bundle.modes
amplifier_agent.engine.compaction amplifier_agent.providers.adapters.chat_completions
amplifier_agent.tools.patch amplifier_agent.tools.search
amplifier_agent.mcp.servers amplifier_agent.tools.web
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


def test_a_plain_turn_imports_nothing_that_it_does_not_use(program, model):
    model.script(says("Hi."))
    program("prepare")

    modules = imported(program, "run", "-y", "--quiet", "hi")

    assert "httpx" in modules
    assert sorted(modules.intersection(NOT_FOR_A_PLAIN_TURN.split())) == []


def test_the_file_is_small(program):
    assert program.executable.stat().st_size <= 3_000_000


def test_the_files_httpx_is_whole_although_it_loads_late(program):
    script = f"""
import sys; sys.path.insert(0, "{program.executable}/site-packages")
import httpx, httpcore
assert all(getattr(package, name) for package in (httpx, httpcore) for name in package.__all__)
echo = lambda r: httpx.Response(200, headers={{"set-cookie": "a=b"}}, text=str(r.headers.raw))
client = httpx.Client(transport=httpx.MockTransport(echo))
print([client.get("http://bücher.example").text for _ in range(2)][1])
"""
    sent = subprocess.check_output([sys.executable, "-IS", "-c", script], text=True)

    assert "xn--bcher-kva.example" in sent
    assert "a=b" in sent


def test_the_files_httpcore_still_logs_and_its_events_are_still_values(program, model):
    script = f"""
import sys; sys.path.insert(0, "{program.executable}/site-packages")
import h11, httpx, logging
logging.basicConfig(level="DEBUG", stream=sys.stdout)
httpx.get("{model.url}/v1/models", verify=False)
print(h11.Data(b"a") == h11.Data(b"a") != h11.Data(b"b"), h11.ConnectionClosed())
"""
    shown = subprocess.check_output([sys.executable, "-IS", "-c", script], text=True)

    assert "DEBUG:httpcore.http11:send_request_headers.started" in shown
    assert shown.endswith("True ConnectionClosed()\n")
