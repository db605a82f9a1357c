"""`exec`, `file-push` and `file-pull`, on every backend."""

import json
import os
import pty
import re
import select
import signal
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.program import wait_for


@pytest.fixture(scope="module")
def twin(lasting_site):
    return lasting_site.launch("name: my shop")


def running(twin, name):
    """A zombie does not count: the test image's init reaps only once a second."""
    return bool(re.search(rf"\({name}\) [^Z]", twin.run("cat /proc/[0-9]*/stat").stdout))


@contextmanager
def terminal(twin, *args):
    """Yields the child, and a function that types keys and reads until a text shows."""
    master, peer = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), peer)
    child = twin.site.start("exec", *args, env={"TERM": "xterm"}, **streams)

    def expect(keys, text):
        os.write(master, keys.encode())
        seen = b""
        while text.encode() not in seen:
            assert select.select([master], [], [], 60)[0], seen
            seen += os.read(master, 4096)

    try:
        yield child, expect
    finally:
        os.close(master), os.close(peer)


def test_json_mode_reports_the_command_and_exits_0(twin):
    words = ["sh", "-c", 'cat; echo "$0 $1" >&2; exit 7', "--", "$HOME"]

    result = twin.site.json("exec", twin.id, "--", *words, input="typed é")

    assert result == {
        "id": twin.id,
        "command": """sh -c 'cat; echo "$0 $1" >&2; exit 7' -- '$HOME'""",
        "exit_code": 7,
        "stdout": "typed é",
        "stderr": "-- $HOME\n",
    }


def test_a_twin_is_a_machine_of_its_own(twin):
    name, user, folder, path = twin("uname -n; id -u; pwd; echo $PATH").split()
    assert (name, user, folder) == (twin.id, "0", "/root")
    assert path.startswith("/root/.cargo/bin:/root/.local/bin:")
    assert not running(twin, "pytest")
    assert twin.run(f"ls {twin.site.project}").returncode != 0

    twin(f"touch /etc/{twin.id} /usr/local/bin/{twin.id}")
    assert not os.path.exists(f"/etc/{twin.id}") and not os.path.exists(f"/usr/local/bin/{twin.id}")


def test_a_command_gets_a_folder_a_user_and_variables_that_no_argv_shows(twin):
    secret, odd = os.urandom(8).hex(), "it's $HOME\n é"
    settings = twin.site.write("env.json", json.dumps({"ODD": odd, "PATH": "/bin:/usr/bin"}))
    flags = "--cwd=/usr", "--user=daemon", "--env=KEY", "--env=A=b=c", "--env-json", settings
    script = 'echo "$(id -un) $USER $HOME $PWD $A $PATH $KEY"; read _; printf %s "$ODD"'
    command = "--stream", twin.id, "--", "bash", "-c", script
    child = twin.site.start("exec", *flags, *command, env={"KEY": secret}, stdin=subprocess.PIPE)

    assert child.stdout.readline() == f"daemon daemon /usr/sbin /usr b=c /bin:/usr/bin {secret}\n"
    assert secret.encode() not in subprocess.check_output(["ps", "-axwwo", "command="])
    assert twin.run(f"grep -rs {secret} /dev/shm /tmp").stdout == ""
    assert child.communicate("\n") == (odd, "")
    as_number = twin.site.json(
        "exec", "--user=77:5", twin.id, "--", "sh", "-c", "id -u; id -g; pwd"
    )
    assert as_number["stdout"].split() == ["77", "5", "/"]


def test_a_bad_folder_user_or_variable_is_named_and_nothing_runs(twin):
    mistakes = {
        "--cwd=/nowhere": "no folder /nowhere",
        "--user=nemo": "no user nemo",
        "--env=sk-secret": "no such variable",
        "--env=sk-secret;=1": "letters, digits",
        f"--env-json={twin.site.write('list.json', '[1]')}": "object of strings",
        f"--env-json={twin.site.write('dotenv', 'KEY=sk-secret')}": "not valid JSON",
    }
    for flag, words in mistakes.items():
        error = twin.site.error("exec", flag, twin.id, "touch", "/tmp/ran")
        assert words in error and "sk-secret" not in error
    assert twin.run("test -e /tmp/ran").returncode == 1


