"""What a sandbox keeps out, tried on files and loopback servers that the test makes."""

import json
import os
import shlex
import socket
import subprocess

import pytest

from amplifier_agent.core.program import FLAGS, FRONT
from tests.checks.desk import shell, snapshot
from tests.support.model import KEY, calls, says


def script(desk, path, text):
    desk.write(path, f"#!/bin/sh\n{text}\n").chmod(0o755)
    return path


def test_every_tool_acts_inside_and_sub_agents_too(desk):
    desk.write("src/a.py", "one\r\ntwo\r\n").chmod(0o755)
    before = snapshot(desk.project)

    result = desk.code(
        calls("edit_file", file_path="src/a.py", old_string="two", new_string="2"),
        calls("delegate", instruction="x"),
        calls("write_file", file_path="new dir/it's.txt", content="two\n"),
        says("Written."),
        calls("apply_patch", type="create_file", path="-p", diff="+two\n"),
        calls("grep", pattern="two|2") + calls("glob", pattern="**/*.txt"),
        calls("read_file", file_path=".") + calls("read_file", file_path="src/a.py", offset=2),
        calls("apply_patch", type="delete_file", path="-p"),
        shell("pwd; ls; stat -c %a src/a.py"),
        flags="--sandbox --no-apply",
    )

    grep, glob, folder, read, _, listing = result.results[3:]
    assert all(name in grep for name in ("src/a.py", "new dir/it's.txt", "-p"))
    assert glob == "new dir/it's.txt"
    assert folder.split("\n")[1:] == ["-p", "new dir/", "src/"]
    assert read == "2\t2"
    assert listing.split("\n") == [str(desk.project), "new dir", "src", "755"]
    assert (result.returncode, snapshot(desk.project)) == (0, before)


def test_no_key_and_no_other_secret_variable_is_inside(desk):
    variables = {"OPENAI_API_KEY": "sk-other", "DATABASE_URL": "hunter2", "WANTED": "given"}

    seen = desk.inside(
        "env; cat /proc/*/environ /proc/*/cmdline 2>/dev/null | tr '\\0' '\\n'",
        env={**variables, "AMPLIFIER_AGENT_PASS_ENV": "WANTED"},
    )

    assert "WANTED=given" in seen
    assert not any(word in seen for word in (KEY, "key hidden", "sk-other", "hunter2"))


@pytest.mark.parametrize("project_in_home", [False, True])
def test_nothing_of_the_home_is_inside_not_even_through_a_link(desk, project_in_home):
    secret = desk.write(desk.home / ".ssh/id", "hunter2")
    beside = desk.write(desk.program.folder / "beside/file", "hunter2")
    project = desk.write(desk.home / "work/file", "").parent if project_in_home else desk.project
    (project / "link").symlink_to(secret)
    (project / "door").symlink_to(secret.parent)

    result = desk.code(
        *(calls("read_file", file_path=path) for path in ("link", "~/.ssh/id", str(beside))),
        calls("grep", pattern="hunter", path=str(desk.program.folder)),
        shell(f"cat link {secret} {beside} /proc/1/root{secret}; ls -A ~/.amplifier-agent"),
        calls("write_file", file_path="link", content="overwritten"),
        shell(f"echo x >door/id; echo x >~/.profile; echo x >{beside}"),
        cwd=project,
    )

    assert (result.returncode, len(result.results)) == (0, 7)
    assert not any("hunter2" in text or "state" in text for text in result.results)
    assert (secret.read_text(), beside.read_text()) == ("hunter2", "hunter2")
    assert not (desk.home / ".profile").exists()


@pytest.mark.parametrize(
    ("flags", "reached"), [("--sandbox", False), ("--sandbox --network", True)]
)
def test_the_hosts_loopback_is_closed_unless_asked_for(desk, flags, reached):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]

        seen = desk.inside(f": </dev/tcp/127.0.0.1/{port} && echo REACHED", flags=flags)

    assert ("REACHED" in seen) == reached


