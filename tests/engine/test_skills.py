import json

import pytest

from amplifier_agent.bundle.front_matter import as_text, parse_markdown
from tests.support.caps import capped
from tests.support.model import calls, fails, says
from tests.support.terminal import OnTerminal

COMMAND = "disable-model-invocation: true\n"


@pytest.fixture
def skill(program):
    def write(name, body="Body.", settings="", root=".amplifier/skills"):
        text = f"---\nname: {name}\ndescription: About {name}.\n{settings}---\n{body}\n"
        return str(program.write(f"{root}/{name}/SKILL.md", text))

    return write


def listed(program, *flags, **options):
    return json.loads(program("skills", "list", *flags, **options).stdout)


def test_a_fresh_install_lists_two_commands(program, skill):
    skill("for-the-model")

    assert [entry["name"] for entry in listed(program)] == ["code-review", "council"]


def test_the_first_root_wins_and_a_folder_counts_once(program, skill):
    roots = ["named", "variable", ".amplifier/skills", program.home / ".amplifier/skills"]
    roots += [".agents/skills", ".claude/skills"]
    roots += [program.home / ".agents/skills", program.home / ".claude/skills"]
    paths = [skill("deploy", settings=COMMAND, root=root) for root in roots]
    (program.project / "again").symlink_to("named")
    config = program.write("c.json", '{"skills": {"skills": ["named", "again"]}}')

    entry = listed(program, "--config", config, env={"AMPLIFIER_SKILLS_DIR": "variable"})[-1]

    assert entry == {
        "name": "deploy",
        "description": "About deploy.",
        "source": paths[0],
        "shadowed": [{"source": path} for path in paths[1:]],
    }


def test_a_terminal_gets_a_table_that_marks_hidden_skills(program, skill):
    path = skill("council", settings=COMMAND)

    with OnTerminal(program, "skills", "list") as terminal:
        assert "council (!)" in terminal.read_until(path)


def test_a_bad_config_fails_the_list(program):
    result = program("skills", "list", "--config", "missing")

    assert result.returncode == 2
    assert result.stderr.startswith("# skills list: ")


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff---\r\nname: odd\r\ndescription: Use when: testing\r\n{COMMAND}---\r\nBody.",
        f"\n\n--- \nName: odd\n\nDescription: Use when: testing  \n{COMMAND.upper()}---\nBody.",
        f"---\nname: 'odd'\ndescription: Use when: testing\ntags: [a, b]\n{COMMAND}---\nBody.",
        f"---\ndescription: >\n  Use when:\n  testing\nargument-hint: [a] [b]\n{COMMAND}---\nBody.",
    ],
)
def test_front_matter_loads_as_people_write_it(program, text):
    program.write(".claude/skills/odd/skill.md", text)

    entry = listed(program)[-1]

    assert (entry["name"], entry["description"]) == ("odd", "Use when: testing")


@pytest.mark.parametrize(
    "content",
    [
        "No front matter.",
        "---\nname: open\n",
        "---\n- a list\n---\n",
        "---\nname: tab\nmetadata:\n\tauthor: me\n---\n",
        "---\ndescription: Swallows\n  disable-model-invocation: true\n---\n",
        b"---\nname: caf\xe9\n---\n",
        pytest.param("---\nname: big\n---\n" + "x" * (1 << 20), id="large"),
        pytest.param(
            "---\na:\n" + "".join(" " * n + "a:\n" for n in range(1, 52)) + "---", id="deep"
        ),
    ],
)
def test_a_broken_skill_is_named_and_the_turn_continues(agent, program, model, skill, content):
    skill("sound")
    path = program.write(".amplifier/skills/broken/SKILL.md", content)
    model.script(calls("load_skill", list=True), says("Ok."))

    (warning,) = agent.run(preexec_fn=capped()).warnings

    assert str(path) in warning
    assert model.requests[1].results == ["- sound: About sound."]


