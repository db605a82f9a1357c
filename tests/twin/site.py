"""One user's view of `amplifier-agent twin`, on one backend."""

import json
import os
import shutil
import socket
import subprocess
import textwrap
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.program import EXECUTABLE, Program
from tests.twin.users import ORDINARY, account, hand_over, open_folder, switch_to
from tests.twin.world import PATH

KINDS = ["root", ORDINARY, "incus"]


class Site:
    def __init__(self, program, world, kind, user):
        self.program, self.world, self.kind, self.user = program, world, kind, user
        self.project, self.write = program.project, program.write
        self.image = "tester" if kind == "incus" else "host"
        self.store = program.agent_home / "state" / "twins"
        # Neither the machine's own Docker, Incus nor Avahi is ever asked.
        nowhere = program.folder / "absent"
        program.env |= {
            "INCUS_DIR": nowhere,
            "DOCKER_HOST": f"unix://{nowhere}",
            "DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={nowhere}",
            **(world.incus_env if kind == "incus" else {}),
        }
        if user:  # The checkout and its Python may lie in root's home.
            program.executable = Path(shutil.copy(EXECUTABLE, program.folder))
            program.env["PATH"] = PATH
        for path in (program.home, program.project):
            hand_over(path, user)

    def __call__(self, *args, **options):
        with self.world.entered():
            return self.program("twin", *args, **switch_to(self.user), **options)

    def start(self, *args, **options):
        with self.world.entered():
            return self.program.start("twin", *args, **switch_to(self.user), **options)

    def json(self, *args, **options):
        result = self(*args, **options)
        assert result.returncode == 0, result.stderr
        assert result.stdout.count("\n") == 1
        return json.loads(result.stdout)

    def error(self, *args, **options):
        result = self(*args, **options)
        assert (result.returncode, result.stdout) == (1, ""), result.stderr
        assert "Error: " in result.stderr
        return result.stderr

    def profile(self, text="", name="profile.yaml"):
        return self.write(name, f"base: {{image: {self.image}}}\n{textwrap.dedent(text)}")

    def launch(self, text="", *flags, env=None, **variables):
        flags += tuple(f"--var={name}={value}" for name, value in variables.items())
        return Twin(self, self.json("launch", self.profile(text), *flags, env=env))

    def processes(self):
        """Those on the host that belong to any of this user's twins."""
        found = []
        for path in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                if f"[twin {self.store}/".encode() in path.read_bytes():
                    found.append(int(path.parent.name))
        return found

    def assert_nothing_is_left(self, name):
        assert name not in [row["id"] for row in self.json("list")]
        assert self.processes() == []
        assert list(self.store.glob("*")) == []
        assert str(self.store) not in Path("/proc/self/mounts").read_text()
        if self.kind == "incus":
            assert name not in self.world.incus("list", "--columns=n", "--format=csv").split()


class Twin:
    def __init__(self, site, launched):
        self.site, self.launched, self.id = site, launched, launched["id"]

    def run(self, command, **options):
        result = self.site.json("exec", self.id, "--", "bash", "-c", command, **options)
        return subprocess.CompletedProcess(
            command, *map(result.get, ("exit_code", "stdout", "stderr"))
        )

    def __call__(self, command, **options):
        result = self.run(command, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout


@contextmanager
def site_for(kind, world):
    user = account("root" if kind == "incus" else kind)
    with open_folder(user) as folder, Program(folder) as program:
        site = Site(program, world, kind, user)
        try:
            yield site
        finally:
            for name in os.listdir(site.store) if site.store.exists() else ():
                site.json("destroy", name)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as trial:
        return trial.getsockname()[1]
