import json
import os

import pytest

from tests.support.model import calls, says

GREET = (
    "---\nname: greet\ndescription: Hi.\ndisable-model-invocation: true\n---\nGreet $ARGUMENTS.\n"
)


@pytest.fixture(autouse=True)
def answers(model):
    model.always(says("Done."))


def marker(name, role="system"):
    return {"role": role, "content": f"Be kind. [amplifier-agent:mode={name}]"}


def test_the_lists_are_those_of_the_commands_and_follow_the_disk(server, program):
    program.write(".amplifier/skills/greet/SKILL.md", GREET)

    for kind, name in (("skills", "greet"), ("modes", "plan")):
        entries = json.loads(program(kind, "list").stdout)
        assert server.get(f"/v1/{kind}").json == {"object": "list", "data": entries}
        assert name in [entry["name"] for entry in entries]


def test_a_marker_or_a_model_id_sets_the_mode_for_one_turn(server, model):
    for messages, name, mode in (
        ([marker("plan"), "Go."], "amplifier", "plan"),
        ([marker("plan"), marker("brainstorm", "developer"), "Go."], "mode-plan", "brainstorm"),
        (["Go."], "mode-plan", "plan"),
        ([marker("plan", "user"), marker("plan", "assistant"), "Go."], "amplifier", None),
    ):
        assert server.chat(*messages, model=name).json["activeMode"] == mode
        assert (f"# Mode: {mode}" in model.requests[-1].system) == bool(mode)
    assert "amplifier-agent:mode" not in model.requests[0].raw.decode()


def test_a_mode_blocks_built_in_tools_and_the_clients(server, program, model):
    model.script(calls("write_file", file_path="a", content="") + calls("erase"))

    response = server.chat(model="mode-plan", tools=[{"function": {"name": "erase"}}], stream=True)

    assert response.chunks[-1]["activeMode"] == "plan"
    assert response.chunks[-1]["choices"][0]["finish_reason"] == "stop"
    assert ["blocked" in result for result in model.requests[1].results] == [True, True]
    assert not (program.project / "a").exists()


def test_an_unknown_mode_is_refused(server, model):
    assert server.chat(marker("nope"), "Go.", stream=True).refusal == (400, "unknown_mode")
    assert server.chat(model="mode-nope").refusal == (400, "unknown_mode")
    assert server.chat(model="mode-").refusal == (400, "unknown_mode")
    assert server.chat(model="mode-nope").json["detail"]["error"]["code"] == "unknown_mode"
    assert not model.requests


def test_modes_that_cannot_be_listed_are_a_503(serve, program):
    folder = program.write(".amplifier/modes/x.md", "").parent
    folder.chmod(0)
    server = serve(preexec_fn=drop_roots_privileges)

    assert server.get("/v1/modes").refusal == (503, "modes_unavailable")
    assert server.chat(model="mode-plan").refusal == (503, "modes_unavailable")
    assert server.chat().status == 200
    folder.chmod(0o700)


def drop_roots_privileges():
    """Root reads any folder, unless its next program starts without capabilities."""
    if os.geteuid() == 0:
        import ctypes

        set_securebits, no_root = 28, 1
        assert ctypes.CDLL(None).prctl(set_securebits, no_root, 0, 0, 0) == 0


def test_an_inline_skill_is_expanded_in_the_prompt_and_the_history(server, program, model):
    program.write(".amplifier/skills/greet/SKILL.md", GREET)
    echoed = {"role": "assistant", "content": "!amplifier:skill greet nobody"}

    server.chat("!amplifier:skill greet Oslo", echoed, "!amplifier:skill greet Rome")

    assert model.requests[0].user_texts == ["Greet Oslo.", "Greet Rome."]
    assert b"Greet nobody" not in model.requests[0].raw


def test_a_fork_runs_once_and_never_again(server, model):
    model.script(says("No faults."))
    command = "!amplifier:skill code-review"

    first = server.chat(command, stream=True)
    server.chat(command, {"role": "assistant", "content": "No faults."}, "Thanks.")

    assert first.streamed_content == "No faults."
    assert len(model.requests) == 2
    assert model.requests[1].user_texts == [command, "Thanks."]
