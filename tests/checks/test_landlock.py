"""`--isolation landlock`, where namespaces are forbidden as they are in a Docker container."""

import json
import os
import shutil
import signal
import socket
import time

import pytest

from amplifier_agent.core.errors import AgentError
from amplifier_agent.twin.landlock import rules
from tests.checks import container
from tests.checks.desk import shell, snapshot
from tests.support.model import KEY, calls, says
from tests.support.program import wait_for

FLAGS = "--sandbox --isolation landlock"
REPOSITORY = """
git init -q; mkdir -p pkg locked; echo one >pkg/a; echo two >b; ln b second-name; ln -s b link
touch locked/f; git add .; git commit -qm first; chmod 555 locked
"""
MESS = """
git mv pkg lib && echo changed >>b && rm link && mkdir -p link/deep && touch link/deep/new
git commit -qam second && git config core.fsmonitor evil && chmod 755 locked && rm locked/f
cp -p .git/HEAD $TMPDIR/h; tr a-z A-Z <$TMPDIR/h >.git/HEAD; touch -r $TMPDIR/h .git/HEAD
"""


@pytest.fixture
def desk(desk):
    try:
        rules.abi_version()
    except AgentError as error:
        pytest.skip(error.message)
    folder = desk.program.folder
    wrapper = shutil.copy(container.__file__, folder)
    command = f'#!/bin/sh\nexec python3 {wrapper} {desk.program.executable} "$@"\n'
    desk.program.executable = desk.write(folder / "in-container", command)
    desk.program.executable.chmod(0o755)
    yield desk
    assert not list(desk.program.agent_home.glob("state/snapshots/*"))


def test_namespaces_are_not_silently_replaced(desk):
    result = desk.code()

    assert (result.returncode, desk.model.requests) == (1, [])
    assert "--isolation landlock" in result.stderr and "Run as root" not in result.stderr
    report = desk("doctor").stdout
    assert "not let this user create namespaces" in report and "landlock` works" in report


def test_work_is_checked_at_the_projects_own_path_and_applied_without_git(desk):
    desk.sh(REPOSITORY)
    desk.write("big", "x" * (5 << 20))
    git = snapshot(desk.project / ".git")

    result = desk.code(
        shell(MESS + "echo more >>big; touch $TMPDIR/left ~/left"),
        calls("grep", pattern="changed") + calls("write_file", file_path="c", content="3"),
        flags=FLAGS,
        check=f"cat {desk.project}/lib/a c && git log -1 | grep first && ! ls ~/left $TMPDIR/left",
    )

    assert result.returncode == 0, result.stderr
    assert "second-name" in result.results[1] and "run again" not in result.stderr
    assert (
        desk.sh("cat lib/a b c; ls -d link/deep/* locked")
        == "one\ntwo\nchanged\n3link/deep/new\nlocked\n"
    )
    assert snapshot(desk.project / ".git") == git


def test_after_failing_checks_the_project_is_as_it_was_and_the_work_is_a_patch(desk):
    desk.sh(REPOSITORY)
    before, times = snapshot(desk.project), desk.sh("stat -c '%Y %h %u' b pkg/a .git/HEAD")

    result = desk.code(
        shell(MESS + "chmod 0 lib link/deep/new"),
        says("Done."),
        shell("chmod 755 lib; chmod 644 link/deep/new; cat lib/a; git config core.fsmonitor"),
        flags=FLAGS,
        check="rm -rf pkg lib; false",
    )

    assert (result.returncode, snapshot(desk.project)) == (3, before), result.stderr
    assert desk.sh("stat -c '%Y %h %u' b pkg/a .git/HEAD") == times
    assert result.results[1].startswith("one\n")
    assert "+changed" in desk("sessions", "diff", result.session).stdout


def test_root_leaves_another_users_project_in_their_ownership(desk):
    """As with a volume in a container."""
    desk.sh(REPOSITORY + ("" if desk.user else "chown -hR 4321:4321 ."))
    owner = desk.sh("stat -c %u:%g .")

    result = desk.code(shell(MESS), flags=FLAGS, check="cat lib/a")

    assert result.returncode == 0, result.stderr
    assert desk.sh("find . -printf '%U:%G\\n' | sort -u") == owner


