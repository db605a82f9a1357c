from tests.support.model import calls, says


def test_the_users_file_comes_first_and_claude_md_is_the_fallback(agent, program, model):
    program.write(program.agent_home / "AGENTS.md", "Mine. @~/style.md")
    program.write(program.home / "style.md", "My style.")
    program.write(".git/HEAD", "")
    program.write("CLAUDE.md", "Root rule.")
    program.write("pkg/CLAUDE.md", "Hidden rule.")
    program.write("pkg/AGENTS.md", "Package rule.")

    agent.results(flags=("--cwd", "pkg"))

    system = model.requests[0].system
    places = [system.index(text) for text in ("Mine.", "My style.", "Root rule.", "Package rule.")]
    assert places == sorted(places)
    assert "Hidden" not in system


def test_imports_are_read_once_and_not_from_code(agent, program, model):
    text = "See @docs/a.md, (@docs/a.md) or @types/node. `@code.md` me@code.md\n```\n@code.md\n```"
    program.write("CLAUDE.md", text)
    program.write("docs/a.md", "First. @b\\ c.md @../CLAUDE.md")
    program.write("docs/b c.md", "Second.")
    program.write("code.md", "Third.")
    model.script(says("Done."))

    assert agent.run().warnings == []
    counts = [
        model.requests[0].system.count(text) for text in ("See @", "First.", "Second.", "Third.")
    ]
    assert counts == [1, 1, 1, 0]


def test_an_import_stays_inside_the_project_and_obeys_the_rules(program, model):
    outside = program.write(program.home / "private", "Secret.")
    program.write(".env", "Secret.")
    (program.project / "link").symlink_to(outside)
    program.write("AGENTS.md", "@../home/private @link @~/private @.env")
    model.script(says("Done."))

    stderr = program("code", "--deny", "Read(.env)", "-p", "Go.").stderr

    assert "Secret." not in model.requests[0].system
    assert "link: it leads out of the project" in stderr
    assert ".env: a rule denies" in stderr


def test_a_file_that_is_not_utf_8_is_named(agent, program, model):
    program.write("AGENTS.md", "Rule.\nCafé.".encode("latin-1"))
    model.script(says("Done."))

    (warning,) = agent.run().warnings

    assert "AGENTS.md: line 2 is not UTF-8" in warning
    assert "\ufffd" not in model.requests[0].system


def test_a_subfolders_file_comes_with_the_first_result_from_there(agent, program, model):
    program.write("AGENTS.md", "Root rule.")
    program.write("a/AGENTS.md", "Rule of a. @../AGENTS.md")
    program.write("a/b/CLAUDE.md", "Rule of b.")
    program.write("c/AGENTS.md", "Rule of c.")
    program.write("a/b/x", "x")

    first, second, third = agent.results(
        calls("read_file", file_path="a/b/x"),
        calls("write_file", file_path="a/y", content="y"),
        calls("apply_patch", diff="*** Add File: c/z\n+z\n"),
    )

    assert 0 < first.index("Rule of a.") < first.index("Rule of b.")
    assert "Root rule." not in first
    assert "Rule of" not in second
    assert "Rule of c." in third
    assert len({request.system for request in model.requests}) == 1
    assert "Rule of" not in model.requests[0].system


def test_gits_files_are_not_imported_and_unread_files_are_named(program, model):
    program.write(".git/config", "Secret.")
    program.write("CLAUDE.local.md", "Local.")
    program.write(".claude/rules/a.md", "Rule.")
    program.write("CLAUDE.md", "@.git/config @.claude/rules/a.md")
    model.script(says("Done."))

    stderr = program("code", "-p", "Go.").stderr

    assert "Secret." not in model.requests[0].system
    assert "config: it is in .git" in stderr
    assert f"Not read: {program.project}/CLAUDE.local.md. " in stderr


def test_a_tool_list_under_a_similar_key_restricts_an_agent(agent, program, model):
    program.write(".claude/agents/a.md", "---\ndescription: Reads.\ntool: Read\n---\nRead.")

    agent.results(calls("delegate", agent="a", instruction="Go."), says("Read."))

    assert list(model.requests[1].tools) == ["read_file"]