def test_an_allow_list_is_refused_where_it_could_not_hold(twin):
    profile = twin.site.profile("access: {ports: [{host: 18999, container: 80}]}")

    assert "needs a namespace twin" in twin.site.error("launch", profile, "--allow-host=a.example")


def test_stream_mode_passes_bytes_and_the_exit_code_as_they_come(twin):
    script = r"printf '\377\n'; read -r line; echo $line >&2; exit 9"
    flags = "--stream", "--timeout", "none", "--visual-id", ""
    child = twin.site.start(
        "exec", *flags, twin.id, "--", "bash", "-c", script, stdin=subprocess.PIPE, encoding=None
    )

    assert child.stdout.readline() == b"\xff\n"
    assert child.communicate(b"later\n") == (b"", b"later\n")
    assert child.returncode == 9


def test_a_timeout_ends_the_whole_command_but_only_in_stream_mode(twin):
    script = "setsid sleep 500 & sleep 500"
    error = twin.site.error("exec", "--stream", "--timeout", 1, twin.id, "--", "sh", "-c", script)

    assert "timed out after 1 s" in error
    assert not running(twin, "sleep")
    assert twin.site.json("exec", "--timeout", 0.01, twin.id, "sleep", "0.1")["exit_code"] == 0


def test_an_interrupt_ends_the_command(twin):
    child = twin.site.start("exec", "--stream", twin.id, "--", "sh", "-c", "echo; sleep 500")
    child.stdout.readline()
    wait_for(lambda: running(twin, "sleep"))
    child.send_signal(signal.SIGTERM)

    assert child.wait(60) == 143
    assert not running(twin, "sleep")


def test_what_a_command_leaves_in_the_background_continues(twin):
    twin("(until [ -e go ]; do sleep 0.1; done; touch done) &")
    twin("touch go")
    wait_for(lambda: twin.run("test -e done").returncode == 0)


@pytest.mark.parametrize(("label", "shown"), [("", "my-shop"), ("pr-42", "pr-42")])
def test_the_shell_has_a_terminal_and_a_marked_prompt(twin, label, shown):
    with terminal(twin, "--visual-id", label, twin.id) as (child, expect):
        expect("", f"(dtu:{shown})")
        expect("PS1='new> '; test -t 0 && echo term$((1+1))\n", "term2")
        expect("\n", f"(dtu:{shown})\x1b[0m new> ")
        expect("sh -c 'echo began$((1+1)); exec sleep 500'\n", "began2")
        expect("\x03", "new> ")
        expect("exit 5\n", "logout")
        assert child.wait(60) == 5


def test_stream_mode_has_a_terminal_if_the_caller_has(twin):
    with terminal(twin, "--stream", twin.id, "--", "test", "-t", "1") as (child, _):
        assert child.wait(60) == 0


def test_flags_may_stand_between_the_id_and_the_command(twin):
    assert twin.site("exec", twin.id, "--stream", "echo", "a", "--", "-b").stdout == "a -b\n"


def test_a_closed_input_is_an_empty_one(twin):
    closed = {"preexec_fn": lambda: os.close(0)}
    assert twin("cat", **closed) == ""
    assert "stdin is closed" in twin.site.error("exec", twin.id, **closed)


def test_files_go_in_and_come_out_unchanged(twin):
    site, data, odd = twin.site, os.urandom(3_000_000), "it's $(a) file"
    site.write("one", data), site.write(odd, "").chmod(0o755)

    pushed = site.json("file-push", twin.id, "one", "/srv/a/b", "--mode=0640")
    site.json("file-push", twin.id, "one", odd, "/srv/many")
    pulled = site.json("file-pull", twin.id, "/srv/a/b", "back/copy")
    site.json("file-pull", twin.id, "/srv/a/b", f"/srv/many/{odd}", "back")

    assert pushed == {
        "instance_id": twin.id,
        "sources": ["one"],
        "dest": "/srv/a/b",
        "recursive": False,
    }
    assert pulled == pushed | {"sources": ["/srv/a/b"], "dest": "back/copy"}
    assert twin("stat -c '%a %u %g' /srv/a/b /srv/many/it*") == "640 0 0\n755 0 0\n"
    back = {path.name: path.read_bytes() for path in (site.project / "back").iterdir()}
    assert back == {"copy": data, "b": data, odd: b""}