def test_work_and_hard_links_survive_a_second_round(desk):
    desk.sh("echo old >a; ln a b; ln a c")

    result = desk.code(
        shell("sed -i s/old/new/ b"), says("Done."), shell("cat a b c"), flags=FLAGS, check="false"
    )

    assert result.results[1].split() == ["old", "new", "old"]
    assert desk.sh("cat a b c; stat -c %h b").split() == ["old", "old", "old", "3"]


def test_an_edit_that_keeps_the_size_and_time_is_what_the_checks_see(desk):
    desk.write("a", "good\n")
    edit = "cp -p a $TMPDIR/a; echo evil >a; touch -r $TMPDIR/a a"

    result = desk.code(shell(edit), flags=FLAGS, check="grep good a")

    assert (result.returncode, (desk.project / "a").read_text()) == (3, "good\n")


def test_commands_are_kept_from_the_home_other_folders_keys_and_sockets(desk):
    secret = desk.write(desk.home / ".ssh/id", "hunter2")
    beside = desk.write(desk.program.folder / "beside/file", "hunter2")
    desk.write(desk.home / "data", "exposed\n")
    desk.write(".env", "hunter2")
    path = str(desk.program.folder / "beside/socket")
    connect = f"python3 -c 'from socket import *; socket(AF_UNIX).connect(\"{path}\")'"
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(path), unix.listen()
        reach = f": </dev/tcp/127.0.0.1/{tcp.getsockname()[1]} && echo TCP; {connect} && echo UNIX"

        closed = desk.code(
            shell(f"cat {desk.home}/data {secret} {beside} .env /proc/*/environ | tr -d '\\0'"),
            shell(f"echo x >{secret}; rm {beside}; touch {desk.home}/data/../new /etc/twin-test"),
            shell(reach),
            flags=f"{FLAGS} --expose ~/data --hide .env",
            check="grep hunter2 .env",
        )
        opened = desk.inside(reach, flags=f"{FLAGS} --network")

    read, written, reached = closed.results
    assert closed.returncode == 0, closed.stderr
    assert "exposed" in read and not any(word in read for word in ("hunter2", KEY, "key hidden"))
    assert written.count("Permission denied") >= 3
    assert [file.read_text() for file in (secret, beside, desk.project / ".env")] == ["hunter2"] * 3
    assert not {"TCP", "UNIX"} & set(reached.split())
    assert {"TCP", "UNIX"} & set(opened.split()) == {"TCP"}


def test_a_link_that_the_model_makes_does_not_make_us_read_the_home(desk):
    secret = desk.write(desk.home / "secret", "---\ndescription: hunter2\n---\nhunter2")
    skill = ".claude/skills/mine"
    links = f"mkdir -p {skill}; ln -s {secret} AGENTS.md; ln -s {secret} {skill}/SKILL.md"

    result = desk.code(
        shell(links),
        calls("load_skill", skill_name="mine"),
        calls("delegate", instruction="x"),
        flags=f"{FLAGS} --no-apply",
    )

    assert "no skill" in result.results[1]
    assert not any("hunter2" in f"{sent.system}{sent.results}" for sent in desk.model.requests)


