"""What is particular to namespace twins."""

import json
import os
import select
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from amplifier_agent.cli.twin.execute import MAX_OUTPUT
from amplifier_agent.twin.availability import check_backends
from amplifier_agent.twin.sockets import MAX_CONNECTIONS
from tests.support.program import need, wait_for
from tests.twin.origin import serving
from tests.twin.site import Twin, free_port, site_for
from tests.twin.users import ORDINARY, account, hand_over, need_root, open_folder, switch_to
from tests.twin.world import ELSEWHERE, need_image

GREETER = """
import socketserver
class Greeter(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.send(b"hi"), self.request.recv(1)
server = socketserver.ThreadingTCPServer(("127.0.0.1", 8000), Greeter)
print("listening", flush=True)
server.serve_forever()
"""
INSTALL_A_PACKAGE = """
mkdir -p p/DEBIAN p/usr/bin && echo new > p/usr/bin/twin-probe
printf 'Package: twin-probe\nVersion: 1\nArchitecture: all\n' > p/DEBIAN/control
dpkg-deb -b p p.deb && dpkg -i p.deb && cat /usr/bin/twin-probe
"""


@pytest.fixture(params=["root", ORDINARY])
def site(request, world):
    with world.entered(), site_for(request.param, world) as site:
        yield site


def launch_through(site, prefix, *args):
    argv = [*prefix, site.program.executable, "twin", "launch", *args]
    return subprocess.run(argv, env=site.program.env, capture_output=True, text=True)


def test_the_demo_profile_serves_its_page(site):
    need_root()  # For a network in which its port is free.
    twin = Twin(site, site.json("launch", "web-demo"))
    wait_for(lambda: site("check-readiness", twin.id).returncode == 0)


def test_a_home_and_a_store_among_the_systems_folders_are_hidden(site):
    need_root()
    with open_folder(site.user, "/var/lib") as folder:
        for name in ("home", "store"):
            (folder / name).mkdir()
            hand_over(folder / name, site.user)
        site.write(folder / "home/private", "secret"), site.write(folder / "shared", "plain")
        env = {"HOME": folder / "home", "AMPLIFIER_AGENT_HOME": folder / "store"}
        twin = site.launch(env=env)
        try:
            assert twin(f"cd {folder}; find . /home -type f", env=env) == "./shared\n"
            assert twin("cut -d: -f2 /etc/shadow | sort -u", env=env) == "*\n"
        finally:
            site.json("destroy", twin.id, env=env)


def test_a_tarball_is_a_system_that_the_twin_owns(site):
    site.image = str(site.project / "system.tar")
    shutil.copy(need_image() / "image.tar", site.image)

    twin = site.launch()

    assert twin("useradd -m guest && touch /usr/bin/new && runuser -u guest -- id -un") == "guest\n"
    assert twin("readlink /sbin/init") == "/bin/busybox\n"
    assert twin(INSTALL_A_PACKAGE).endswith("new\n")
    site.json("destroy", twin.id)
    site.assert_nothing_is_left(twin.id)


def test_root_installs_packages_in_a_view_of_the_host(world):
    need("dpkg")
    with site_for("root", world) as site:
        assert site.launch()(INSTALL_A_PACKAGE).endswith("new\n")
    assert not os.path.exists("/usr/bin/twin-probe")


def test_a_folder_is_a_system_that_stays_unchanged(site):
    site.image = str(need_image() / "rootfs")
    if subprocess.run(["test", "-x", site.image], **switch_to(site.user)).returncode:
        site.image = shutil.copytree(site.image, site.project / "rootfs", symlinks=True)

    twin = site.launch("provision: {setup_cmds: [echo new > /etc/added]}")

    assert twin("cat /etc/added; readlink /sbin/init") == "new\n/bin/busybox\n"
    assert not Path(site.image, "etc/added").exists()


def test_an_image_that_is_no_system_fails_and_leaves_nothing(site):
    site.write("empty/etc/passwd", ""), site.write("broken.tar", "not an archive")
    for site.image, said in (("./empty", "sh: No such file"), ("broken.tar", "Could not unpack")):
        assert said in site.error("launch", site.profile(), "--name=odd")
        site.assert_nothing_is_left("odd")