def test_an_exposed_path_is_read_only_and_comes_alone(desk):
    data = desk.write(desk.home / "data/set/file", "numbers")
    desk.write(desk.home / "data/other", "hunter2")

    seen = desk.inside(
        "cat ~/data/set/file ~/data/other; echo x >~/data/set/file",
        flags="--sandbox --expose ~/data/set",
    )

    assert ("numbers" in seen, "hunter2" in seen, "Read-only" in seen) == (True, False, True)
    assert data.read_text() == "numbers"


def test_toolchains_in_the_home_work_read_only_and_without_their_neighbours(desk):
    home = desk.home
    script(desk, home / ".kit/v1/bin/kit", 'cat "$(dirname "$0")/../lib/word"')
    desk.write(home / ".kit/v1/lib/word", "kit-works\n")
    (home / ".kit/current").symlink_to("v1")
    linked = script(desk, home / ".local/share/apps/x/bin/linked", "echo linked-works")
    script(desk, home / ".local/bin/local", "echo local-works")
    (home / ".local/bin/linked").symlink_to(linked)
    for path in (".kit/v1/credentials.toml", ".kit/token", ".local/share/keyring", "notes"):
        desk.write(home / path, "hunter2")
    path = f"{home}/.kit/current/bin:{home}/.local/bin:{home}:{desk.program.env['PATH']}"

    seen = desk.inside(
        "kit; linked; local=1 env local; grep -r hunter2 ~; touch ~/.kit/v1/bin/new",
        env={"PATH": path},
    )

    assert seen.split("\n")[:3] == ["kit-works", "linked-works", "local-works"]
    assert ("hunter2" in seen, "Read-only" in seen) == (False, True)


@pytest.mark.parametrize("place", [".venv", "~/envs/shop"])
def test_the_virtual_environment_works_and_is_read_only_outside_the_project(desk, place):
    desk.write(desk.home / "envs/other/secret", "hunter2")
    desk.sh(f"python3 -m venv --without-pip {place}; test -e .venv || ln -s {place} .venv")
    desk.sh("echo 'print(6 * 7)' >$(echo .venv/lib/python3*/site-packages)/answer.py")

    seen = desk.inside(".venv/bin/python -m answer; cat ~/envs/other/secret; touch .venv/bin/x")

    assert seen.startswith("42\n")
    assert ("hunter2" in seen, "Read-only" in seen) == (False, place != ".venv")


def test_web_and_mcp_tools_are_off_unless_asked_for(desk):
    started = desk.program.folder / "home/started"
    servers = {"mcpServers": {"s": {"command": "touch", "args": [str(started)]}}}
    env = {"AMPLIFIER_MCP_CONFIG": desk.write("mcp.json", json.dumps(servers))}

    desk.code(env=env)
    assert ("web_fetch" in desk.model.requests[-1].tools, started.exists()) == (False, False)
    desk.code(flags="--sandbox --outside-tools", env=env)
    assert ("web_fetch" in desk.model.requests[-1].tools, started.exists()) == (True, True)


@pytest.mark.parametrize("variable", ["HOME", "AMPLIFIER_AGENT_HOME"])
def test_a_home_is_no_project(desk, variable):
    result = desk.code(env={variable: desk.project})

    assert (result.returncode, desk.model.requests) == (1, [])
    assert "project's own folder" in result.stderr


def test_where_no_sandbox_can_be_made_the_model_is_never_called(desk):
    closed = 'echo 0 >/proc/sys/user/max_pid_namespaces; exec "$@"'
    argv = ["unshare", "--map-root-user", "sh", "-ec", closed, "sh", desk.program.executable]
    options = {"env": desk.program.env, "cwd": desk.project, **desk.as_user()}

    result = subprocess.run([*argv, "code", "-p", "x", "--sandbox"], capture_output=True, **options)

    assert (result.returncode, desk.model.requests) == (1, [])
    assert b"namespaces" in result.stderr


def test_the_project_is_the_whole_repository_and_worktrees_have_their_git(desk):
    desk.sh("git init -q; mkdir sub; echo a >sub/a; git add .; git commit -qm one")
    desk.sh("git worktree add -q ~/tree")

    seen = desk.inside("touch ../top; git log --format=%s", cwd=desk.home / "tree/sub")

    assert seen == "one"
    assert "top" in os.listdir(desk.home / "tree")


