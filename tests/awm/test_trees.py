"""Finding the changes in every kind of project folder."""

import os
import random
import shutil
import sys

import pytest

from amplifier_agent.awm import tree
from amplifier_agent.awm.errors import AwmError
from amplifier_agent.awm.settings import AwmSettings
from tests.awm.workspace import check


def finish(awm, **options):
    """The files of the run, after a verification that a strict `done` accepts."""
    assert awm.verify(**options)["passed"]
    result = awm.done(**options)
    assert result["accepted"], result
    return awm("history", "--entity=run", **options)["items"][0].get("files_changed", [])


@pytest.mark.parametrize("kind", ["no git", "no commit", "first commit", "broken git"])
def test_projects_without_commits(folder, kind):
    if kind == "broken git":
        (folder.root / ".git").mkdir()
    elif kind != "no git":
        folder.git("init", "-q")
    folder.checks(check("unit", "cd src && python3 -c 'import new'"))
    for name in ("src/kept.py", "src/gone.py", "outside.txt"):
        folder.write(name, "")
    folder.open()
    folder.write("src/new.py", "")
    folder.write(".env", "SECRET=1\n")
    (folder.root / "src/gone.py").unlink()
    if kind == "first commit":
        folder.commit()

    assert finish(folder) == ["src/gone.py", "src/new.py"]
    folder.write("src/kept.py", "# edited\n")
    assert "stale" in folder.issues()


def test_a_worktree_is_a_project_of_its_own(awm):
    other = awm.program.folder / "second"
    awm.git("worktree", "add", "-q", other)
    awm.open(cwd=other / "src")
    awm.write(other / "src/app.py", "two\n")
    awm.write("other.txt", "in the first tree\n")

    assert finish(awm, cwd=other) == ["src/app.py"]
    assert not awm.database.exists()


def test_submodules_from_outside_and_inside(awm):
    library = shutil.copytree(awm.root, awm.program.folder / "library")
    awm.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "vendor")
    awm.commit()
    awm.open(scope=["vendor"])
    awm.write("vendor/src/app.py", "two\n")

    assert finish(awm) == ["vendor"]
    awm.write("vendor/src/app.py", "three\n")
    assert "stale: vendor" in awm.issues()

    inside = {"cwd": awm.root / "vendor"}
    assert awm.open(**inside)["_meta"]["project_id"] == "vendor"
    awm.write("vendor/src/app.py", "four\n")
    assert finish(awm, **inside) == ["src/app.py"]


@pytest.mark.parametrize("path", ["", "state/elsewhere.db"])
def test_the_database_is_never_a_change_even_when_committed(awm, path):
    awm.program.env["AWM_SQLITE_PATH"] = path
    awm.open()
    awm.git("add", "-A")
    awm.git("commit", "-qm", "With the database")

    assert finish(awm) == []
    assert (awm.root / (path or ".awm/context.db")).exists()


@pytest.mark.skipif(sys.platform == "darwin", reason="APFS takes only UTF-8 names")
def test_a_name_that_is_not_utf8(awm):
    name = os.fsdecode(b"src/caf\xe9.py")
    awm.open()
    awm.write(name, "new\n")

    assert finish(awm) == [name]
    assert awm("init")["candidate_count"] == 3
    assert awm.raw("fetch", "--key=run:1", "--format=markdown").returncode == 0


def test_a_receipt_whose_commit_is_gone(awm):
    awm.open()
    awm.git("commit", "-q", "--amend", "-m", "Reworded")
    awm.git("reflog", "expire", "--expire=now", "--all")
    awm.git("gc", "-q", "--prune=now")

    assert "open a new receipt" in awm.error("verify", "--receipt-id", awm.receipt)["message"]


def test_too_many_files_without_git(folder, monkeypatch):
    monkeypatch.setattr(tree, "MAX_FILES_WITHOUT_GIT", 2)
    for name in "abc":
        folder.write(name, "")

    with pytest.raises(AwmError, match="make it a git repository"):
        tree.LocalTree(AwmSettings({}, str(folder.root))).baseline()


@pytest.mark.parametrize("seed", range(4))
def test_changes_are_the_files_that_differ_whatever_git_was_told(awm, seed):
    chance = random.Random(seed)
    paths = [awm.root / name for name in ("a", "b c", "src/app.py", "src/é")]
    local = tree.LocalTree(AwmSettings(awm.program.env, str(awm.root)))

    def step():
        path = chance.choice(paths)
        path.parent.mkdir(exist_ok=True)
        chance.choice(
            [
                lambda: path.write_text("one\n"),
                lambda: path.write_text("two\n"),
                lambda: path.unlink(missing_ok=True),
                lambda: awm.git("add", "-A"),
                lambda: awm.git("rm", "-qf", "--cached", path, check=False),
                lambda: awm.git("reset", "-q", "--soft", "HEAD~", check=False),
                lambda: awm.git("stash", "-q", check=False),
                awm.commit,
            ]
        )()
        return {str(p.relative_to(awm.root)): p.exists() and p.read_text() for p in paths}

    before = [step() for _ in range(8)][-1]
    baseline = local.baseline()
    for _ in range(30):
        differing = {name for name, text in step().items() if text != before[name]}
        listing = awm.git("diff", "-z", "--name-only", "--no-renames", baseline["head"], "HEAD")
        changes = local.changes(baseline)
        masked = set(listing.stdout.split("\0")) & set(changes.uncommitted)
        assert changes.paths == sorted(differing | masked)
