import json
import os
import pty

import pytest

from tests.support.caps import capped
from tests.support.model import calls, says

REFUSED = """--provider --model --effort --mcp-config-path --env-allowlist --env-extra
--allow-protocol-skew --skills-dir --host-capabilities --mcp-servers --stdio""".split()  # noqa: SIM905


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-y -n", "-y and -n are mutually exclusive"),
        (
            "--quiet -v",
            "--quiet conflicts with -v/--verbose and --debug; choose one verbosity tier",
        ),
        ("--quiet --debug", "--quiet conflicts with"),
        ("--resume --fresh", "--resume and --fresh are mutually exclusive"),
        ("--output yaml", "--output"),
        ("--sess x", "No such option"),
        *((f"{flag} x", f"No such option or argument: {flag}") for flag in REFUSED),
    ],
)
def test_bad_flags_are_usage_errors(program, flags, message):
    result = program("run", "hi", *flags.split())

    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_help_names_no_hidden_or_refused_flag(program):
    words = program("run", "--help").stdout.split()

    assert "--session-id" in words
    assert not {"--bundle", *REFUSED} & set(words)


def test_a_missing_prompt_is_explained_for_pipes_and_terminals(program):
    piped = program("run", "-y")
    master, terminal = pty.openpty()
    typed = program("run", "-y", stdin=terminal)
    os.close(master), os.close(terminal)

    assert (piped.returncode, typed.returncode) == (2, 2)
    assert piped.stderr.startswith("[error] prompt_required: pass prompt as argument")
    assert "Missing argument 'PROMPT'." in typed.stderr


def test_the_command_line_of_the_sdks_works(program, model, tmp_path):
    (tmp_path / "other").mkdir()
    model.script(calls("bash", command="pwd"), says("Hi."))
    flags = f"--session-id s --fresh --cwd {tmp_path}/other --output JSON --protocol-version 0.4.0"

    result = program(
        "run", *flags.split(), "--bundle", "x", "--workspace", "w", "-y", "--", "--not a flag"
    )

    assert json.loads(result.stdout)["reply"] == "Hi."
    assert model.requests[1].user_texts == ["--not a flag"]
    assert model.requests[1].results == [f"{tmp_path}/other"]


def test_a_prompt_file_is_sent_verbatim(agent, program, model):
    text = "\ufeff  two\r\nlines\u2028\n\n"

    agent.results(flags=("--prompt-file", program.write("p", text)), prompt=None)

    assert model.requests[0].user_texts == [text]


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("hi --prompt-file latin", "argv_prompt_conflict"),
        ("--prompt-file missing", "argv_prompt_file_unreadable"),
        ("--prompt-file latin", "argv_prompt_file_unreadable"),
        ("--prompt-file .", "argv_prompt_file_unreadable"),
        ("--prompt-file /dev/zero", "argv_prompt_file_unreadable"),
        ("hi --workspace Upper", "argv_workspace_invalid"),
        ("hi --workspace ../up", "argv_workspace_invalid"),
        ("hi --mode nonsense", "argv_mode_unknown"),
        ("hi --protocol-version 0.4", "protocol_version_mismatch"),
        ("hi --config missing", "config_unreadable"),
        ("hi --config /dev/zero", "config_malformed_json"),
    ],
)
def test_protocol_errors_come_before_a_missing_key(agent, program, flags, code):
    program.write("latin", b"caf\xe9")

    result = agent.run(
        *flags.split(), prompt=None, env={"ANTHROPIC_API_KEY": None}, preexec_fn=capped()
    )

    assert (result.returncode, result.error["code"]) == (2, code)
    assert result.error["classification"] == "protocol"
    assert result.error["remediation"]


def test_no_policy_and_no_terminal_is_refused(agent):
    result = agent.run(approval=None)

    assert (result.returncode, result.error["code"]) == (2, "approval_unconfigured")


def test_another_protocol_version_can_be_allowed(agent, model):
    model.always(says("Hi."))

    skewed = agent.run("--protocol-version", "9", config={"allowProtocolSkew": True})
    older = agent.run(
        "--protocol-version", "0.3.0", env={"AMPLIFIER_AGENT_PROTOCOL_VERSION": "0.3.0"}
    )

    assert (skewed.error, older.error) == (None, None)
    assert older.envelope["protocolVersion"] == "0.3.0"


def test_a_value_may_start_with_a_hyphen_unless_it_is_a_flag(agent, program, model):
    model.always(says("Hi."))

    assert agent.run("--session-id", "-V1StGXR8").envelope["sessionId"] == "-V1StGXR8"
    assert agent.run("--workspace", "-shop").error["code"] == "argv_workspace_invalid"
    assert "expected one argument" in program("run", "--session-id", "-y", "hi").stderr
    assert program("run", "-y", "--", "--mode").returncode == 0
    assert model.requests[-1].user_texts == ["--mode"]
