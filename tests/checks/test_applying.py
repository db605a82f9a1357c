import hashlib
import json
import os
import random
import re
import signal
import subprocess
from pathlib import Path

import pytest

from tests.checks.desk import shell, snapshot
from tests.checks.edits import random_edits
from tests.support.caps import capped
from tests.support.model import ScriptedModel, calls, says
from tests.support.program import wait_for
from tests.support.terminal import OnTerminal
from tests.twin.users import need_root


def meanwhile(action):
    """A step in which the user does something, and the model then stops."""

    def step(request):
        action()
        return says("Done.")

    return step


@pytest.mark.parametrize("seed", range(int(os.environ.get("KILL_ROUNDS", 3))))
def test_applying_gives_what_working_in_place_would_and_undoing_reverts_it(desk, seed):
    chance = random.Random(seed)
    desk.sh(random_edits(chance, 60))
    desk.sh("cp -a . ~/in-place")
    before, steps = snapshot(desk.project), [random_edits(chance, 12) for _ in range(3)]
    desk.sh("cd ~/in-place; " + "\n".join(steps))

    result = desk.code(*map(shell, steps))

    assert result.returncode == 0, result.stderr
    assert snapshot(desk.project) == snapshot(desk.home / "in-place") != before
    assert desk("sessions", "apply", result.session, "--undo").returncode == 0
    assert snapshot(desk.project) == before


def test_nothing_under_git_comes_back_and_commits_arrive_as_changes(desk):
    desk.sh("git init -q; echo a >a; git add .; git commit -qm one")
    git = snapshot(desk.project / ".git")

    desk.inside(
        "echo b >a; git commit -qam two; echo evil >.git/hooks/pre-commit; "
        "git init -q inner; echo x >inner/file; mkdir -p s/.GIT; touch s/.GIT/config"
    )

    assert snapshot(desk.project / ".git") == git
    assert desk.sh("git status --short; ls -A inner s").split() == [
        *("M", "a", "??", "inner/", "inner:", "file", "s:")
    ]


def test_caches_set_id_bits_and_special_files_stay_behind(desk):
    desk.write("old/__pycache__/a.pyc", "x")

    desk.inside(
        "rm -r old; mkdir __pycache__ .pytest_cache; touch __pycache__/a tool closed; "
        "chmod 4755 tool; chmod 0 closed; mkfifo pipe"
    )

    modes = {path.name: path.lstat().st_mode & 0o7777 for path in desk.project.iterdir()}
    assert modes == {"tool": 0o755, "closed": 0}


def test_applying_replaces_a_link_and_never_writes_through_one(desk):
    outside = desk.write(desk.home / "outside/file", "mine")
    (desk.project / "link").symlink_to(outside)
    (desk.project / "door").symlink_to(outside.parent)

    desk.inside("rm link door; echo new >link; mkdir door; echo new >door/file")

    assert outside.read_text() == "mine"
    assert snapshot(desk.project)["door/file"][1] == snapshot(desk.project)["link"][1] == b"new\n"


@pytest.mark.parametrize(
    ("user", "named"),
    [
        ("echo mine >a", "a"),
        ("rm a", "a"),
        ("mv a b", "a"),
        ("echo mine >new", "new"),
        ("echo mine >gone/file", "gone/file"),
        ("mv sub ~/moved; ln -s ~/moved sub", "sub/new"),
    ],
)
def test_a_users_change_is_kept_and_nothing_is_applied(desk, user, named):
    desk.sh("echo a >a; mkdir gone sub; echo x >gone/file")
    work, after = shell("echo model >a; echo model >new; rm -r gone; touch sub/new"), []

    result = desk.code(
        work, meanwhile(lambda: (desk.sh(user), after.append(snapshot(desk.project))))
    )

    assert result.returncode == 1
    assert f"changed meanwhile: {named}." in result.stderr
    assert [snapshot(desk.project)] == after
    assert desk("sessions", "apply", result.session).returncode == 1
    assert not list(desk.home.glob("moved/*"))


