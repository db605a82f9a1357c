import hashlib
import json
import re

import pytest

from tests.admin.broken import break_file, default_provider
from tests.install.project import put_in_place, without_privileges
from tests.support.model import KEY
from tests.support.program import EXECUTABLE, ROOT


@pytest.fixture(autouse=True)
def away_from_any_real_incus(program):
    program.env["INCUS_DIR"] = str(program.folder / "no-incus")


def doctor(program, *flags, **options):
    """Its lines, by their mark."""
    result = program("doctor", *flags, **options)
    lines = {"OK": [], "INFO": [], "FAIL": []}
    for line in result.stdout.splitlines():
        mark, text = re.fullmatch(r"\[( OK |INFO|FAIL)\] (.+)", line).groups()
        lines[mark.strip()].append(text)
    assert result.returncode == bool(lines["FAIL"]) and not result.stderr
    return lines


def subjects(lines):
    return [line.partition(":")[0] for line in lines]


def test_a_fresh_install_is_healthy_and_stays_untouched(program):
    lines = doctor(program)
    assert not lines["FAIL"] and not list(program.home.glob("*amplifier*"))
    assert {"credentials", "twins", "prepared cache"} <= set(subjects(lines["INFO"]))
    assert {"approval", "session store", "mcp"} <= set(subjects(lines["OK"]))


def test_credentials_are_found_but_neither_sent_nor_shown(program, model):
    lines = doctor(program, env={"OPENAI_API_KEY": KEY})
    assert (
        "credentials" in subjects(lines["OK"])
        and "credentials: also set up: openai" in lines["INFO"]
    )
    assert KEY not in str(lines) and not model.connections


def test_strict_needs_the_cache(program):
    assert subjects(doctor(program, "--quick")["INFO"]) == ["prepared cache"]
    assert subjects(doctor(program, "--quick", "--strict")["FAIL"]) == ["prepared cache"]
    program("prepare")
    assert subjects(doctor(program, "--quick", "--strict")["OK"]) == ["python", "prepared cache"]
    next(program.agent_home.rglob("manifest.json")).write_text("junk")
    assert doctor(program, "--quick", "--strict")["FAIL"]


def test_emit_sha_hashes_each_source(program):
    lines = doctor(program, "--quick", "--emit-sha")["INFO"]
    found = re.findall(r"module: (\S+) sha256=(\w+) source=(\S+)", "\n".join(lines))
    assert {"provider-anthropic", "tool-bash", "mode-plan"} <= {name for name, _, _ in found}
    assert all(sha == hashlib.sha256(source.encode()).hexdigest() for _, sha, source in found)


@pytest.mark.parametrize(
    ("subject", "file", "addition"),
    [
        ("python", "__init__.py", "import sys; sys.modules['_sqlite3'] = None"),
        ("program", "__init__.py", "import sys; sys.modules['fastjsonschema'] = None"),
        ("bundle modules", "providers/adapters/gemini_generate_content.py", "syntax error"),
        ("bundle modules", "bundle/agents/builder.md", None),
        ("routing matrix", "bundle/manifest.py", "del manifest()['routing']['anthropic']['fast']"),
        ("approval", "engine/approval.py", "ApprovalPolicy.authorize = lambda *_: None"),
        ("approval", "engine/approval.py", "ApprovalPolicy._ask = lambda *_: DENY"),
        ("session store", "store/session.py", "StoredSession.append = lambda *_: None"),
        ("mcp", "mcp/check.py", "main = lambda argv: 1"),
    ],
)
def test_a_broken_part_fails_its_check_alone(program, subject, file, addition):
    break_file(program, file, addition)
    assert subjects(doctor(program)["FAIL"]) == [subject]


def test_an_unknown_default_provider_fails(program):
    break_file(program, "core/config.py", default_provider("nobody"))

    assert "bundle default_provider" in subjects(doctor(program)["FAIL"])


def test_a_damaged_file(program):
    data = EXECUTABLE.read_bytes()
    at = data.index(b"amplifier_agent/cli/update.pyc") + 200
    put_in_place(program, data[:at] + b"junk" + data[at + 4 :])
    assert subjects(doctor(program)["FAIL"]) == ["program"]


def test_roots_that_cannot_be_written(program):
    program.write(program.agent_home / "config", "a file")
    (program.agent_home / "cache").mkdir(0o555)
    (program.agent_home / "state").symlink_to("nowhere")
    failed = subjects(doctor(program, **without_privileges())["FAIL"])
    assert failed == ["config root", "cache root", "state root", "session store"]


def test_settings_that_cannot_work(program):
    servers = {"mcpServers": {"gone": {"command": str(ROOT / "no-such-server")}}}
    env = {
        "AMPLIFIER_AGENT_CONFIG": program.write("config.json", "{"),
        "ANTHROPIC_API_KEY": "two\nlines",
        "AMPLIFIER_MCP_CONFIG": program.write("servers.json", json.dumps(servers)),
    }
    assert subjects(doctor(program, env=env)["FAIL"]) == ["host config", "credentials", "mcp"]
