import json

from tests.support.model import KEY as PROVIDER_KEY
from tests.support.model import calls, says
from tests.support.server import CHAT, KEY


def test_every_route_needs_the_key(server, model):
    routes = [("POST", CHAT), ("OPTIONS", CHAT), ("GET", "/nowhere")]
    routes += [("GET", f"/v1/{name}") for name in ("models", "skills", "modes")]
    for method, path in routes:
        for offered in (None, "Bearer", KEY, f"Basic {KEY}", f"Bearer {KEY}x", b"Bearer \xe9"):
            response = server.request(method, path, headers={"Authorization": offered})
            assert response.refusal == (401, "invalid_api_key")
            assert response.headers["WWW-Authenticate"] == "Bearer"

    assert server.get("/v1/models", {"Authorization": f"bearer  {KEY}"}).status == 200
    assert not model.requests


def test_the_default_key_is_for_loopback_alone(program, model):
    result = program("serve", "chat-completions", "--bind", "0.0.0.0", "--port", "0")

    assert result.returncode == 2
    assert "AMPLIFIER_AGENT_HTTP_API_KEY" in result.stderr


def test_with_the_default_key_the_host_must_be_a_loopback_name(serve):
    server = serve(key=None)

    for host in ("localhost:1", "LOCALHOST", "127.0.0.2", "[::1]:9099", "app.localhost."):
        assert server.get("/v1/models", {"Host": host}).status == 200, host
    for host in ("example.test", "127.0.0.1.test", "localhost.test:1", "0.0.0.0", "xlocalhost", ""):
        assert server.get("/v1/models", {"Host": host}).refusal == (403, "host_not_allowed"), host


def test_with_a_custom_key_any_host_is_accepted(server):
    assert server.get("/v1/models", {"Host": "example.test"}).status == 200


def test_the_key_reaches_no_command_no_model_and_no_log_line(serve, model):
    server = serve("--log-level", "debug", env={"COPY": f"Bearer {KEY}", "OTHER": "kept"})
    commands = ("env > env.txt", f"cat {server.state_path}")
    model.script(*(calls("bash", command=command) for command in commands), says("Done."))

    server.chat()
    server.get(f"/v1/models?key={KEY}")

    variables = (server.program.project / "env.txt").read_text()
    assert "OTHER=kept" in variables
    assert KEY not in variables
    assert PROVIDER_KEY not in variables
    assert json.loads(model.requests[-1].results[-1])["api_key"] == "[key hidden]"
    assert server.log.count(KEY) == 1  # The banner's.


def test_even_a_short_key_is_kept_from_commands(serve, model):
    model.script(calls("bash", command="echo [$AMPLIFIER_AGENT_HTTP_API_KEY]"), says("Done."))

    serve(key="k").chat()

    assert model.requests[-1].results == ["[]"]


def test_calls_are_approved_unless_the_config_says_no(serve, program, model):
    for number, (approval, runs) in enumerate(
        (
            ({"mode": "prompt"}, True),
            ({"mode": "no"}, False),
            ({"mode": "yes", "patterns": ["touch"]}, False),
        )
    ):
        model.script(calls("bash", command=f"touch {number}"), says("Done."))

        serve(config={"approval": approval}).chat()

        assert (program.project / str(number)).exists() == runs
        assert ("declined" in model.requests[-1].results[0]) != runs