def test_a_change_made_before_the_model_touched_the_file_is_kept_too(desk):
    file = desk.write("a", "original")

    def user_then_model(request):
        file.write_text("mine")
        return shell("echo model >a")

    desk.model.script(user_then_model, says("Done."))
    result = desk("run", "-y", "--session-id", "s", "x", env={"AMPLIFIER_AGENT_SANDBOX": "1"})

    assert (result.returncode, json.loads(result.stdout)["error"]["code"]) == (1, "apply_conflict")
    assert file.read_text() == "mine"
    assert desk("sessions", "apply", "s", "--force").returncode == 0
    assert file.read_text() == "model\n"
    assert desk("sessions", "apply", "s", "--undo").returncode == 0
    assert file.read_text() == "mine"


def test_a_users_change_to_another_file_is_no_conflict(desk):
    desk.write("a", "a"), desk.write("b", "b")

    result = desk.code(shell("echo model >a"), meanwhile(lambda: desk.sh("echo mine >b; touch c")))

    assert result.returncode == 0
    assert desk.sh("cat a b c") == "model\nmine\n"


def test_a_kept_patch_is_shown_and_applied_later(desk):
    desk.sh("seq 9000 >long; printf 'no end' >'a b'; echo x >gone; ln -s gone link; cp -a . ~/copy")
    before = snapshot(desk.project)
    work = (
        r"sed -i 4500d long; printf '\351\r\n' >>'a b'; rm gone link; echo x >link; chmod +x long"
    )

    result = desk.code(shell(work), flags="--sandbox --no-apply")

    assert (result.returncode, snapshot(desk.project)) == (0, before)
    diff = desk("sessions", "diff", result.session, encoding=None).stdout
    desk.write(desk.home / "diff", diff)
    assert desk("sessions", "apply", result.session).returncode == 0
    desk.sh("cd ~/copy; git apply ~/diff")
    assert snapshot(desk.project) == snapshot(desk.home / "copy") != before


def test_an_apply_that_fails_half_way_is_rolled_back(desk):
    desk.write("a", "old")
    result = desk.code(shell("echo new >a; echo new z >z"), flags="--sandbox --no-apply")
    (pack,) = desk.program.agent_home.glob("state/workspaces/*/sessions/*/patches/blobs/*")
    pack.write_bytes(pack.read_bytes().replace(b"new z", b"wrong"))

    failed = desk("sessions", "apply", result.session)

    assert (failed.returncode, "damaged" in failed.stderr) == (1, True)
    assert snapshot(desk.project) == {"a": (0o644, b"old")}


def test_a_resumed_session_continues_from_its_kept_work(desk):
    desk.sh("echo old >a; mkdir gone; touch gone/file")
    first = desk.code(shell("echo new >a; rm -r gone; ln -s a link"), flags="--sandbox --no-apply")

    second = desk.code(shell("cat link; ls; touch b"), flags=f"--sandbox --resume {first.session}")

    assert second.results[-1] == "new\na\nlink"
    assert desk.sh("cat a; ls").split() == ["new", "a", "b", "link"]


def test_an_interrupted_run_keeps_its_work_as_a_patch(desk):
    desk.model.script(shell("touch made"), desk.model.hang)
    turn = desk.start("run", "-y", "--session-id", "s", "x", env={"AMPLIFIER_AGENT_SANDBOX": "1"})
    wait_for(lambda: len(desk.model.requests) == 2)

    turn.send_signal(signal.SIGTERM)

    assert (turn.wait(60), snapshot(desk.project)) == (143, {})
    assert "made" in desk("sessions", "diff", "s").stdout


@pytest.mark.parametrize(("answer", "content"), [("y", "new\n"), ("n", "old\n")])
def test_the_interactive_mode_shows_the_diff_and_asks(desk, answer, content):
    file = desk.write("a", "old\n")
    desk.model.script(shell("echo new >a"), says("Done."))

    with OnTerminal(desk, "code", "--sandbox", "-y", env={"NO_COLOR": "1"}) as terminal:
        terminal.read_until("You>")
        terminal.type("Do it.\r")
        shown = terminal.read_until("Apply")
        assert file.read_text() == "old\n"
        terminal.type(f"{answer}\r")
        terminal.read_until("tokens in")
        terminal.type("/exit\r")

    assert ("-old" in shown, "+new" in shown, file.read_text()) == (True, True, content)


