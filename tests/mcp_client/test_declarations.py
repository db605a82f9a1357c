"""Where servers are declared, who may start them, and what a broken declaration does."""

import json
import os
import pty
import shlex

import pytest

from amplifier_agent.core.config import HostConfig
from amplifier_agent.mcp.check import check_mcp
from tests.engine.test_mode_tool import allow_leaving
from tests.run.test_start_up import imported
from tests.support.model import KEY, calls, says

ACT = "mcp_s_act"


def test_later_sources_win_by_name(mcp, program):
    mcp.declare(**{name: mcp.quirky("own") for name in "abcde"})
    mcp.declare(mcp.project_file, **{name: mcp.quirky("project") for name in "bcd"})
    mcp.declare("named.json", c=mcp.quirky("named"), d=mcp.quirky("named"), e={"disabled": True})
    config = {"mcp": {"configPath": "named.json", "servers": {"d": mcp.quirky("inline")}}}

    turn = mcp.turn(config=config, env={"AMPLIFIER_MCP_CONFIG": "beaten-by-the-config.json"})

    assert turn.tools == ["mcp_a_own", "mcp_b_project", "mcp_c_named", "mcp_d_inline"]
    assert len(mcp.recorded("pid")) == 4 and not turn.warnings


def test_server_of_a_cloned_project_does_not_start_without_approval(mcp):
    mcp.declare(s=mcp.quirky("own"))
    mcp.declare(mcp.project_file, s=mcp.quirky("project"))

    turn = mcp.turn(calls("mcp_s_own"), approval="-n")

    assert turn.tools == ["mcp_s_own"] and len(mcp.recorded("pid")) == 1
    assert "needs approval" in turn.warnings[0]
    assert "declined" in turn.results[0] and "tools/call" not in mcp.recorded("method")


def test_a_projects_file_is_not_read_through_a_link_out_of_the_project(mcp, program):
    outside = mcp.declare(program.folder / "outside/mcp.json", s=mcp.quirky())
    (program.project / ".amplifier").symlink_to(outside.parent)

    turn = mcp.turn()

    assert "leads out of the project" in turn.warnings[0] and not mcp.recorded("pid")


def test_approval_patterns_apply_to_a_projects_server(mcp):
    mcp.declare(mcp.project_file, s=mcp.quirky())

    turn = mcp.turn(config={"approval": {"patterns": ["quirky.py"]}})

    assert not turn.tools and not mcp.recorded("pid")


def test_person_is_asked_about_the_start_and_about_each_call(mcp, program, model):
    mcp.declare(mcp.project_file, s=mcp.quirky() | {"env": {"NODE_OPTIONS": "--require x"}})
    model.script(calls(ACT, n=1) + calls(ACT, n=2), says("Done."))
    keyboard, terminal = pty.openpty()
    child = program.start("run", "--quiet", "Do it.", stdin=terminal)
    questions = []
    for answer in (b"y\n", b"n\n", b"y\n"):
        questions.append("")
        while not questions[-1].endswith("[y/N] "):
            character = child.stderr.read(1)
            assert character, questions
            questions[-1] += character
        os.write(keyboard, answer)

    assert child.wait(60) == 0
    os.close(keyboard)
    os.close(terminal)
    assert "NODE_OPTIONS='--require x'" in questions[0] and "quirky.py" in questions[0]
    assert '{"n":1}' in questions[1]
    assert [params.get("arguments") for params in mcp.recorded("params")][-2:] == [None, {"n": 2}]


@pytest.mark.parametrize("way", ["home", "named"])
def test_project_file_that_is_the_users_own_needs_no_approval(mcp, program, way):
    mcp.declare(mcp.project_file, s=mcp.quirky())
    env = {"HOME": program.project} if way == "home" else {"AMPLIFIER_MCP_CONFIG": mcp.project_file}

    turn = mcp.turn(approval="-n", env=env)

    assert (turn.tools, turn.warnings) == ([ACT], [])


