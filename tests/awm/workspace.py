"""A project under awm, driven through the built file."""

import json
import subprocess

GIT_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "test"), ("EMAIL", "test@example.invalid"))
}


def check(name, script="true", select=None, **more):
    select = {"always_run": True} if select is None else select
    command = {"argv": ["sh", "-c", script], **more.pop("command", {})}
    return {
        "id": name,
        "summary": f"The {name} check",
        "command": command,
        "select": select,
        **more,
    }


def reviewer(script="true", **more):
    return {"key": "review:cross-llm", "run": {"argv": ["sh", "-c", script]}, **more}


def task(key, status="pending", **more):
    return {"key": key, "summary": f"Do {key}", "status": status, **more}


class Workspace:
    def __init__(self, program):
        self.program = program
        self.root = program.project
        self.database = self.root / ".awm/context.db"
        self.write = program.write
        program.env |= GIT_IDENTITY

    def raw(self, *args, **options):
        args = [json.dumps(arg) if isinstance(arg, dict | list) else arg for arg in args]
        return self.program("awm", *args, **options)

    def __call__(self, *args, **options):
        """The result of a command that must succeed."""
        ran = self.raw(*args, **options)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return json.loads(ran.stdout)["result"]

    def error(self, *args, **options):
        ran = self.raw(*args, **options)
        assert ran.returncode == 1, ran.stdout + ran.stderr
        return json.loads(ran.stdout)["error"]

    def git(self, *args, check=True):
        options = {"cwd": self.root, "env": self.program.env, "capture_output": True, "text": True}
        return subprocess.run(["git", *map(str, args)], check=check, **options)

    def commit(self):
        self.git("add", "-A")
        self.git("rm", "-q", "--cached", "--ignore-unmatch", ".awm/context.db*")
        self.git("commit", "-q", "--allow-empty", "-m", "Change")

    def checks(self, *tests, path=".awm/awm-tests.yaml"):
        self.write(path, json.dumps({"version": "awm.tests.v1", "tests": tests}))

    def gates(self, *gates):
        document = {"version": "awm.workflows.v1", "completion": {"required_tasks": gates}}
        self.write(".awm/awm-workflows.yaml", json.dumps(document))

    def open(self, *flags, text="Change the code", scope=("src",), **options):
        """Open a receipt, which the methods below then use."""
        scoped = [f"--scope-path={path}" for path in scope]
        result = self("context", "--task-text", text, *scoped, *flags, **options)
        self.receipt = result["receipt"]["_meta"]["receipt_id"]
        return result["receipt"]

    def on_receipt(self, command, *flags, **options):
        return self(command, "--receipt-id", self.receipt, *flags, **options)

    def verify(self, *flags, **options):
        return self.on_receipt("verify", *flags, **options)

    def review(self, *flags):
        return self.on_receipt("review", *flags)

    def work(self, *flags):
        return self.on_receipt("work", *flags)

    def done(self, *flags, **options):
        return self.on_receipt("done", "--outcome=Did it", "--scope-mode=strict", *flags, **options)

    def issues(self):
        """Why a strict `done` refuses, which it must."""
        result = self.done()
        assert not result["accepted"] and "run_id" not in result
        return " ".join(result.get("definition_of_done_issues", []))

    def content(self, key):
        return json.loads(self("fetch", "--key", key)["items"][0]["content"])

    def plan(self):
        return self.content(f"plan:{self.receipt}")

    def task(self, key):
        return self.content(f"task:plan:{self.receipt}#{key}")
