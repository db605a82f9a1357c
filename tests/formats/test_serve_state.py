"""`state/serve.json`."""

import json
from pathlib import Path

import pytest

from tests.support.server import Server

SAMPLE = json.loads((Path(__file__).parent / "samples" / "serve-state-1.json").read_text())


def store(program, text):
    return program.write(program.agent_home / "state" / "serve.json", text)


def test_a_server_restarts_from_the_first_releases_file(program, model):
    path = store(program, json.dumps(SAMPLE | {"port": 0, "cwd": str(program.project)}))

    result = program("serve", "restart")
    state = json.loads(path.read_text())
    program("serve", "stop")

    assert result.returncode == 0, result.stderr
    for name in ("host", "api_key", "workspace", "model_id", "log_level"):
        assert state[name] == SAMPLE[name]


def test_the_sample_has_the_fields_that_are_written(program, model):
    server = Server(program)

    assert list(server.state) == list(SAMPLE)
    server.close()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (json.dumps(SAMPLE | {"schema_version": 2}), "newer release"),
        (json.dumps(SAMPLE | {"pid": 0}), "damaged"),
        (json.dumps(SAMPLE | {"port": "1"}), "damaged"),
        ("[]", "damaged"),
        ("", "damaged"),
    ],
)
def test_a_file_that_cannot_be_used_is_named_and_kept(program, text, words):
    path = store(program, text)

    for command in ("status", "stop", "restart"):
        result = program("serve", command)
        assert (result.returncode, words in result.stderr) == (1, True)
    assert path.read_text() == text