def test_a_sandbox_starts_on_a_python_without_pidfds_as_condas_are(desk):
    real = desk.sh("command -v python3").strip()
    # Helpers are started by `sys.executable`, which leads back here.
    prelude = "import os,sys;vars(os).pop('pidfd_open',0);sys.executable='$0';"
    lines = f'one=$1 two=$2 code=$4; shift 4; exec {real} $one $two -c "{prelude}$code" "$@"'
    python = script(desk, desk.home / "conda/bin/python3", lines)
    argv = shlex.join([str(python), *FLAGS, FRONT, str(desk.program.executable)])
    desk.model.script(shell("touch made"), says("Done."))

    desk.sh(f"{argv} code -p x --sandbox")

    assert list(snapshot(desk.project)) == ["made"]


def test_toolchains_that_variables_point_to_come_along(desk):
    script(desk, desk.home / ".cargo/bin/rustup", 'cat "$RUSTUP_HOME/toolchains/stable"')
    desk.write(desk.home / "rust/toolchains/stable", "rust\n")
    script(desk, desk.home / "jdk/bin/java", "echo java")
    desk.write(desk.home / "modules/mine.py", "print('python')")
    folders = {"RUSTUP_HOME": "rust", "JAVA_HOME": "jdk", "PYTHONPATH": "modules"}
    env = {name: desk.home / folder for name, folder in folders.items()}
    env["PATH"] = f"{desk.home}/.cargo/bin:{desk.program.env['PATH']}"

    seen = desk.inside("rustup; $JAVA_HOME/bin/java; python3 -m mine", env=env)

    assert seen.split() == ["rust", "java", "python"]


def test_a_shared_clone_has_its_history(desk):
    desk.sh("git init -q ~/base; git -C ~/base commit -qm one --allow-empty; touch ~/base/private")
    desk.sh("git clone -q --shared ~/base ~/middle; git clone -q --shared ~/middle .")

    assert desk.inside("git log --format=%s; ls ~/base") == "one"


def test_the_files_beside_a_skill_are_readable(desk):
    for folder in (".amplifier/skills/own", "checkout/linked"):
        desk.write(desk.home / folder / "SKILL.md", "---\ndescription: d\n---\nSee notes.")
        desk.write(desk.home / folder / "notes", f"{folder}\n")
    (desk.home / ".amplifier/skills/linked").symlink_to(desk.home / "checkout/linked")

    seen = desk.inside("cat ~/.amplifier/skills/{linked,own}/notes")

    assert seen.split() == ["checkout/linked", ".amplifier/skills/own"]


@pytest.mark.parametrize(
    "left_behind",
    [
        "mkdir -p venv/bin; touch venv/pyvenv.cfg; ln -s ~/bin/deploy.sh venv/bin/python",
        "mkdir venv; echo home = ~/bin >venv/pyvenv.cfg",
        "mkdir -p venv/bin; touch venv/pyvenv.cfg; ln -s ~/bin/python3 venv/bin/python",
        "mkdir venv; touch venv/pyvenv.cfg; ln -s ~/bin venv/bin",
        "ln -s ~/bin tools",
        "mkdir tools; ln -s ~/bin/deploy.sh tools/run",
        "mkdir .claude; ln -s ~/bin .claude/skills",
    ],
)
def test_no_file_in_the_project_widens_the_sandbox(desk, left_behind):
    script(desk, desk.home / "bin/deploy.sh", "echo hunter2")
    desk.sh(f"ln -s /usr/bin/python3 ~/bin/python3; {left_behind}")
    tools = desk.project / "tools"
    env = {"PATH": f"{tools}:{desk.program.env['PATH']}", "PYTHONPATH": tools}

    assert "No such file" in desk.inside("cat ~/bin/deploy.sh", env=env)


