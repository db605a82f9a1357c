"""The GitHub Action, whose steps are run here as a runner would run them."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from markdown_it import MarkdownIt

from amplifier_agent import __version__
from tests.support.model import calls, says
from tests.support.program import EXECUTABLE, ROOT, need, wait_for

FOLDER = ".github/actions/code"
ACTION = yaml.safe_load((ROOT / FOLDER / "action.yml").read_text())
(STEP,) = ACTION["runs"]["steps"]
DOC = (ROOT / "docs/github-action.md").read_text()
FILES = ("GITHUB_OUTPUT", "GITHUB_PATH", "GITHUB_STEP_SUMMARY")


def evaluate(text, context):
    return re.sub(r"\$\{\{ (\S+) \}\}", lambda found: context[found[1]], text)


class Runner:
    def __init__(self, program):
        self.program, self.source, self.ref = program, ROOT, "main"
        self.temp = program.folder / "runner temp"
        self.temp.mkdir()
        program.executable = need("bash")
        program.env |= {"RUNNER_TEMP": self.temp, "RUNNER_ENVIRONMENT": "self-hosted"}
        program.env |= {name: self.temp / name for name in FILES}

    def start(self, **inputs):
        given = {"executable": EXECUTABLE} | {k.replace("_", "-"): v for k, v in inputs.items()}
        assert set(given) <= set(ACTION["inputs"])
        context = {"github.action_ref": self.ref, "github.action_repository": "owner/name"}
        for name, declared in ACTION["inputs"].items():
            context[f"inputs.{name}"] = str(given.get(name, declared.get("default", "")))
        env = {name: evaluate(value, context) for name, value in STEP["env"].items()}
        env["GITHUB_ACTION_PATH"] = self.source / FOLDER
        for name in FILES:
            (self.temp / name).write_text("")
        script = self.program.write(self.temp / "step.sh", evaluate(STEP["run"], context))
        options = ("--noprofile", "--norc", "-eo", "pipefail")
        return self.program.start(*options, script, env=env)

    def finish(self, step):
        log, errors = step.communicate(timeout=600)
        assert errors == ""  # It would be read out of order with the line that stops commands.
        pairs = re.findall(r"(?ms)^([\w-]+)<<(\w+)\n(.*?)\n\2$", self.read("GITHUB_OUTPUT"))
        context = {f"steps.{STEP['id']}.outputs.{name}": value for name, _, value in pairs}
        obeyed = re.sub(r"(?ms)^::stop-commands::(\w+)$.*?^::\1::$", "", log)
        return SimpleNamespace(
            code=step.returncode,
            log=log,
            commands=obeyed.strip().splitlines(),
            summary=MarkdownIt().render(self.read("GITHUB_STEP_SUMMARY")),
            outputs={k: evaluate(v["value"], context) for k, v in ACTION["outputs"].items()},
        )

    def __call__(self, **inputs):
        return self.finish(self.start(**inputs))

    def read(self, name):
        return (self.temp / name).read_text()


@pytest.fixture
def runner(program, model):
    return Runner(program)


def test_the_action_and_the_documented_workflow_pass_actionlint(tmp_path):
    shutil.copytree(ROOT / FOLDER, tmp_path / FOLDER)
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (workflows := tmp_path / ".github/workflows").mkdir()
    (example,) = re.findall(r"(?s)```yaml\n(.*?)```", DOC)
    example, count = re.subn(rf"OWNER/NAME/{FOLDER}@\S+", f"./{FOLDER}", example)
    (workflows / "example.yml").write_text(example)
    # actionlint reads an action's inputs and outputs, but checks steps only in a workflow.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": [STEP]}
    steps = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"action": job}}
    (workflows / "steps.yml").write_text(json.dumps(steps))

    subprocess.run(
        [need("actionlint"), "-shellcheck", need("shellcheck")], cwd=tmp_path, check=True
    )

    assert count == 1 and "${{" not in STEP["run"]
    assert all(f"`{name}`" in DOC for name in (*ACTION["inputs"], *ACTION["outputs"]))


def test_checked_work_is_applied_and_all_text_stays_data(runner, program, model):
    prompt = "--no \"; touch a; $(touch b) `touch c` '\n${{ secrets.KEY }} café"
    reply = "Done.\n::add-mask::x\nEOF\nstatus=forged\n```\n![x](http://localhost/x) <img src=x>"
    program.write("sub dir/keep.txt", "")
    model.script(calls("bash", command="echo fixed > fix.txt; env"), says(reply))

    step = runner(
        prompt=prompt,
        check="grep -q fixed fix.txt\r\n\r\n  test '<b>' != \"$HOME\"\r\n",
        model="claude-sonnet-5-5",
        sandbox="",
        args="--max-turns 5 \\\n  --hide '$(touch d) e'",
        working_directory="sub dir",
    )

    assert (step.code, step.commands) == (0, []), step.log
    assert any(prompt in text for text in model.requests[0].user_texts)
    assert "GITHUB_OUTPUT" not in model.requests[1].results[0]
    assert sorted(p.name for p in program.project.rglob("*")) == ["fix.txt", "keep.txt", "sub dir"]
    results = Path(step.outputs["results"])
    result = json.loads((results / "result.json").read_text())
    assert step.outputs == {
        "status": "applied",
        "applied": "true",
        "reply": reply,
        "cost": result["usage"]["cost"],
        "session-id": result["sessionId"],
        "results": str(results),
    }
    assert sorted(os.listdir(results)) == ["reply.md", "result.json", "trajectory.json"]
    assert "<code>grep -q fixed fix.txt</code></td><td>" in step.summary
    assert step.summary.count("<td>passed</td></tr>") == 2 and "added    fix.txt" in step.summary
    assert "<img" not in step.summary and "<b>" not in step.summary


def test_failing_checks_fail_the_step_and_leave_a_patch(runner, program, model):
    program.write("task.md", "Fix it.")
    model.script(calls("write_file", file_path="fix.txt", content="wrong\n"))
    model.always(says("`" * 500_000))

    step = runner(prompt_file="task.md", check="grep -q fixed fix.txt")

    assert step.code == 3 and not (program.project / "fix.txt").exists()
    assert (step.outputs["status"], step.outputs["applied"]) == ("checks_failed", "false")
    assert len(step.commands) == 1 and step.commands[0].startswith("::error ")
    assert "+wrong" in step.summary and len(runner.read("GITHUB_STEP_SUMMARY")) < 1 << 20
    patch = Path(step.outputs["results"], "patch.diff")
    subprocess.run(["git", "apply", patch], cwd=program.project, check=True)
    assert (program.project / "fix.txt").read_text() == "wrong\n"


def test_cancelling_the_job_ends_the_agent(runner, model):
    model.script(model.hang)
    started = runner.start(prompt="Wait.")
    wait_for(lambda: model.requests)

    started.send_signal(signal.SIGINT)

    step = runner.finish(started)
    assert (step.code, step.outputs["status"]) == (130, "interrupted")


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"prompt": " "}, "exactly one of"),
        ({"prompt_file": "task.md"}, "exactly one of"),
        ({"sandbox": "off"}, "true or false"),
        ({"args": "--hide 'a"}, "No closing quotation"),
        ({"args": "--nope"}, "--nope"),
        ({"executable": "absent"}, "names no program"),
        ({"working_directory": "a\n::add-mask::b"}, "names no folder"),
    ],
)
def test_a_bad_input_is_named_before_the_model_is_called(runner, model, inputs, words):
    step = runner(**{"prompt": "Do it."} | inputs)

    assert step.code and step.outputs["status"] == "failed" and not model.requests
    assert words in step.log and len(step.commands) == 1


@pytest.mark.parametrize(
    ("machine", "sandbox", "is_changed"),
    [
        ("github-hosted", "true", True),
        ("github-hosted", "False", False),
        ("self-hosted", "", False),
    ],
)
def test_user_namespaces_are_allowed_only_on_githubs_machines(
    runner, program, model, machine, sandbox, is_changed
):
    for name, script in {"sysctl": "echo 1", "sudo": 'echo "sudo $*"'}.items():
        program.write(program.folder / "bin" / name, f"#!/bin/sh\n{script}\n").chmod(0o755)
    program.env["PATH"] = f"{program.folder / 'bin'}:{program.env['PATH']}"
    program.env["RUNNER_ENVIRONMENT"] = machine
    model.script(says("Done."))

    step = runner(prompt="Do it.", sandbox=sandbox)

    assert step.outputs["status"] == ("completed" if sandbox == "False" else "unchanged")
    command = "sudo -n sysctl -w kernel.apparmor_restrict_unprivileged_userns=0"
    assert (command in step.log) == is_changed


@pytest.mark.parametrize("is_released", [True, False])
def test_the_actions_own_version_is_installed_once(runner, program, model, is_released):
    # As GitHub unpacks an action: the repository's files, without .git.
    runner.source, runner.ref = program.folder / "action", f"v{__version__}"
    for name in (".github", ".locks", "amplifier_agent"):
        shutil.copytree(ROOT / name, runner.source / name)
    for name in ("build.py", "install.sh", "pyproject.toml"):
        shutil.copy(ROOT / name, runner.source)
    (runner.source / ".build").symlink_to((ROOT / ".build").resolve())
    program.env["GITHUB_SERVER_URL"] = server = program.folder / "server"
    if is_released:
        release = server / "owner/name/releases/download" / runner.ref
        shutil.copytree(EXECUTABLE.parent, release, ignore=shutil.ignore_patterns(".*"))
    model.always(says("Done."))

    first = runner(prompt="Do it.", executable="")
    on_path = Path(runner.read("GITHUB_PATH").strip())
    second = runner(prompt="Again.", executable="")

    assert (first.code, second.code) == (0, 0), first.log
    assert ("Building" in first.log) != is_released and "installed" not in second.log
    assert os.access(on_path / "amplifier-agent", os.X_OK)
