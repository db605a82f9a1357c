import json


def test_explain_names_each_file_and_calls_no_model(program):
    hooks = {"Stop": [{"hooks": [{"type": "command", "command": "touch ran\x1b[2J"}]}]}
    files = {
        program.agent_home / "settings.json": '{"permissions": {"deny": ["Bash"]}, "env": {}}',
        ".claude/settings.json": json.dumps({"hooks": hooks}),
        ".mcp.json": "{}",
        "AGENTS.md": "@docs/style.md",
        "docs/style.md": "Style.",
        "CLAUDE.md": "Other.",
        "CLAUDE.local.md": "Local.",
        "pkg/CLAUDE.md": "Package.",
        ".claude/skills/fix/SKILL.md": "---\nname: fix\n---\nFix.",
        ".claude/commands/fix.md": "Fix.",
        ".claude/agents/broken.md": "---\nname: broken",
        ".claude/agents/tester.md": "---\ndescription: Tests.\n---",
    }
    for name, text in files.items():
        program.write(name, text)

    result = program("code", "--explain")

    assert (result.returncode, result.stderr) == (0, "")
    text = result.stdout.replace(f"{program.project}/", "")
    for line in (
        f"Loaded {program.agent_home}/settings.json\n    deny: Bash\n    ignored: env",
        "Skipped .claude/settings.json: not trusted",
        "Stop runs: touch ran\\x1b[2J",
        "Skipped .mcp.json: not trusted",
        "Loaded AGENTS.md\n  Loaded docs/style.md",
        "first works in its folder: pkg/CLAUDE.md",
        "Skipped CLAUDE.md: AGENTS.md takes precedence",
        "Not read by default: CLAUDE.local.md",
        "Skipped .claude/commands/fix.md: .claude/skills/fix/SKILL.md has the same name",
        "Loaded .claude/agents/tester.md as tester",
        "broken.md: its front matter has no closing line",
    ):
        assert line in text
