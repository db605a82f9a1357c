"""A launch or a destroy that is killed at any moment leaves only what `destroy` can remove."""

import os
import random
import signal
import socket
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.twin import origin
from tests.twin.site import free_port, site_for
from tests.twin.users import ORDINARY
from tests.twin.world import World

PROFILE = """
mock_services: [{source: mock}]
access: {ports: [{host: "${PORT}", container: 80}]}
provision: {setup_cmds: ["sleep 500 > /dev/null &", "mkdir -p a/b && chmod 0 a"]}
"""


@pytest.mark.parametrize("kind", ["root", ORDINARY])
def test_kills_during_launch_and_destroy(kind):
    chance = random.Random(6)
    with closing(World()) as world, world.entered(), site_for(kind, world) as site:
        site.write("mock/server.py", Path(origin.__file__).read_text())
        manifest = "name: m\ndomains: [m.test]\nruntime: {command: exec python3 server.py}"
        site.write("mock/digital-twin-mock.yaml", manifest)
        port = free_port()
        launch = "launch", site.profile(PROFILE), "--name=victim", f"--var=PORT={port}"

        def timed(*args):
            started = time.monotonic()
            site.json(*args)
            return time.monotonic() - started

        def kill(args, seconds, number):
            child = site.start(*args)
            time.sleep(chance.uniform(0, seconds))
            child.send_signal(number)
            child.communicate()
            return child.returncode

        launching, destroying = timed(*launch), timed("destroy", "victim")
        for _ in range(int(os.environ.get("KILL_ROUNDS", 4))):
            number = chance.choice([signal.SIGKILL, signal.SIGTERM])
            if kill(launch, launching, number) == 128 + signal.SIGTERM:
                site.assert_nothing_is_left("victim")
            if [row["status"] for row in site.json("list")] == ["running"]:
                site.json("exec", "victim", "true")
            kill(["destroy", "victim"], destroying, signal.SIGKILL)
            last = site("destroy", "victim")
            assert last.returncode == 0 or "Environment not found" in last.stderr
            site.assert_nothing_is_left("victim")
            socket.create_server(("127.0.0.1", port)).close()