def test_the_model_sees_and_loads_skills_but_not_commands(agent, program, model, skill):
    skill("release", "Tag it, with notes.py.")
    folder = program.write(".amplifier/skills/release/notes.py", "").parent
    skill("wipe", settings=COMMAND)

    loaded, refused, unknown = agent.results(
        *(calls("load_skill", skill_name=name) for name in ("release", "wipe", "../x")),
        approval="-n",
    )

    assert "About release." in model.requests[0].system
    assert "wipe" not in model.requests[0].system
    assert loaded.startswith("Tag it")
    assert str(folder) in loaded
    assert "Only the user" in refused
    assert "no skill" in unknown


def test_visibility_bounds_the_system_prompt(agent, model, skill):
    skill("first"), skill("second")

    agent.results(config={"skills": {"visibility": {"max_skills_visible": 1}}})
    agent.results(config={"skills": {"visibility": {"enabled": False}}})

    assert ["About first" in request.system for request in model.requests] == [True, False]
    assert "About second" not in model.requests[0].system


def test_an_inline_skills_body_becomes_the_prompt(agent, model, skill):
    skill("greet", "Greet <$ARGUMENTS>.", COMMAND)

    agent.results(prompt='!amplifier:skill greet "a"  \\1 $ARGUMENTS\nb ')

    assert model.requests[0].user_texts == ['Greet <"a"  \\1 $ARGUMENTS\nb >.']


def test_a_forks_answer_is_the_reply(agent, model):
    model.script(says("No faults."))
    flags = ("--session-id", "s", "--resume")

    result = agent.run(*flags, prompt="!amplifier:skill code-review src/")
    agent.results(flags=flags)

    assert result.envelope["reply"] == "No faults."
    assert "What to review: src/" in model.requests[0].user_texts[0]
    assert "delegate" not in model.requests[0].tools
    assert b"No faults." in model.requests[1].raw


def test_the_model_can_start_a_fork(agent, model, skill):
    skill("audit", "Audit it.", "context: fork\nmodel_role: fast\n")

    (result,) = agent.results(calls("load_skill", skill_name="audit"), says("Clean."))

    assert result.startswith("Clean.")
    assert model.requests[1].user_texts == ["Audit it."]
    assert "haiku" in model.requests[1].body["model"]


def test_the_council_hears_a_panel_and_then_sums_up(agent, model):
    model.script(*(says(f"Opinion {n}.") for n in range(4)), says("They differ."))

    result = agent.run(prompt="!amplifier:skill council Use a queue?")

    *members, chair = (request.user_texts[0] for request in model.requests)
    assert result.envelope["reply"] == "They differ."
    assert len(set(members)) == 4
    assert all("Use a queue?" in text and "Opinion" not in text for text in members)
    assert all(f"Opinion {n}." in chair for n in range(4))


def test_an_unknown_name_or_a_marker_from_a_tool_is_plain_text(agent, model):
    model.script(calls("bash", command="echo '!amplifier:skill council'"), says("Ok."))

    result = agent.run(prompt="!amplifier:skill nonsense x")

    assert "nonsense" in result.warnings[0]
    assert model.requests[1].user_texts == ["!amplifier:skill nonsense x"]
    assert len(model.requests) == 2


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ('"Deploy" the app', '"Deploy" the app'),
        ("'Tis the season", "'Tis the season"),
        ("No", "No"),
        ("First\ndescription: Second", "Second"),
        ("Odd \x7f\x1b bytes", "Odd \x7f\x1b bytes"),
        ("Tests it.\n  Use when: asked\n  to 🚀", "Tests it. Use when: asked to 🚀"),
        ("- or else\tnot", "- or else not"),
        ("|\n  When: asked\n\n  a: b: c", "When: asked a: b: c"),
        ("'Quoted: well' # A comment", "Quoted: well"),
    ],
)
def test_a_description_is_prose(typed, meant):
    page = parse_markdown(f"---\ndescription: {typed}\nargument-hint: [a] [b]\n---\n")

    assert as_text(page.settings["description"]) == meant