def test_a_user_without_subordinate_ids_gets_a_twin_of_one_user(world):
    need_root()
    with site_for("nobody", world) as site:
        twin = Twin(site, site.json("launch", "host"))
        assert twin("touch file; id -u; chown 5 file || echo refused") == "0\nrefused\n"

        site.write("tree/one", "")
        for flags in (("--uid=5", twin.id, "tree/one"), ("-r", "--gid=5", twin.id, "tree")):
            assert "range in /etc/sub" in site.error("file-push", *flags, "/srv/new/")
        assert twin.run("test -e /srv/new").returncode == 1


def test_names_are_looked_up_by_the_hosts_resolver(world):
    with world.entered(), site_for("root", world) as site, serving(".", ELSEWHERE) as far:
        hosts = site.write("hosts", f"{ELSEWHERE} far.test\n")
        resolver = site.write("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")
        # As in a container, where such files are mounts.
        script = f'mount -B {hosts} /etc/hosts; mount -B {resolver} /etc/nsswitch.conf; exec "$@"'
        result = launch_through(site, ["unshare", "-m", "sh", "-ec", script, "sh"], "host")
        twin = Twin(site, json.loads(result.stdout))
        twin("echo 'hosts: files dns' > /etc/nsswitch.conf")

        assert '"host": "far.test' in twin(f"curl -sSf http://far.test:{far.server_port}/")
        assert twin.run("getent hosts absent.test").returncode == 2


def test_where_namespaces_are_turned_off_the_error_says_so(world):
    with site_for("root", world) as site:
        script = 'echo 0 > /proc/sys/user/max_pid_namespaces; exec "$@"'  # For this process alone.
        result = launch_through(site, ["unshare", "-Ur", "sh", "-ec", script, "sh"], "host")

        assert result.returncode == 1
        assert "disabled" in result.stderr and "sysctl" in result.stderr
        assert os.listdir(site.store) == []


def test_availability_gives_the_cause_and_the_remedy(tmp_path, monkeypatch):
    account("root" if os.geteuid() == 0 else ORDINARY)
    env = {"HOME": str(tmp_path), "PATH": str(tmp_path)}

    namespaces, incus = check_backends(env)
    assert namespaces.works and not list(tmp_path.glob(".*/state/twins/*"))
    assert not incus.works and incus.detail.startswith("Incus is not installed. Install")

    monkeypatch.setattr(sys, "platform", "darwin")
    namespaces, _ = check_backends(env)
    assert not namespaces.works and "need Linux" in namespaces.detail


def test_output_past_the_limit_is_cut_with_a_warning(world):
    with site_for(ORDINARY, world) as site:
        twin = Twin(site, site.json("launch", "offline"))
        result = site("exec", twin.id, "--", "sh", "-c", f"yes | head -c {MAX_OUTPUT + 2}")

    assert "[... 2 bytes left out ...]" in result.stdout and "--stream" in result.stderr


def test_connections_past_the_limit_wait_their_turn(world):
    with world.entered(), site_for(ORDINARY, world) as site, ExitStack() as stack:
        port = free_port()
        twin = site.launch(f"access: {{ports: [{{host: {port}, container: 8000}}]}}")
        twin("cat > server.py; nohup python3 server.py &> log &", input=GREETER)
        wait_for(lambda: twin.run("test -s log").returncode == 0)

        def connect():
            return stack.enter_context(socket.create_connection(("127.0.0.1", port), 60))

        held = []
        for _ in range(MAX_CONNECTIONS):
            held.append(connect())
            assert held[-1].recv(2) == b"hi"
        late = connect()
        assert not select.select([late], [], [], 0.2)[0]
        held[0].close()
        assert late.recv(2) == b"hi"


def test_a_process_of_the_first_release_can_still_start_a_twins_helper(program):
    account("root")
    (folder := program.agent_home / "state/twins/old").mkdir(parents=True)
    words = "--internal-helper", "twin.namespaces.keeper", folder

    helper = program.start(*words, stdin=subprocess.PIPE)
    helper.stdin.write('["host", [["/root", "hidden"]], true]')
    helper.stdin.close()

    assert helper.stdout.readline() == "null\n"
    assert program("twin", "exec", "--stream", "old", "--", "uname", "-n").stdout == "old\n"