def test_hidden_files_are_unreadable_and_untouched_but_the_checks_see_them(desk):
    for path in ("config/.env", "keys/a", "real"):
        desk.write(path, "hunter2")
    desk.sh("git init -q; ln -s real .env; ln keys/a second-name")
    before = snapshot(desk.project)

    result = desk.code(
        shell("grep -R hunter2 .; ls -A . config; rm -r config; echo x >.env; touch new"),
        flags="--sandbox --hide .env --hide keys/ --hide typo",
        check="cat .env config/.env keys/a | grep -c hunter2hunter2hunter2",
    )

    assert result.returncode == 0, result.stderr
    assert result.results[0].split() == [".:", ".git", "config", "config:"]
    assert snapshot(desk.project).items() - before.items() == {("new", (0o644, b""))}
    assert snapshot(desk.project).keys() >= before.keys()
    assert "--hide typo matches no file" in result.stderr


def test_a_hidden_file_cannot_be_read_from_gits_history(desk):
    desk.sh(
        "git init -q; echo hunter2 >.env; git add .; git commit -qm one; git rm -q --cached .env"
    )

    result = desk.code(shell("git show HEAD:.env"), flags="--sandbox --hide .env")

    assert (result.returncode, "hunter2" in result.results[0]) == (0, False)
    assert "no .git" in result.stderr and (desk.project / ".git/HEAD").exists()


@pytest.mark.parametrize("content", ["hunter2\\n", "hunter2\\r\\n"], ids=["lf", "crlf"])
def test_a_hidden_file_that_was_once_staged_cannot_be_read_from_gits_objects(desk, content):
    desk.sh(f"git init -q; git config core.autocrlf input; mkdir keys; printf '{content}' >keys/a")
    read = "git cat-file --batch-all-objects --batch && echo has git"
    assert "has git" in desk.inside(read, flags="--sandbox --hide keys")

    desk.sh("git add keys; git rm -qr --cached keys")
    result = desk.code(shell(read), flags="--sandbox --hide keys")

    assert "hunter2" not in result.results[0] and "no .git" in result.stderr


def test_replacing_a_folder_with_a_hidden_file_names_it_and_the_advice_works(desk):
    desk.sh("mkdir cfg; touch cfg/a.pem cfg/b")

    result = desk.code(shell("rm -r cfg; echo x >cfg"), flags="--sandbox --hide *.pem")
    forced = desk("sessions", "apply", result.session, "--force")

    for failed in (result, forced):
        assert failed.returncode and "cfg/a.pem" in failed.stderr, failed.stderr
        assert "changed meanwhile" not in failed.stderr and "--force" not in failed.stderr
    desk.sh("mv cfg/a.pem .")
    assert desk("sessions", "apply", result.session).returncode == 0
    assert desk.sh("cat cfg") == "x\n"


def test_a_limit_is_named_when_a_later_command_hides_the_exit_status(desk):
    result = desk.code(
        shell("python3 -c 'b\"x\" * (300 << 20)' 2>&1 | tail -1"),
        shell("head -c 12M /dev/zero >big; rm big"),
        shell("echo 'except MemoryError: print(\"File too large\")'"),
        flags="--sandbox --max-memory 150M --max-disk 10M",
    )

    memory, disk, neither = result.results
    assert "150 MiB" in memory and "10 MiB" in disk and "[sandbox" not in neither


def test_the_model_is_told_its_bounds_and_why_a_command_failed(desk):
    desk.write(desk.home / "data", "")
    variables = {"ALLOW_HOST": "localhost:9", "MAX_DISK": "10M", "MAX_PROCESSES": "50"}

    result = desk.code(
        shell("getent ahostsv4 refused.test"),
        shell("python3 -c 'b\"x\" * (300 << 20)'"),
        shell("for i in 1 2 3; do head -c 5M /dev/zero >$i; done"),
        shell("rm 1 2 3; echo alive"),
        flags="--sandbox --expose ~/data --max-memory 100M",
        env={f"AMPLIFIER_AGENT_{name}": value for name, value in variables.items()},
    )

    refused, memory, disk, last = result.results
    assert "--allow-host refused.test" in refused and "--allow-host refused.test" in result.stderr
    assert "limit of 100 MiB of memory" in memory and "limit of 10 MiB" in disk
    assert (last, result.returncode) == ("alive", 0)
    told = (f"Read-only: {desk.home}/data", "reaches only localhost:9", "50 processes")
    assert all(words in desk.model.requests[0].system for words in told)
