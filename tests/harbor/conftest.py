import json
import subprocess
import textwrap
from contextlib import closing
from pathlib import Path

import pytest

from tests.code.harbor import PYTHON
from tests.support.model import ScriptedModel
from tests.support.program import EXECUTABLE
from tests.twin.site import site_for
from tests.twin.world import World

PLUG_INS = "amplifier_agent.integrations.harbor"


class Harbor:
    """Harbor's own command line, in a network with no way out."""

    def __init__(self, site, model):
        self.site, self.model = site, model
        self.env = site.program.env | model.env
        self.env |= {
            "PYTHONPATH": EXECUTABLE,
            "HARBOR_TELEMETRY": "0",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        }

    def task(self, name, check, settings="", image="host", files=None):
        """A task whose instruction is its name, and whose reward is 1 if `check` passes."""
        image = f"docker_image = {json.dumps(image)}" if image else ""
        verdict = f"if {check}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt"
        files = {
            "instruction.md": name,
            "task.toml": f"[environment]\n{image}\n{textwrap.dedent(settings)}",
            "environment/.keep": "",
            "tests/test.sh": f"#!/bin/sh\n{verdict}\n",
        } | (files or {})
        for path, text in files.items():
            self.site.write(f"tasks/{name}/{path}", text)

    def __call__(self, *flags):
        argv = [PYTHON, PYTHON.with_name("harbor"), "run", "-p", "tasks", "-o", "jobs", "-y", "-q"]
        env = {name: str(value) for name, value in self.env.items()}
        options = {"env": env, "cwd": self.site.project, "capture_output": True, "text": True}
        return subprocess.run([*argv, *map(str, flags)], stdin=subprocess.DEVNULL, **options)

    def trials(self, *flags, environment=f"{PLUG_INS}:Environment"):
        """Each task's result.json, with its `reward`, `error` and `folder` added."""
        done = self("-e", environment, *flags)
        self.output = done.stdout + done.stderr
        trials = {}
        for path in self.site.project.glob("jobs/*/*/result.json"):
            trial = json.loads(path.read_bytes())
            rewards = (trial["verifier_result"] or {}).get("rewards", {})
            error = (trial["exception_info"] or {}).get("exception_message")
            added = {"reward": rewards.get("reward"), "error": error, "folder": path.parent}
            trials[Path(trial["task_name"]).name] = trial | added
        assert trials, self.output
        self.site.assert_nothing_is_left("")
        return trials


@pytest.fixture
def harbor():
    if not PYTHON.exists():
        pytest.skip("Harbor is not installed; .ci/setup/code.sh installs it")
    with closing(World()) as world, world.entered(), site_for("root", world) as site:
        with ScriptedModel() as model:
            yield Harbor(site, model)
        assert not model.problems