def test_a_hook_that_would_run_outside_among_the_models_files_is_refused(desk):
    hooks = {"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]}
    desk.write(desk.program.agent_home / "settings.json", json.dumps({"hooks": hooks}))

    result = desk.code(flags=FLAGS)

    assert (result.returncode, "unconfined" in result.stderr) == (2, True)


def test_the_models_processes_are_gone_before_the_checks(desk):
    daemon = "env -i setsid sh -c 'while :; do echo x >>ticks; sleep .02; done' >/dev/null 2>&1 &"

    result = desk.code(
        shell("sleep 500 >/dev/null 2>&1 & echo $! >$TMPDIR/pid"),
        shell(f"kill $(cat $TMPDIR/pid) && echo killed; {daemon} sleep .1"),
        flags=f"{FLAGS} --no-baseline",
        check='before=$(wc -c <ticks); sleep .3; [ "$(wc -c <ticks)" = "$before" ]',
    )

    assert (result.returncode, result.results[1]) == (0, "killed"), result.stderr


def test_a_memory_limit_holds_and_a_process_limit_needs_a_cgroup(desk):
    seen = desk.inside("python3 -c 'b\"x\" * (300 << 20)'", flags=f"{FLAGS} --max-memory 100M")
    assert "limit of 100 MiB" in seen
    if desk.user:
        assert "cannot be enforced" in desk.code(flags=f"{FLAGS} --max-processes 50").stderr


def test_our_own_output_in_the_project_is_not_rolled_back(desk):
    desk.model.script(shell("touch made"), says("All done."))

    desk.sh(f"{desk.program.executable} code -p x {FLAGS} --check 'ls made' >log 2>&1")

    log = (desk.project / "log").read_text()
    assert "Checking: ls made" in log and "All done." in log and "M log" not in log


def start_and_wait(desk):
    desk.sh(REPOSITORY)
    before = snapshot(desk.project)
    desk.model.script(shell(MESS + "touch started; sleep 500"))
    child = desk.start("code", "-p", "x", *FLAGS.split())
    wait_for((desk.project / "started").exists)
    return child, before


def test_a_signal_restores_the_project_and_keeps_the_work(desk):
    child, before = start_and_wait(desk)
    second = desk("code", "-p", "x", *FLAGS.split())

    child.send_signal(signal.SIGTERM)
    session = child.communicate()[1].partition("Session: ")[2].split()[0]

    assert second.returncode == 1 and "Another run" in second.stderr
    assert snapshot(desk.project) == before
    assert "+changed" in desk("sessions", "diff", session).stdout


def test_after_a_kill_the_next_command_restores_the_project_and_loses_nothing(desk):
    child, before = start_and_wait(desk)

    kill(desk, child)
    desk.sh("cp .git/index .git/lock; mv .git/lock .git/index")  # As `git status` does.
    notice = desk("sessions", "list").stderr

    assert "was killed" in notice and snapshot(desk.project) == before
    assert {"started", "lib", "b"} <= kept_files(notice)
    assert "was killed" not in desk("sessions", "list").stderr


def kill(desk, child):
    child.kill()
    child.wait()
    wait_for(lambda: list(desk.program.agent_home.glob("state/twins/*/all-ended")))
    time.sleep(0.02)  # File times advance in ticks.


def kept_files(notice):
    return set(os.listdir(notice.rpartition("are now in ")[2].strip().removesuffix(".")))


def test_what_the_user_did_after_a_kill_is_rolled_back_only_on_request(desk):
    child, before = start_and_wait(desk)
    kill(desk, child)
    desk.sh("tr A-Z a-z <.git/HEAD >h; mv h .git/HEAD")
    desk.sh("git config --unset core.fsmonitor; echo x >mine; git add mine; git commit -qm mine")
    after = snapshot(desk.project)

    notice = desk("sessions", "list").stderr
    refused = desk("code", "-p", "x", *FLAGS.split())

    assert "changed since: mine" in notice and "not restored" in notice
    assert refused.returncode == 1 and snapshot(desk.project) == after
    desk.sh("touch " + notice.partition("create the file ")[2].split()[0])
    assert "mine" in kept_files(desk("sessions", "list").stderr)
    assert snapshot(desk.project) == before


def test_a_failed_restore_says_that_the_project_is_changed(desk):
    child, before = start_and_wait(desk)
    (original,) = desk.program.agent_home.glob("state/snapshots/*/original")
    moved = original.rename(original.with_name("moved"))

    child.send_signal(signal.SIGTERM)
    said = child.communicate()[1]
    moved.rename(original)

    assert "may still hold the model's unchecked changes" in said, said
    assert "is restored" in desk("sessions", "list").stderr
    assert snapshot(desk.project) == before
    (kept,) = desk.program.agent_home.glob("state/twins/*")
    assert (kept / "project/started").exists()
    assert desk("twin", "destroy", kept.name).returncode == 0


# Each way to change a file's metadata. Prints those that work.
CHANGE_METADATA = """
import ctypes, os, sys
path = sys.argv[1]
folder, name = os.open(os.path.dirname(path), os.O_PATH), os.path.basename(path)
fd = os.open(path, os.O_RDONLY)
os.symlink(path, link := os.environ["TMPDIR"] + "/link")
def libc(function, *arguments):
    if getattr(ctypes.CDLL(None), function)(*arguments):
        raise OSError
for number, change in enumerate([
    lambda: os.chmod(path, 0o700),
    lambda: os.chmod(link, 0o701),
    lambda: os.chmod(fd, 0o702),
    lambda: os.chmod(f"/proc/self/fd/{fd}", 0o703),
    lambda: os.chmod(name, 0o704, dir_fd=folder),
    lambda: libc("lchmod", path.encode(), 0o705),
    lambda: os.chown(path, os.getuid(), -1),
    lambda: os.lchown(path, -1, os.getgid()),
    lambda: os.chown(fd, -1, -1),
    lambda: os.chown(name, -1, -1, dir_fd=folder),
    lambda: os.utime(fd),
    lambda: os.utime(link, (1, 2)),
    lambda: os.setxattr(path, "user.a", b"1"),
    lambda: os.setxattr(fd, "user.b", b"22"),
    lambda: os.removexattr(path, "user.a", follow_symlinks=False),
]):
    try:
        change()
        print(number, end=" ")
    except OSError:
        pass
os.unlink(link)
print("end")
"""


def test_metadata_can_be_changed_in_the_project_and_nowhere_else(desk):
    outside = desk.write(desk.home / "data", "")
    desk.write("change.py", CHANGE_METADATA)
    desk.write("inside", "")
    desk.as_user()
    before = outside.stat()
    attributes = "import os; print(os.listxattr('inside'), os.getxattr('inside', 'user.b'))"

    result = desk.code(
        shell(f"python3 change.py {outside}; chattr +d {outside} 2>/dev/null"),
        shell(f'python3 change.py $PWD/inside; stat -c "%a %Y" inside; python3 -c "{attributes}"'),
        shell("ln -s /missing l; touch -hd @5 l /dev/null && stat -c %Y l; rm l; chmod 0 missing"),
        flags=f"{FLAGS} --expose ~/data",
    )

    refused, allowed, others = result.results
    assert refused.startswith("end") and outside.stat().st_ctime_ns == before.st_ctime_ns
    assert allowed.splitlines() == [
        " ".join(map(str, range(15))) + " end",
        "705 2",
        "['user.b'] b'22'",
    ]
    assert others.startswith("5\n") and "No such file" in others


def test_chmod_neither_blocks_the_restore_nor_changes_the_snapshot_nor_passes_a_check(desk):
    desk.sh("echo old >a; touch protected ~/flag")
    before, snapshots = snapshot(desk.project), desk.program.agent_home / "state/snapshots"
    copy = f'{snapshots}/$(printf %s "$PWD" | sha256sum | cut -c1-32)/original/protected'

    result = desk.code(
        shell(f"chmod 755 {copy} {desk.home}/flag; touch protected; chmod 0 {snapshots}; echo >a"),
        flags=f"{FLAGS} --no-baseline --protect protected",
        check=f"test -x protected || test -x {desk.home}/flag",
    )

    assert result.results[0].count("Operation not permitted") == 3
    assert (result.returncode, snapshot(desk.project)) == (3, before), result.stderr


def test_a_time_limit_before_the_first_request_is_no_interrupt(desk):
    desk.sh("git init -q")

    result = desk.code(flags=FLAGS, env={"AMPLIFIER_AGENT_MAX_TIME": "0.001"})

    assert (result.returncode, "time limit" in result.stderr) == (1, True), result.stderr


def test_a_time_limit_during_the_baseline_is_named(desk):
    result = desk.code(flags=f"{FLAGS} --max-time 1", check="sleep 500")

    assert "time limit of 1 s" in result.stderr and "Interrupted" not in result.stderr
    assert (result.returncode, desk.model.requests) == (1, [])
