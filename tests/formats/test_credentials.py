"""The credentials file, and that of a ChatGPT login."""

import json
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parent / "samples"


def listed(program, name, text):
    program.write(program.home / name, text)
    result = program("auth", "list")
    rows = (line.split() for line in result.stdout.splitlines())
    return {row[0]: row[1] for row in rows if row[-1] == "file"}, result.stderr


@pytest.mark.parametrize("name", ["credentials-1.json", "credentials-flat.json"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_each_format_opens(program, name, encoding):
    text = (SAMPLES / name).read_text().replace("\n", "\r\n").encode(encoding)

    assert listed(program, ".amplifier-agent/credentials.json", text) == (
        {
            "anthropic": "sample...0001",
            "azure-openai": "sample...0002",
            "ollama": "http://gpu.example:11434",
        },
        "",
    )


def test_this_release_writes_format_1(program):
    program("auth", "set", "anthropic", "sample-key-not-real-0001")
    program(
        "auth", "set", "azure-openai", "sample-key-not-real-0002", "--endpoint=https://a.example"
    )
    program("auth", "set", "ollama", "gpu.example:11434")

    written = (program.agent_home / "credentials.json").read_text()
    assert written == (SAMPLES / "credentials-1.json").read_text()


def test_a_newer_format_is_refused_untouched(program):
    text = json.dumps({"version": 2, "providers": {"openai": {"api_key": "key"}}})

    found, warning = listed(program, ".amplifier-agent/credentials.json", text)
    change = program("auth", "set", "openai", "other")

    assert not found and "format 2" in warning
    assert change.returncode == 1 and "update" in change.stderr
    assert (program.agent_home / "credentials.json").read_text() == text


def test_a_chatgpt_login_opens(program):
    text = (SAMPLES / "chatgpt-login.json").read_text()

    found, _ = listed(program, ".amplifier/openai-chatgpt-oauth.json", text)

    assert found == {"openai-chatgpt": "sample...0003"}
