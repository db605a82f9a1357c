import json

from amplifier_agent.cli import COMMANDS


def test_no_arguments_print_help(program):
    result = program()
    assert result.returncode == 0
    assert all(name in result.stdout for name in COMMANDS)


def test_versions(program):
    assert program("--version").stdout == "amplifier-agent 1.0.0\n"
    assert program("version").stdout == "amplifier-agent 1.0.0 (wire 0.4.0)\n"
    probe = json.loads(program("version", "--json").stdout)
    assert probe == {"version": "1.0.0", "protocolVersion": "0.4.0"}


def test_unknown_command_or_flag_is_a_usage_error(program):
    for args in (["frobnicate"], ["--nope"], ["version", "--js"]):
        result = program(*args)
        assert (result.returncode, result.stdout) == (2, "")
        assert args[-1] in result.stderr
