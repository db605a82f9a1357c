"""`--engine ray`, on a real cluster of two nodes.

Ray looks for its own address by way of a public one, so it runs in namespaces with only loopback.
Each node sees an empty folder in place of the driver's files.
"""

import ctypes
import json
import os
import re
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.batch.rig import Batch, git, obey, prompt_of
from tests.support.model import KEY, ScriptedModel
from tests.support.program import EXECUTABLE, ROOT, Program, need, wait_for

pytestmark = pytest.mark.xdist_group("ray")

RAY_BIN = (ROOT / ".build/tools/ray/venv/bin").resolve()
SYSTEM_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"
HEAD = "127.0.0.1:6379"
FLAGS = ("--engine", "ray", "--provider", "anthropic")
CLONE_NEWNET = 0x40000000
RAY_ENV = {
    "RAY_TMPDIR": "/dev/shm",  # Private, and short enough for sockets' paths.
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": "0123456789abcdef" * 4,
}


class Cluster:
    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack
        (folder / "drivers").mkdir()
        script = "ip link set lo up; mount -t tmpfs none /dev/shm"
        self.enter = []
        init = self._start_namespaces(script, {"PATH": SYSTEM_PATH}, "--net")
        self.enter = [need("nsenter"), f"--target={init}", "--net", "--pid", "--mount"]
        with ThreadPoolExecutor(1) as thread:
            self.model = stack.enter_context(thread.submit(self._listen_inside, init).result())
        self.nodes = {}
        self._start_node("head", "127.0.0.1", "--head --include-dashboard=false")
        self._start_node("other", "127.0.0.2", f"--address={HEAD}")

    @staticmethod
    def _listen_inside(init):
        """Only the calling thread changes its network."""
        with open(f"/proc/{init}/ns/net") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0
        return ScriptedModel()

    def _start_node(self, name, address, role):
        (home := self.folder / name / "tmp").mkdir(parents=True)
        env = {
            **RAY_ENV,
            **self.model.env,
            "PATH": SYSTEM_PATH,
            "HOME": str(home.parent),
            "TMPDIR": str(home),
            "ANTHROPIC_API_KEY": f"{KEY}-{name}",
            "RAY_worker_niceness": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_memory_monitor_refresh_ms": "0",
            "RAY_raylet_start_wait_time_s": "300",
        }
        script = f"""
            mount -t tmpfs none '{self.folder}/drivers'; mount -t tmpfs none '{EXECUTABLE.parent}'
            '{RAY_BIN}/ray' start {role} --node-ip-address={address} --num-cpus=2 \
                --object-store-memory=100000000 --disable-usage-stats >&2"""
        self.nodes[name] = self._start_namespaces(script, env)

    def _start_namespaces(self, script, env, *more):
        """Returns the first process, with which all the others end, also if pytest is killed."""
        unshare = [need("unshare"), "--pid", "--fork", "--mount-proc", *more]
        argv = [*self.enter, *unshare, "bash", "-ec", f"{script}\necho ready; read -r _"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        child = self._stack.enter_context(subprocess.Popen(argv, env=env, cwd="/", **pipes))
        assert child.stdout.readline() == b"ready\n"
        return child_of(child_of(child.pid) if self.enter else child.pid)

    def agents(self):
        """The command lines that name a node's home."""
        listing = subprocess.run(["ps", "-eww", "-o", "args="], capture_output=True, text=True)
        marks = [f"{self.folder / name}/" for name in self.nodes]
        return [line for line in listing.stdout.splitlines() if any(m in line for m in marks)]

    def leftovers(self):
        patterns = ("tmp/amplifier-agent-*", ".amplifier-agent/state/*/*")
        files = [p for n in self.nodes for g in patterns for p in (self.folder / n).glob(g)]
        return self.agents() + files


def child_of(pid):
    return int(subprocess.check_output(["pgrep", "-P", str(pid)]))


def node_of(request):
    return request.headers["x-api-key"].removeprefix(f"{KEY}-")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if not (RAY_BIN / "ray").exists() or os.geteuid():
        pytest.skip("this needs root, and the Ray that .ci/setup/ray.sh installs")
    need("ip")
    with ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("ray"), stack)


@pytest.fixture
def remote(cluster, request):
    """A batch in the cluster's network, with no key of its own."""
    (folder := cluster.folder / "drivers" / request.node.name).mkdir()
    with Program(folder) as program:
        script = f"#!/bin/sh\nexec {' '.join(cluster.enter)} "
        script += f"env -C '{program.project}' '{EXECUTABLE}' \"$@\"\n"
        program.executable = program.write(folder / "enter", script)
        program.executable.chmod(0o755)
        # As pipx installs it: only the command is on PATH.
        (folder / "ray").symlink_to(RAY_BIN / "ray")
        (temporary := folder / "tmp").mkdir()
        program.env |= RAY_ENV | {"PATH": f"{program.env['PATH']}:{folder}", "TMPDIR": temporary}
        cluster.model.requests.clear()
        yield (batch := Batch(program, cluster.model))
        wait_for(lambda: not (cluster.leftovers() or batch.leftovers()), 180)
        assert not os.listdir(temporary) and not cluster.model.problems


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["int", "kill"])
def test_the_agents_end_with_the_driver(remote, cluster, number):
    remote.repo()
    name = f"{cluster.folder}/head/sleeper"
    remote.tasks({"a": f"exec -a '{name}' sleep 1000"})
    driver = remote.start(*FLAGS)
    wait_for(lambda: f"{name} 1000" in cluster.agents() or driver.poll(), 300)
    assert driver.poll() is None, driver.communicate()

    os.kill(child_of(driver.pid), number)

    driver.communicate(timeout=120)
    assert driver.returncode == (130 if number == signal.SIGINT else -number)
    wait_for(lambda: not cluster.agents(), 120)
    assert len(remote.started()) == 1
    results = remote.out / "results.jsonl"
    assert not (results.exists() and results.read_text())


