"""A private network for twins' tests, with real daemons in it and no way out."""

import ctypes
import os
import subprocess
from contextlib import ExitStack, contextmanager
from functools import cached_property

import pytest

from amplifier_agent.core.process_tree import JOB_VARIABLE, kill_tree
from tests.support.program import ROOT, need, wait_for
from tests.twin.users import need_root, open_folder

IMAGE = ROOT / ".build/tools/twin-image"
ELSEWHERE = "192.0.2.1"  # An address of this network that stands for another machine.
PATH = "/usr/bin:/bin:/usr/sbin:/sbin"

# Incus sees its bridge only in a sysfs that was mounted in this network.
INCUSD = """
mount --rbind /sys/fs/cgroup "$1/cgroup"
mount -t sysfs sysfs /sys
mount --rbind "$1/cgroup" /sys/fs/cgroup
mount -t tmpfs tmpfs /run
PATH=/usr/libexec/incus:$PATH exec incusd
"""
PRESEED = """
networks:
  - {name: twinbr0, type: bridge,
     config: {ipv4.address: 10.77.0.1/24, ipv6.address: none, raw.dnsmasq: "no-ping\\nno-resolv"}}
storage_pools: [{name: default, driver: dir}]
profiles:
  - name: default
    config: {raw.lxc: lxc.cgroup.relative=1}
    devices:
      root: {type: disk, path: /, pool: default}
      eth0: {type: nic, name: eth0, network: twinbr0}
"""
AVAHI = """
mount -t tmpfs tmpfs /run
dbus-daemon --system --nopidfile --address="$DBUS_SYSTEM_BUS_ADDRESS"
exec avahi-daemon --no-chroot --no-rlimits
"""


def need_image():
    if not (IMAGE / ".complete").exists():
        pytest.skip("the test image is missing; .ci/setup/twin.sh makes it")
    return IMAGE.resolve()


def _join(fd):
    """Move this thread, and so the threads and children that it starts, to a network."""
    assert ctypes.CDLL(None).setns(fd, 0) == 0


class World:
    """Without root it is the machine's own network, and has no daemons."""

    def __init__(self):
        self._stack = ExitStack()
        self._network = None
        if os.geteuid() == 0 and os.path.exists("/proc/self/ns/net"):
            script = f"ip link set lo up; ip addr add {ELSEWHERE} dev lo; echo; read _"
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            with subprocess.Popen(["unshare", "--net", "sh", "-ec", script], **pipes) as holder:
                assert holder.stdout.readline()
                self._network = os.open(f"/proc/{holder.pid}/ns/net", os.O_RDONLY)
            self._stack.callback(os.close, self._network)

    def close(self):
        self._stack.close()

    @contextmanager
    def entered(self):
        if self._network is None:
            yield
            return
        with open("/proc/thread-self/ns/net") as before:
            _join(self._network)
            try:
                yield
            finally:
                _join(before.fileno())

    def _start(self, script, folder, env):
        mark = os.urandom(8).hex()
        argv = ["unshare", "--mount", "sh", "-ec", script, "sh", folder]
        with self.entered(), open(folder / "log", "w") as log:
            env = {**env, "PATH": PATH, JOB_VARIABLE: mark}
            daemon = subprocess.Popen(argv, env=env, stdout=log, stderr=log)
        self._stack.callback(daemon.wait)
        self._stack.callback(kill_tree, mark, [daemon.pid], grace=20)

    @cached_property
    def incus_env(self):
        """The variables that lead to an Incus daemon with the image `tester`."""
        need_root(), need("incus")
        image, folder = need_image(), self._stack.enter_context(open_folder())
        (folder / "cgroup").mkdir()
        env = {"INCUS_DIR": str(folder / "incus"), "INCUS_CONF": str(folder / "client")}
        self._start(INCUSD, folder, env)
        self._incus_env = {**env, "PATH": PATH, "HOME": str(folder)}
        self._incus("admin", "waitready", "--timeout=120")
        self._stack.callback(self._delete_instances)
        self._incus("admin", "init", "--preseed", input=PRESEED)
        self._incus("image", "import", image / "image.tar", "--alias=tester")
        return env

    def incus(self, *words):
        assert self.incus_env
        return self._incus(*words)

    def _incus(self, *words, input=""):
        options = {"env": self._incus_env, "input": input, "capture_output": True, "text": True}
        result = subprocess.run(["incus", *words], **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def _delete_instances(self):
        for name in self._incus("list", "--columns=n", "--format=csv").split():
            self._incus("delete", "--force", name)

    @cached_property
    def avahi_env(self):
        need_root(), need("avahi-daemon"), need("dbus-daemon")
        folder = self._stack.enter_context(open_folder())
        env = {"DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={folder}/bus"}
        self._start(AVAHI, folder, env)
        wait_for(lambda: "Server startup complete" in (folder / "log").read_text())
        return env