def test_pushed_files_get_the_owner_that_is_asked_for(twin):
    if twin("cat /proc/self/uid_map").split()[2:] == ["1"]:
        pytest.skip("this user has no range in /etc/subuid, or uidmap is not installed")
    twin.site.write("owned/one", "")

    twin.site.json("file-push", "--uid=12", "--gid=34", twin.id, "owned/one", "/srv/alone")
    twin.site.json("file-push", "-r", "--uid=12", "--gid=34", twin.id, "owned", "/srv")

    assert twin("stat -c '%u %g' /srv/alone /srv/owned/one") == "12 34\n12 34\n"


def test_a_folder_lands_under_its_own_name(twin):
    site = twin.site
    site.write("data/deep/run.sh", "echo").chmod(0o755)
    (site.project / "data/deep/link").symlink_to("../deep/run.sh")

    site.json("file-push", "-r", twin.id, "./data/", "/srv/app/")
    twin("ln /srv/app/data/deep/run.sh /srv/app/data/same")
    site.json("file-pull", "-r", twin.id, "/srv/app/data", "out")
    site.json("file-pull", twin.id, "/srv/app/data/", "out")

    for name in ("deep/run.sh", "deep/link", "same"):
        path = site.project / "out/data" / name
        assert path.read_text() == "echo" and os.access(path, os.X_OK)
    assert (site.project / "out/data/deep/link").is_symlink()


def test_a_pushed_folder_does_not_replace_a_link_to_a_folder(twin):
    twin.site.write("lib/pushed", "here")

    twin.site.json("file-push", "-r", twin.id, "lib", "/opt/linked")
    twin("cd /opt/linked && mv lib real && mv real/pushed real/old && ln -s real lib")
    twin.site.json("file-push", "-r", twin.id, "lib", "/opt/linked")

    assert twin("cd /opt/linked && readlink lib && ls real") == "real\nold\npushed\n"


def test_a_copy_that_cannot_be_made_says_why_and_keeps_what_was_there(twin):
    site, kept = twin.site, twin.site.write("kept", "old")

    assert "-r" in site.error("file-push", twin.id, ".", "/srv")
    assert "-r" in site.error("file-pull", twin.id, "/etc", "etc")
    assert "-r" in site.error("file-push", "-r", "-R", twin.id, ".", "/srv")
    assert "-r" in site.error("file-pull", "-R", twin.id, "/etc", "etc")
    assert "no such file" in site.error("file-push", twin.id, "absent", "/srv")
    assert "no such file" in site.error("file-pull", twin.id, "/absent", "kept")
    assert "not a regular file" in site.error("file-pull", twin.id, "/dev/zero", "kept")
    assert "no folder" in site.error("file-push", "-P", twin.id, "kept", "/absent/kept")
    assert "no folder" in site.error("file-pull", "-P", twin.id, "/etc/passwd", "absent/passwd")
    assert "both" in site.error("file-push", twin.id, "kept", site.write("b/kept", ""), "/srv")
    assert "both" in site.error("file-pull", twin.id, "/etc/passwd", "/usr/bin/passwd", "out")
    assert kept.read_text() == "old"


def test_links_in_a_twin_never_lead_to_the_hosts_files(twin):
    site, private = twin.site, twin.site.write("private/file", "the host's")
    twin(f"""mkdir /srv/links && cd /srv/links && echo plain > plain && mkfifo pipe
        ln -s {private} file && ln -s {private.parent} folder
        ln -s ../../private/file relative && ln -s . here && ln -s here/.. above""")
    site.write("new", "the twin's")

    site.error("file-pull", twin.id, "/srv/links/file", "taken")
    result = site("file-pull", "-r", twin.id, "/srv/links", "pulled")
    site("file-push", twin.id, "new", "/srv/links/file")
    site("file-push", twin.id, "new", "/srv/links/folder/file")
    site("file-push", "-r", twin.id, "new", "/srv/links/folder")

    assert sorted(os.listdir(site.project / "pulled/links")) == ["here", "plain"]
    assert result.returncode == 0 and result.stderr.count("was skipped") == 5
    assert os.listdir(private.parent) == ["file"] and private.read_text() == "the host's"
