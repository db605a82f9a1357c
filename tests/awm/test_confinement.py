"""Files in the project cannot make awm read or write outside it."""

import pytest

RULES = "version: awm.rules.v1\nrules: [{id: r, summary: Be kind}]\n"


@pytest.fixture
def outside(awm):
    folder = awm.program.home / "outside"
    folder.mkdir()
    return folder


@pytest.mark.parametrize(
    "path", ["{outside}/.bash_profile", "../escaped.db", "link/x", ".git/hooks/pre-push"]
)
def test_dotenv_cannot_put_the_database_outside(awm, outside, path):
    path = path.format(outside=outside)
    (awm.root / "link").symlink_to(outside)
    awm.write(".env", f"AWM_SQLITE_PATH={path}\nAWM_ALLOW_OUTSIDE_PATHS=true\n")

    error = awm.error("context", "--task-text=x")

    assert "set AWM_SQLITE_PATH in the environment" in error["message"]
    assert not (awm.root / path).exists()
    awm.open(env={"AWM_SQLITE_PATH": path})
    assert (awm.root / path).exists()


def test_dotenv_can_move_the_database_inside_the_project(awm):
    awm.write(".env", "AWM_SQLITE_PATH=state/mine.db\n")

    awm.open()

    assert (awm.root / "state/mine.db").exists()


@pytest.mark.parametrize(
    "name",
    [
        ".awm",
        ".awm/context.db",
        ".awm/init_candidates.json",
        ".gitignore",
        ".env.example",
        ".claude",
    ],
)
def test_init_writes_through_no_link(folder, name):
    outside = folder.program.home / "outside"
    outside.mkdir()
    link = folder.root / name
    link.parent.mkdir(exist_ok=True)
    link.symlink_to(outside if name in (".awm", ".claude") else outside / "file")

    ran = folder.raw("init", "--persist-candidates", "--apply-template=claude-hooks")

    assert "leads outside the project" in ran.stdout
    assert list(outside.iterdir()) == []


def test_a_rules_file_replaced_by_a_link_is_not_read(awm, outside):
    rules = awm.write(".awm/awm-rules.yaml", RULES)
    awm("init")
    rules.unlink()
    rules.symlink_to(awm.write(outside / "private", "private-key: value\n"))

    assert awm("fetch", "--key=project:.awm/awm-rules.yaml#r")["items"] == []
    message = awm.error("context", "--task-text=x")["message"]
    assert "AWM_ALLOW_OUTSIDE_PATHS" in message and "private-key" not in message


def test_the_user_can_allow_links_to_shared_files(awm, outside):
    (awm.root / ".env").symlink_to(awm.write(outside / "env", "AWM_PROJECT_ID=shared\n"))
    ignored = awm.raw("status")
    (awm.root / ".awm/awm-rules.yaml").symlink_to(awm.write(outside / "rules", RULES))

    receipt = awm.open(env={"AWM_ALLOW_OUTSIDE_PATHS": "true"})

    assert '"project_id": "project"' in ignored.stdout and "dotenv_ignored" in ignored.stderr
    assert [rule["key"] for rule in receipt["rules"]] == ["shared:.awm/awm-rules.yaml#r"]


def test_awm_runs_no_program_from_the_repositorys_config(awm, outside):
    awm.git("config", "core.fsmonitor", f"touch {outside}/ran; true")

    awm.open()

    assert list(outside.iterdir()) == []


def test_a_gated_run_is_refused_before_the_model_is_asked(awm, outside, model):
    awm.write(".env", f"AWM_SQLITE_PATH={outside}/.bash_profile\n")

    ran = awm.program("run", "-y", "hi", env={"AMPLIFIER_AGENT_GATE": "1"})

    assert ran.returncode and "AWM_SQLITE_PATH in .env" in ran.stdout + ran.stderr
    assert (list(outside.iterdir()), model.requests) == ([], [])