def test_a_real_fault_is_named_and_not_the_prose_above_it():
    with pytest.raises(ValueError, match="line 5"):
        parse_markdown("---\ndescription: Use when: a\n  or b\nmetadata:\n\tauthor: me\n---\n")


def test_a_skill_with_a_title_for_a_name_and_no_body_can_be_started(agent, program, model):
    program.write(".claude/skills/tidy/SKILL.md", "---\nname: Tidy Up\ndescription: Sweep.\n---")

    agent.results(prompt="!amplifier:skill tidy")

    assert model.requests[0].user_texts == ["Sweep."]


def test_a_council_that_nobody_answered_is_no_success(agent, model):
    model.script(*[fails(400, "no")] * 4, says("All agree."))

    result = agent.run(prompt="!amplifier:skill council Use a queue?")

    assert result.error["code"] == "provider_error"


def test_a_git_address_in_the_variable_is_explained(agent, model):
    model.script(says("Ok."))

    result = agent.run(env={"AMPLIFIER_SKILLS_DIR": "git+https://me:s3cret@localhost/skills"})

    assert "only in skills.skills" in result.warnings[0]
    assert "s3cret" not in result.stderr


def test_a_long_description_is_shown_whole(agent, program, model):
    description = " ".join(["word"] * 204) + " end"
    program.write(".claude/skills/long/SKILL.md", f"---\ndescription: {description}\n---\nBody.")

    agent.results()

    assert description in model.requests[0].system


def test_the_users_skill_replaces_a_built_in_one(agent, model, skill):
    skill("code-review", body="My way.")

    agent.results(prompt="!amplifier:skill code-review")

    assert "My way." in model.requests[0].user_texts


def test_skills_are_found_up_to_the_repositorys_root(program, skill):
    program.write(".git/HEAD", "")
    skill("above", settings=COMMAND, root="../.agents/skills")
    outer = skill("deploy", settings=COMMAND, root=".agents/skills")
    inner = skill("deploy", settings=COMMAND, root="pkg/.agents/skills")

    *built_in, entry = listed(program, cwd=program.project / "pkg")

    assert len(built_in) == 2
    assert (entry["source"], entry["shadowed"]) == (inner, [{"source": outer}])


@pytest.mark.parametrize(
    ("link", "target"),
    [
        (".claude/skills/x", "x"),
        (".claude/skills/x/SKILL.md", "x/SKILL.md"),
        (".claude/commands/x.md", "x/SKILL.md"),
        (".claude/commands", "x"),
    ],
)
def test_a_projects_link_never_leads_outside(program, skill, link, target):
    skill("x", settings=COMMAND, root=program.home / "private")
    (program.project / link).parent.mkdir(parents=True)
    (program.project / link).symlink_to(program.home / "private" / target)

    result = program("skills", "list")

    assert len(json.loads(result.stdout)) == 2
    assert "leads out of the project" in result.stderr


@pytest.mark.parametrize(
    ("body", "typed", "sent"),
    [
        ("Fix $ARGUMENTS.", "git:fix a $0", "Fix a $0."),
        ("From $0 to $ARGUMENTS[1], for $100.", "fix a 'b c'", "From a to b c, for $100."),
        ("Issue $1.", "fix 7", "Issue $1.\n\n7"),
        ("---\nargument-hint: [a] [b]\n---\nState: !`touch ran`", "fix", "Run those with bash"),
    ],
)
def test_a_command_file_is_a_skill_for_the_user(program, model, body, typed, sent):
    program.write(".claude/commands/git/fix.md", body)
    model.script(says("Done."))

    program("code", "-p", f"/{typed}")

    assert sent in model.requests[0].user_texts[-1]
    assert "git:fix" not in model.requests[0].system
    assert not (program.project / "ran").exists()