def test_each_task_gets_one_result_though_a_node_dies(remote, cluster):
    repo = remote.repo()
    git(repo, "commit", "--allow-empty", "-qm", "Second")
    git(remote.program.project, "clone", "-q", "--depth=1", repo.as_uri(), "shallow")
    git(repo, "bundle", "create", "../all.bundle", "main")
    remote.program.write("ray.py", "raise SystemExit('imported from the working directory')")
    config = {"module": "anthropic", "config": {"headers": {"x-token": "the driver's secret"}}}
    remote.program.write("config.json", json.dumps({"provider": config}))
    tasks = {
        "plain": "echo plain > new.txt",
        "large": "seq 100000 > new.txt",  # Ray keeps a large result on the node that made it.
        "shallow": ("echo shallow > new.txt", {"repo": "shallow"}),
        "bundle": ("echo bundle > new.txt", {"repo": "all.bundle", "ref": "main"}),
        "wrong": "echo wrong > other.txt",
        "no-ref": ("true", {"repo": "all.bundle", "ref": "absent"}),
    }
    remote.tasks(tasks, checks=["test -s new.txt"])
    remote.program.write(cluster.folder / "head/tmp/amplifier-agent-unit-killed/lock", "")
    lost, killed = [], threading.Event()

    def answer(request):
        if node_of(request) == "head":
            killed.wait()  # Keeps its CPUs busy, so that the other node gets tasks.
        elif request.results:
            lost.append(prompt_of(request))
            killed.wait()
        return obey(request)._replace(usage={"output_tokens": 1000})

    remote.model.always(answer)
    driver = remote.start(*FLAGS, "--ray-address", HEAD, "--config", "config.json")
    try:
        wait_for(lambda: len(lost) == 2 or driver.poll(), 300)
        os.kill(node := cluster.nodes.pop("other"), signal.SIGKILL)
        wait_for(lambda: not os.path.exists(f"/proc/{node}"))
    finally:
        killed.set()
    output = driver.communicate(timeout=600)

    assert driver.returncode == 3, output
    expected = dict.fromkeys(tasks, "kept") | {"wrong": "checks_failed", "no-ref": "failed"}
    assert remote.statuses() == expected
    assert remote.results()["no-ref"]["error"]["code"] == "clone_failed"
    assert len(lost) == 2
    assert sorted([*set(remote.started()), *lost]) == remote.started()
    costs = [float(record["usage"]["cost"] or 0) for record in remote.results().values()]
    assert (
        float(re.search(r"\$(\S+) spent", output[0])[1]) > sum(costs) + min(filter(None, costs)) / 2
    )
    assert not any("x-token" in request.headers for request in remote.model.requests)
    git(repo, "apply", remote.out / "large/patch.diff")
    assert (repo / "new.txt").read_text().split()[-1] == "100000"
    assert json.loads((remote.out / "plain/trajectory.json").read_text())["steps"]


@pytest.mark.parametrize(
    ("address", "env", "words"),
    [
        ("127.0.0.1:9", {}, "Connection refused"),
        ("head", {}, "not HOST:PORT"),
        ("ray://127.0.0.1:10001", {}, "Ray Client"),
        (HEAD, {"RAY_AUTH_TOKEN": "wrong"}, "token"),
    ],
    ids=["closed", "name", "client", "token"],
)
def test_a_cluster_that_cannot_be_used_is_named(remote, address, env, words):
    remote.repo()
    remote.tasks({"a": "true"})

    result = remote.run(*FLAGS, "--ray-address", address, env=env)

    assert result.returncode == 1 and f"Cannot connect to Ray at {address}" in result.stderr
    assert words in result.stderr and not remote.started()


def test_the_drivers_key_is_not_sent(remote):
    remote.repo()
    remote.tasks({"a": "true"})
    settings = {"api_key": KEY, "base_url": remote.model.url}
    config = {"provider": {"module": "openai", "config": settings}}
    remote.program.write("config.json", json.dumps(config))

    result = remote.run("--engine", "ray", "--config", "config.json", env={"OPENAI_API_KEY": KEY})

    assert result.returncode == 1 and not remote.model.requests
    assert "On a Ray worker: The provider openai has no key" in result.stderr


def test_a_missing_ray_or_engine_flag_is_named(batch):
    batch.repo()
    batch.tasks({"a": "true"})

    without_ray, without_flag = batch.run(*FLAGS), batch.run("--ray-address", HEAD)

    assert without_ray.returncode == 1 and "pip install ray" in without_ray.stderr
    assert without_flag.returncode == 2 and "needs --engine ray" in without_flag.stderr
    assert not batch.started()


def test_a_driver_without_a_key_is_told_to_name_the_workers_provider(batch):
    batch.repo()
    batch.tasks({"a": "true"})

    result = batch.run("--engine", "ray", env={"ANTHROPIC_API_KEY": ""})

    assert result.returncode == 1 and "Name their provider with --provider" in result.stderr
