from tests.support.model import calls, says


def test_agents_md_is_read_from_the_repository_root_down(agent, program, model):
    program.write(program.folder / "AGENTS.md", "Above the repository.")
    program.write(".git/HEAD", "")
    program.write("AGENTS.md", "\ufeffRoot rule.\r\nSecond line.\r\n")
    inner = program.write("pkg/agents.md", "Package rule.").parent

    agent.results(flags=("--cwd", inner))
    agent.results(flags=("--cwd", inner), approval="-n")

    allowed, declined = (request.system for request in model.requests)
    assert 0 < allowed.index("\n\nRoot rule.\nSecond line.") < allowed.index("Package rule.")
    assert "Above" not in allowed
    assert "Package rule." in declined
    assert "Root rule." not in declined


def test_an_odd_agents_md_is_named_and_the_turn_continues(agent, program, model):
    model.always(says("Hi."))

    for content in ("x" * 64_001, "rule".encode("utf-16")):
        program.write("AGENTS.md", content)
        result = agent.run()
        assert result.error is None
        assert "AGENTS.md" in result.warnings[0]


def test_an_unknown_tool_or_a_missing_argument_is_answered(agent):
    unknown, missing = agent.results(calls("teleport") + calls("read_file"))

    assert "read_file" in unknown
    assert "file_path" in missing
