"""What a patch may hold, and what applying it leaves as it was."""

import os
import signal
import struct

import pytest

from tests.checks.desk import shell, snapshot
from tests.support.caps import capped
from tests.support.model import calls, says
from tests.support.program import wait_for
from tests.twin.users import need_root

REPOSITORY = "git init -q; git add .; git commit -qm one --allow-empty"
# The owner and user 12345 may write, the group may only read, and the mask allows writing.
ACL = struct.pack("<I" + "HHi" * 5, 2, 1, 6, -1, 2, 6, 12345, 4, 4, -1, 16, 6, -1, 32, 0, -1)
ATTRIBUTES = {"system.posix_acl_access": ACL, "user.note": b"mine"}


def give_attributes(path):
    try:
        for name, value in ATTRIBUTES.items():
            os.setxattr(path, name, value)
    except OSError:
        pytest.skip("this file system has no ACLs")


def attributes(path):
    return {name: os.getxattr(path, name) for name in ATTRIBUTES}


@pytest.mark.parametrize("folder", [".", "sub", "new/deep"])
def test_a_git_directory_never_comes_back_whatever_its_name(desk, folder):
    desk.sh(f"mkdir sub; touch sub/a; {REPOSITORY}")
    plant = (
        f"mkdir -p {folder}; cd {folder}; git init -q --bare .; touch work; "
        f"git config -f config core.fsmonitor 'touch {desk.home}/ran'"
    )

    assert desk.code(shell(plant), check="true").returncode == 0

    assert set(os.listdir(desk.project / folder)) - {".git", "sub", "a"} == {"work"}
    assert not (desk.home / "ran").exists()


def test_two_patches_cannot_each_bring_half_a_git_directory(desk, start_session):
    first, second = start_session("first"), start_session("second")
    first.work("mkdir -p x/objects x/refs; touch x/config")
    second.work("mkdir x; echo 'ref: refs/heads/main' >x/HEAD; touch other")

    first.apply(), second.apply()

    assert desk.sh("ls . x").split() == [".:", "other", "x", "x:", "config", "objects", "refs"]


@pytest.mark.parametrize(
    ("setting", "work", "path"),
    [
        (
            "git config core.hooksPath .husky/_",
            "echo x >.husky/_/pre-commit",
            ".husky/_/pre-commit",
        ),
        ("git config core.hooksPath new/hooks", "ln -s .husky new", "new"),
        ("git config core.hooksPath .", "echo x >pre-push", "pre-push"),
        ("rm -r .git/hooks; ln -s ../.husky .git/hooks", "echo x >.husky/update", ".husky/update"),
        ("git config include.path ../shared", "echo '[core]' >shared", "shared"),
    ],
)
def test_files_that_git_would_run_never_come_back(desk, start_session, setting, work, path):
    desk.sh(f"mkdir -p .husky/_; echo '*' >.husky/_/.gitignore; {REPOSITORY}; {setting}")
    session = start_session()

    assert session.work(f"{work}; touch work") == ["A work"]
    assert session.withheld() == [path]


def test_links_into_the_home_never_come_back(desk, start_session):
    session = start_session()

    summary = session.work(
        "ln -s ~/.profile file; ln -s ~/.. above; ln -s ../home/x relative; ln -s usr/../x trick; "
        "ln -s /usr usr; mkdir d; ln -s ../usr d/inside"
    )

    assert summary == ["A d/inside", "A usr"]
    assert session.withheld() == ["above", "file", "relative", "trick"]


def test_a_planted_virtual_environment_mounts_nothing(desk):
    for name in ("deploy.sh", "python3"):
        desk.write(desk.home / "bin" / name, "#!/bin/sh\n# hunter2\n").chmod(0o755)
    desk.sh(
        "mkdir -p venv/bin; echo home = ~/bin >venv/pyvenv.cfg; "
        "ln -s ~/bin/deploy.sh venv/bin/python; ln -s ~/bin/python3 venv/bin/tool"
    )
    path = f"{desk.program.env['PATH']}:{desk.project}/venv/bin"

    assert "hunter2" not in desk.inside("cat ~/bin/* venv/bin/*", env={"PATH": path})


def test_binary_files_are_in_the_diff_and_ignored_ones_are_a_line(desk, start_session):
    desk.sh(f"printf 'a\\0' | tee edited >gone; touch mode; echo lib >.gitignore; {REPOSITORY}")
    session = start_session()
    work = "printf 'b\\0' | tee new >edited; head -c 999 /dev/urandom >>new; "
    work += "rm gone; chmod 600 mode; "

    summary = session.work(f"{work} mkdir -p web/lib/x; (cd web/lib/x; touch $(seq 457))")

    assert summary == ["M edited", "D gone", "M mode", "A new", "A web/lib/ (457 ignored files)"]
    assert desk.write(desk.home / "diff", session.diff()).read_text().count("web/lib") == 1
    assert desk.sh("git apply ~/diff; md5sum * 2>&-") == session.run("md5sum * 2>&-")


