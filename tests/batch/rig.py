"""Batches of the built file. The scripted model runs a task's prompt as a shell command."""

import json
import subprocess
from pathlib import Path

from tests.support.model import calls, says


def git(folder, *arguments):
    argv = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
    done = subprocess.run(argv, cwd=folder, check=True, capture_output=True, text=True)
    return done.stdout.strip()


def prompt_of(request):
    return next(text for text in request.user_texts if text.startswith("run: "))[5:]


def obey(request):
    return says("Done.") if request.results else calls("bash", command=prompt_of(request))


class Batch:
    def __init__(self, program, model):
        self.program, self.model = program, model
        self.out = program.project / "out"
        model.always(obey)

    def repo(self, name="repo", files=None):
        for path, content in (files or {"a.txt": "one\n"}).items():
            self.program.write(f"{name}/{path}", content)
        folder = self.program.project / name
        git(folder, "init", "-q", "-b", "main")
        git(folder, "add", "-A")
        git(folder, "commit", "-qm", "Start")
        return folder

    def tasks(self, commands, **fields):
        """Write tasks.jsonl. By id: a command, or a command and fields of the task's own."""
        lines = []
        for name, task in commands.items():
            command, own = (task, {}) if isinstance(task, str) else task
            task = {"id": name, "prompt": f"run: {command}", "repo": "repo", **fields, **own}
            lines.append(json.dumps(task) + "\n")
        self.program.write("tasks.jsonl", "".join(lines))

    def run(self, *flags, out="out", **options):
        return self.program("batch", "tasks.jsonl", "--out", out, *flags, timeout=300, **options)

    def start(self, *flags, **options):
        return self.program.start("batch", "tasks.jsonl", "--out", "out", *flags, **options)

    def results(self, out="out"):
        path = self.program.project / out / "results.jsonl"
        records = [json.loads(line) for line in path.read_text().splitlines()]
        assert len({record["id"] for record in records}) == len(records)
        return {record["id"]: record for record in records}

    def statuses(self, out="out"):
        return {name: record["status"] for name, record in self.results(out).items()}

    def started(self):
        """The command of each run that reached the model."""
        return sorted(prompt_of(r) for r in self.model.requests if len(r.body["messages"]) == 1)

    def processes(self):
        """Those that have this test's home."""
        found = {}
        for path in Path("/proc").glob("[0-9]*"):
            try:
                if str(self.program.home).encode() in (path / "environ").read_bytes():
                    found[int(path.name)] = (path / "cmdline").read_bytes()
            except OSError:
                pass
        return found

    def leftovers(self):
        state = self.program.agent_home / "state"
        return [*self.processes().values(), *state.glob("*/*")]
