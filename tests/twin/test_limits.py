"""A profile's limits: by cgroups as root, by rlimits and measuring as an ordinary user."""

import json
import os
import resource

import pytest

from amplifier_agent.core.sizes import format_size, parse_size
from tests.twin.site import Twin, site_for
from tests.twin.test_namespaces import launch_through
from tests.twin.users import ORDINARY

ALLOCATE = "python3 -c 'x = b\"x\" * (%d << 20); import time; time.sleep(%d)'"


@pytest.fixture(scope="module", params=["root", ORDINARY])
def twin(request, world):
    with site_for(request.param, world) as site:
        yield site.launch("limits: {memory: 100 MiB, processes: 30, disk: 20m}")


def run(twin, command):
    """The command's exit code, and our warnings."""
    result = twin.site("exec", twin.id, "--", "bash", "-c", command)
    return json.loads(result.stdout)["exit_code"], result.stderr


def test_work_within_the_limits_is_left_alone(twin):
    command = f"{ALLOCATE % (30, 0)} && head -c 5M /dev/zero >f && rm f && (sleep .5 & wait)"
    assert run(twin, command) == (0, "")


@pytest.mark.parametrize(
    "command",
    [ALLOCATE % (300, 0), f"for i in 1 2 3; do {ALLOCATE % (60, 60)} & done; wait -n"],
    ids=["one process", "several"],
)
def test_a_command_over_the_memory_limit_dies_and_the_twin_lives(twin, command):
    status, warning = run(twin, f"trap 'kill $(jobs -p)' EXIT; {command}")

    assert status and "limit of 100 MiB of memory" in warning
    assert run(twin, "true")[0] == 0


def test_shared_memory_is_bounded(twin):
    fill = "for i in {1..20}; do head -c 10M /dev/zero >$i; done"
    result = twin.run(f"cd /dev/shm; {fill}; cat * | wc -c; rm *")
    assert "No space left" in result.stderr and int(result.stdout) <= 50 << 20


def test_too_many_processes_are_killed_so_that_the_next_command_can_fork(twin):
    status, warning = run(twin, "for i in $(seq 100); do sleep 500 & done; wait")

    assert status and "limit of 30 processes" in warning
    assert "sleep" not in twin("cat /proc/[0-9]*/comm | cat")


@pytest.mark.parametrize(
    "command",
    [
        "head -c 50M /dev/zero >big/f",
        "for i in {1..300}; do head -c 1M /dev/zero >big/$i; sleep .02; done",
    ],
    ids=["one file", "many"],
)
def test_a_command_over_the_disk_limit_dies_and_its_files_can_be_deleted(twin, command):
    status, warning = run(twin, f"cd /var; mkdir big; {command}")

    assert status and "limit of 20 MiB of new files" in warning
    assert run(twin, "sleep .5; rm -r /var/big") == (0, "")


def test_cgroups_go_with_the_twin(world):
    with site_for("root", world) as site:
        twin = site.launch("limits: {memory: 1G, processes: 99}")
        groups = json.loads((site.store / twin.id / "twin.json").read_text())["cgroups"]
        assert groups and all(map(os.path.isdir, groups))
        site.json("destroy", twin.id)
        assert not any(map(os.path.isdir, groups))


def test_root_without_cgroups_gets_a_memory_limit_but_no_process_limit(world):
    without = ["unshare", "-m", "sh", "-ec", 'mount -t tmpfs none /sys/fs/cgroup; exec "$@"', "sh"]
    with site_for("root", world) as site:
        refused = launch_through(site, without, site.profile("limits: {processes: 30}"))
        assert (refused.returncode, os.listdir(site.store)) == (1, [])
        assert "cannot be enforced" in refused.stderr

        launched = launch_through(site, without, site.profile("limits: {memory: 100M}"))
        assert "100 MiB" in run(Twin(site, json.loads(launched.stdout)), ALLOCATE % (300, 0))[1]


def test_incus_takes_memory_and_process_limits_and_refuses_a_disk_limit(world):
    with site_for("incus", world) as site:
        assert "disk limit" in site.error("launch", site.profile("limits: {disk: 1G}"))
        twin = site.launch("limits: {memory: 100M, processes: 30}")
        assert twin.run(ALLOCATE % (300, 0)).returncode == 137
        assert world.incus("config", "get", twin.id, "limits.processes") == "30\n"


@pytest.mark.parametrize("most", [1, 2, 3])
def test_a_launch_under_a_low_process_limit_names_the_cause(world, most):
    def limit():
        resource.setrlimit(resource.RLIMIT_NPROC, (most, most))

    with site_for("games", world) as site:  # An account that has no other processes.
        result = site("launch", "host", preexec_fn=limit)
        assert result.returncode == 1 and "process limit" in result.stderr


@pytest.mark.parametrize(
    ("text", "size"),
    [("512M", 512 << 20), (" 1.5 GiB", 3 << 29), ("2gb", 2 << 30), ("4096", 4096), ("1e3", None)],
)
def test_sizes(text, size):
    assert parse_size(text) == size
    assert size is None or parse_size(format_size(size)) == size