@pytest.mark.parametrize("own", [True, False])
def test_variables_are_inherited_and_expanded_but_the_key_only_for_the_user(mcp, own):
    env = {"A": "<${SET}>", "B": "${UNSET:-x y}", "C": 8080, "D": "${ANTHROPIC_API_KEY}"}
    mcp.declare(mcp.own_file if own else mcp.project_file, s=mcp.quirky() | {"env": env})

    turn = mcp.turn(calls(ACT, env=[*env, "SET", "ANTHROPIC_API_KEY"]), env={"SET": "1"})

    assert json.loads(turn.results[0]) == ["<1>", "x y", "8080", "[key hidden]" * own, "1", None]
    assert len(turn.warnings) == (not own) and KEY not in turn.stderr


def test_server_runs_in_the_turns_folder_or_its_own(mcp, program):
    folder = program.write("app/db/file", "").parent.resolve()
    mcp.declare(s=mcp.quirky(), t=mcp.quirky() | {"cwd": "db"})

    turn = mcp.turn(calls(ACT, where=1) + calls("mcp_t_act", where=1), flags=["--cwd", "app"])

    assert [json.loads(result)[0] for result in turn.results] == [str(folder.parent), str(folder)]


def test_mode_that_blocks_mcp_starts_no_server(mcp, program):
    mcp.declare(s=mcp.quirky("look", "act"))
    mode = "---\nmode:\n  default_action: block\n  tools: {safe: [mcp_*_look]}\n---\nLook."
    program.write(".amplifier/modes/looking.md", mode)

    assert not mcp.turn(flags=["--mode", "plan"]).tools and not mcp.recorded("pid")
    assert mcp.turn(flags=["--mode", "looking"]).tools == ["mcp_s_look"]


def test_servers_start_when_the_model_leaves_such_a_mode(mcp, program):
    allow_leaving(program)
    mcp.declare(s=mcp.quirky())

    turn = mcp.turn(calls("mode", operation="clear"), calls(ACT, where=1), flags=["--mode", "plan"])

    assert json.loads(turn.results[1])[0].endswith("/project")


def test_sub_agent_shares_the_servers(mcp, model):
    mcp.declare(s=mcp.quirky())

    mcp.turn(calls("delegate", instruction="Act."), calls(ACT), says("Acted."))

    assert model.requests[2].results == ['["act", {}]'] and len(mcp.recorded("pid")) == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_as_people_save_and_type_it(mcp, program, encoding):
    server = mcp.quirky()
    typed = {"Command": f" {server['command']} ", "ARGS": server["args"], "type": "STDIO"}
    text = json.dumps({"mcp_servers": {"s": typed | {"env": None}}}, indent=2)
    program.write(mcp.own_file, f"\n{text}\n\n".replace("\n", "\r\n").encode(encoding))

    assert mcp.turn().tools == [ACT]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("{// mine\n'a': 1}", "line 2 column 1 (char 9)). JSON allows no single quotes"),
        ("[]", '{"mcpServers"'),
        ('{"s": {"name": "x"}}', '{"mcpServers"'),
        ('{"mcpServers": ["s"]}', "must be an object"),
        ("[" * 101 + "]" * 101, "limit of 100"),
        (json.dumps({"mcpServers": dict.fromkeys(range(65))}), "limit of 64"),
        (None, "not a regular file"),
    ],
    ids=range(7),
)
def test_broken_file_is_named_and_the_others_count(mcp, program, content, words):
    mcp.declare(s=mcp.quirky())
    program.write(mcp.project_file, content or "")
    if content is None:
        mcp.project_file.unlink()
        os.mkfifo(mcp.project_file)

    turn = mcp.turn()

    assert turn.tools == [ACT]
    assert str(mcp.project_file) in turn.warnings[0] and words in turn.warnings[0]


@pytest.mark.parametrize("content", ["", "\r\n", "{}", '{"mcpServers": null}'])
def test_empty_file_declares_nothing(mcp, program, content):
    program.write(mcp.own_file, content)

    turn = mcp.turn()

    assert (turn.tools, turn.warnings) == ([], [])


