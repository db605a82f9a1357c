"""Runs the built file as a user would, with a home and a project folder of its own."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
EXECUTABLE = ROOT / "dist" / "amplifier-agent"


class Program:
    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "home"
        self.project = folder / "project"
        self.agent_home = self.home / ".amplifier-agent"
        self.executable = EXECUTABLE
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            # Not an address, so an image's short name fails before it could reach Docker Hub.
            "AMPLIFIER_AGENT_REGISTRY_MIRROR": "none",
        }
        self._started = []
        self.home.mkdir(exist_ok=True)
        self.project.mkdir(exist_ok=True)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for child in self._started:
            child.kill()
            child.wait()

    def __call__(self, *args, input=None, timeout=120, **options):
        """Run to the end. No input may ever produce a traceback."""
        if input is not None:
            options["stdin"] = subprocess.PIPE
        child = self.start(*args, **options)
        stdout, stderr = child.communicate(input, timeout=timeout)
        assert "Traceback (most recent call last)" not in str(stderr), stderr
        return subprocess.CompletedProcess(child.args, child.returncode, stdout, stderr)

    def start(self, *args, env=None, called_as=None, **options):
        """Start it and return the `Popen`. In `env`, None unsets a variable."""
        executable = self.link(called_as) if called_as else self.executable
        variables = {k: str(v) for k, v in {**self.env, **(env or {})}.items() if v is not None}
        defaults = {
            "cwd": self.project,
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "encoding": "utf-8",
        }
        child = subprocess.Popen([executable, *map(str, args)], env=variables, **defaults | options)
        self._started.append(child)
        return child

    def link(self, name):
        link = self.folder / "links" / name
        if not link.exists():
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(self.executable)
        return link

    def write(self, name, content):
        """Create a file in the project, or at an absolute path."""
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path


def need(name):
    """The path of a program on PATH or among those that `.ci/setup` installs; else skip."""
    installed = [str(folder) for folder in sorted(ROOT.glob(".build/tools/*/bin"))]
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *installed]))
    return found or pytest.skip(f"{name} is not installed; .ci/setup shows how to get it")


def wait_for(condition, seconds=60):
    """The first true value of `condition()`. The deadline only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return value


def is_running(pid):
    listing = subprocess.run(["ps", "-o", "state=", "-p", str(pid)], capture_output=True, text=True)
    return listing.stdout.strip()[:1] not in ("", "Z")