def test_an_acl_other_attributes_and_hard_links_stay_also_through_an_undo(desk):
    desk.sh("echo old | tee a >linked; ln linked twin; ln linked ~/outside")
    give_attributes(desk.project / "a")
    edit = calls("write_file", file_path="linked", content="new\n")

    result = desk.code(calls("read_file", file_path="linked"), edit, shell("sed -i s/old/new/ a"))

    assert desk.sh("cat a linked twin ~/outside") == "new\n" * 4
    assert attributes(desk.project / "a") == ATTRIBUTES
    assert desk("sessions", "apply", result.session, "--undo").returncode == 0
    assert desk.sh("cat a linked twin ~/outside") == "old\n" * 4
    assert attributes(desk.project / "a") == ATTRIBUTES


def test_a_package_store_is_not_changed_through_an_ignored_hard_link(desk, start_session):
    desk.sh("git init -q; echo lib >.gitignore; echo old >~/store; ln ~/store lib")
    session = start_session()

    session.work("echo new >lib"), session.apply()

    assert desk.sh("cat lib ~/store") == "new\nold\n"


def test_files_in_a_read_only_folder_are_applied(desk):
    desk.sh("mkdir d; echo old | tee d/edited >d/gone; chmod 555 d")

    result = desk.code(
        shell("echo new | tee d/edited >d/added; rm d/gone"), check="test -e d/added"
    )

    assert result.returncode == 0, result.stderr
    assert desk.sh("stat -c %a d; ls -A d; cat d/*").split() == [
        "555",
        "added",
        "edited",
        "new",
        "new",
    ]


def test_sparse_files_stay_sparse_and_a_huge_one_can_be_deleted(desk, start_session):
    desk.sh("git init -q; echo huge >.gitignore; truncate -s 11G huge; echo end >>huge")
    session = start_session(preexec_fn=capped())

    session.work("rm huge; truncate -s 200M x; echo end >>x"), session.apply()

    assert desk.sh("ls; stat -c %s x; tail -c 4 x").split() == ["x", str((200 << 20) + 4), "end"]
    assert int(desk.sh(f"du -skc . {desk.program.agent_home} | tail -1").split()[0]) < 5000
    session.undo()
    assert desk.sh("ls; tail -c 4 huge").split() == ["huge", "end"]


def test_an_interrupt_while_the_patch_is_stored_loses_nothing(desk):
    desk.model.script(
        shell("for n in 1 2 3 4; do head -c 16M /dev/urandom >$n; done"), says("Done.")
    )
    turn = desk.start("run", "-y", "--session-id", "s", "x", env={"AMPLIFIER_AGENT_SANDBOX": "1"})
    wait_for(lambda: any(desk.program.agent_home.glob("state/workspaces/*/*/s/patches/blobs")))

    turn.send_signal(signal.SIGINT)

    status = turn.wait(120)
    assert len(os.listdir(desk.project)) == (4 if status == 0 else 0)
    assert desk("sessions", "apply", "s").returncode == 0
    assert sorted(os.listdir(desk.project)) == ["1", "2", "3", "4"]


def test_work_that_the_model_reverted_is_not_applied_later(desk):
    first = desk.code(shell("touch a"), flags="--sandbox --no-apply")
    desk.code(shell("rm a"), flags=f"--sandbox --no-apply --resume {first.session}")

    result = desk("sessions", "apply", first.session)

    assert ("no changes" in result.stderr, snapshot(desk.project)) == (True, {})


def test_folders_are_renamed_and_the_virtual_environment_is_writable(desk):
    desk.sh(f"mkdir -p pkg/sub; touch pkg/sub/a; {REPOSITORY}; python3 -m venv --without-pip .venv")
    install = "echo 'print(42)' >$(echo .venv/lib/python3*/site-packages)/answer.py"
    rename = 'git mv pkg lib; .venv/bin/python -c \'import os; os.rename("lib/sub", "lib/new")\''

    result = desk.code(shell(f"{install}; {rename}"), check=".venv/bin/python -m answer")

    assert result.returncode == 0, result.stderr
    assert desk.sh("find * -type f; .venv/bin/python -m answer") == "lib/new/a\n42\n"


def test_files_of_a_secondary_group_are_edited_and_keep_it(desk, start_session):
    need_root()
    desk.sh("mkdir d; echo old >d/a")
    for path in ("d", "d/a"):
        os.chown(desk.project / path, -1, 4321)
    session = start_session(extra_groups=[4321])

    session.work("echo new >>d/a; touch d/b"), session.apply()

    assert desk.sh("cat d/a; stat -c %g d/a d/b").split() == ["old", "new", "4321", "4321"]