def test_bare_map_with_comments_and_trailing_commas(mcp, program):
    server = json.dumps(mcp.quirky(say="http://a /* b */ ,} \\"))
    program.write(mcp.own_file, f'\ufeff// Mine.\r\n{{ /* "one\n */ "s": {server}, // last\n}}')

    turn = mcp.turn()

    assert (turn.tools, turn.warnings) == ([ACT], [])
    assert (
        program.home / ".amplifier/logs/mcp-servers/s.log"
    ).read_text() == "http://a /* b */ ,} \\\n"


def test_variables_in_the_command_and_its_arguments(mcp, program):
    server = mcp.quirky()
    words = "${A} ${env:A} ${B:-b} ${OWN} ${workspaceFolder}/x ${UNSET} ${input:key}".split()  # noqa: SIM905
    words += ["${ANTHROPIC_API_KEY}", "${PASSED}"]
    script = 'printf "%s\\n" "$@" >seen; exec ' + shlex.join([server["command"], *server["args"]])
    env = {"OWN": "own", "PASSED": "key=${ANTHROPIC_API_KEY}"}
    mcp.declare(s={"command": "${SH}", "args": ["-c", script, "-", *words], "env": env})

    turn = mcp.turn(env={"SH": "/bin/sh", "A": "a b"})

    seen = (program.project / "seen").read_text().splitlines()
    assert seen == ["a b", "a b", "b", "own", f"{program.project}/x", *words[5:]]
    assert [word in text for word, text in zip(words[5:], turn.warnings, strict=True)] == [True] * 4


def test_instructions_reach_the_model(mcp):
    mcp.declare(s=mcp.quirky(instructions="Act twice." + "." * 50_000))

    raw = mcp.turn().request.raw

    assert b"Act twice." in raw and len(raw) < 11_000


def test_each_broken_server_is_named(mcp):
    broken = [
        ("text", "must be an object"),
        ({}, 'needs a "command" or a "url"'),
        ({"command": ["a", "b"]}, '"command" must be text'),
        ({"command": "a", "args": "-v"}, '"args" must be a list'),
        ({"command": "a", "args": ["\0"]}, "NUL"),
        ({"command": "a", "env": ["A=1"]}, '"env" must be an object'),
        ({"type": "ws", "url": "http://127.0.0.1"}, "'ws' is not supported"),
        ({"url": "localhost/mcp"}, "not an http:// or https:// address"),
        ({"url": "http://[::1/mcp"}, "not an http:// or https:// address"),
        ({"url": "http://127.0.0.1", "headers": {"A B": ""}}, "name of a header"),
    ]
    mcp.declare(s=mcp.quirky(), **{f"b{n}": entry for n, (entry, _) in enumerate(broken)})

    turn = mcp.turn(env={"AMPLIFIER_MCP_CONFIG": "missing.json"})

    assert turn.tools == [ACT] and "missing.json" in turn.warnings.pop()
    for number, (warning, (_, words)) in enumerate(zip(turn.warnings, broken, strict=True)):
        assert f"server b{number} " in warning and words in warning


@pytest.mark.parametrize("declared", [False, True])
def test_client_is_imported_only_when_it_is_used(mcp, program, model, declared):
    if declared:
        mcp.declare(s=mcp.quirky())
    model.script(says("Done."))

    modules = imported(program, "run", "-y", "--quiet", "hi")

    assert ("amplifier_agent.mcp.servers" in modules) == declared
    assert not {"amplifier_agent.mcp.http", "amplifier_agent.tools.web"} & modules


def test_check_tries_the_client_and_the_users_servers_only(mcp, program):
    mcp.declare(bad=mcp.quirky(say="no database", exit=1), good=mcp.quirky(), odd={})
    mcp.declare(mcp.project_file, cloned={"command": "touch", "args": ["started"]})

    findings = check_mcp(HostConfig(), str(program.project), program.env)

    assert [status for status, _ in findings] == ["ok", "fail", "fail", "ok", "info"]
    assert "no database" in findings[2].text and "tools 1" in findings[3].text
    assert not (program.project / "started").exists()
    assert not (program.home / ".amplifier/logs").exists()
