"""The demo's second part: a real checked run on a sample project, with a scripted model."""

import difflib
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from tests.real_model.downloads import ROOT
from tests.support.model import ScriptedModel, calls, says

CHECK = "sh test.sh"
# In shell, since a sandbox hides a Python that is installed in a home.
PROJECT = {
    "slug.sh": """# Prints a title as the last part of a URL.
echo "$1" | tr ' ' '-'
""",
    "test.sh": """expect() {
    got=$(sh slug.sh "$1")
    [ "$got" = "$2" ] || { echo "FAIL: '$1' gave '$got', expected '$2'"; failed=1; }
}
expect 'Hello World' hello-world
expect 'Fish & Chips' fish-chips
exit ${failed:-0}
""",
}
INTRODUCTION = """
== 2. A checked run, with a SCRIPTED model

The small model cannot write code, so here the model's replies are fixed in advance. The sandbox,
the edits, the checks and the patch are real. The script first claims success too early."""


def replies():
    def edit(old, new):
        return calls("edit_file", file_path="slug.sh", old_string=old, new_string=new)

    return (
        calls("read_file", file_path="slug.sh"),
        edit("| tr ' '", "| tr A-Z a-z | tr ' '"),
        says("(scripted) Titles are now in lower case. The tests should pass."),
        edit("tr ' ' '-'", "tr -cs 'a-z0-9\\n' '-'"),
        says("(scripted) The check showed that punctuation was left in. That is fixed too."),
    )


def show_checked_run(env):
    """Returns what went wrong, if anything. A machine without sandboxes is no fault."""
    print(INTRODUCTION)
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        model.script(*replies())
        project, home = Path(folder, "project"), Path(folder, "home")
        project.mkdir(), home.mkdir()
        for name, text in PROJECT.items():
            (project / name).write_text(text)
        env = env | model.env | {"HOME": str(home), "NO_PROXY": "127.0.0.1"}
        env["PATH"] = f"{env.get('PATH', '')}:{os.defpath}".lstrip(":")  # For bash and tr.
        for isolation in ([], ["--isolation", "landlock"]):
            status = _run(project, env, isolation)
            if model.requests or status != 1:
                break
        else:
            print("\nNo sandbox can be made on this machine, for the reasons above, so this part")
            print("was skipped. docs/sandbox.md says what one needs; --check also works without.")
            return None
        if status or subprocess.call(CHECK, shell=True, cwd=project, env=env):
            return "The checked run did not end with passing checks."
        print(f"\nExit status 0, and `{CHECK}` now passes in the project itself. It received:\n")
        texts = PROJECT["slug.sh"], (project / "slug.sh").read_text()
        lines = (text.splitlines(keepends=True) for text in texts)
        print("".join(difflib.unified_diff(*lines, "a/slug.sh", "b/slug.sh")), end="")
    return None


def _run(project, env, isolation):
    arguments = ["code", "-p", "Make the tests pass.", "--sandbox", *isolation, "--check", CHECK]
    arguments += ["--protect", "test.sh"]
    print(f"\n$ amplifier-agent {shlex.join(arguments)}", flush=True)
    command = [ROOT / "dist/amplifier-agent", *arguments, "--model", "scripted"]
    return subprocess.call(command, cwd=project, env=env, stdin=subprocess.DEVNULL)