@pytest.mark.parametrize(
    "excess",
    ["mkdir -p $(printf 'd/%.0s' $(seq 1000))", "mkdir -p $(printf '%0200d/' $(seq 22))"],
    ids=["depth", "length"],
)
def test_work_past_a_limit_is_refused_and_stays_in_its_twin(desk, excess):
    result = desk.code(shell(f"echo precious >work; {excess}"), preexec_fn=capped())

    assert (result.returncode, snapshot(desk.project)) == (1, {})
    assert "past the limit" in result.stderr
    upper, twin = re.search(r"It is in (\S+), until .* destroy (\S+)`", result.stderr).groups()
    assert Path(upper, "work").read_text() == "precious\n"
    assert desk("twin", "destroy", twin).returncode == 0


def test_a_folder_moved_in_during_the_run_is_not_deleted(desk):
    desk.sh("mkdir build ~/notes; echo mine >~/notes/old")

    def user_then_model(request):
        desk.sh("mv ~/notes build")
        return shell("rm -r build")

    result = desk.code(user_then_model)

    assert (result.returncode, desk.sh("cat build/notes/old")) == (0, "mine\n")


def test_of_two_runs_on_one_file_only_the_first_is_applied(desk):
    desk.write("a", "old\n")
    with ScriptedModel() as other:
        other.script(shell("echo first >a"), says("Done."))
        first = meanwhile(lambda: desk("code", "-p", "x", "--sandbox", env=other.env))

        second = desk.code(shell("echo second >a; touch b"), first)

    assert (second.returncode, desk.sh("cat *")) == (1, "first\n")


def test_new_files_get_the_users_umask(desk):
    steps = shell("mkdir folder"), calls("write_file", file_path="file", content="x")

    desk.code(*steps, umask=0o007)

    assert snapshot(desk.project) == {"folder": (0o770, None), "file": (0o660, b"x")}


def test_files_on_a_mount_below_the_project_are_seen_and_come_back(desk):
    need_root()
    desk.sh("mkdir 'a volume'; python3 -m venv --without-pip .venv")
    desk.model.script(shell("echo more >>'a volume/data'; touch .venv/x"), says("Done."))
    owner = f"{desk.user.pw_uid}" if desk.user else "0"
    script = f"""
        mount -t tmpfs none 'a volume'; echo data >'a volume/data'; chown -R {owner} 'a volume'
        setpriv --reuid={owner} --regid={owner} --clear-groups "$@" >&2; cat 'a volume/data'
    """
    run = [desk.program.executable, "code", "-p", "x", "--sandbox", "--check=.venv/bin/python -V"]
    argv = ["unshare", "--mount", "sh", "-ec", script, "sh", *run]

    after = subprocess.check_output(argv, cwd=desk.project, env=desk.program.env)

    assert after == b"data\nmore\n"
    assert (desk.project / ".venv/x").exists()


def test_an_apply_that_can_be_neither_finished_nor_rolled_back_says_so(desk):
    old, new = b"old\n" * 600_000, b"z\n" * 40_000  # Each is large enough to be stored by itself.
    desk.write("a", old)

    def damage():
        (session,) = desk.program.agent_home.glob("state/workspaces/*/sessions/*")
        for content in (old, new):
            name = hashlib.sha256(content).hexdigest()
            desk.sh(f"cd {session}; mkdir -p patches/blobs; echo damaged >patches/blobs/{name}")

    result = desk.code(shell("echo new >a; yes z | head -40000 >z"), meanwhile(damage))

    assert (result.returncode, "was cut short" in result.stderr) == (1, True)
    assert not any(claim in result.stdout + result.stderr for claim in ("Applied", "unchanged"))
