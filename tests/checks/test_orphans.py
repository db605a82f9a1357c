"""A run reaps its processes. A container's first process may not, and zombies would pile up."""

import subprocess

import pytest

from tests.checks.desk import shell
from tests.support.model import says

COUNT_ORPHANS = """
import ctypes, os, subprocess, sys
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
try:
    while True:
        pid = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT).si_pid
        print(open(f"/proc/{pid}/comm").read().strip())
        os.waitpid(pid, 0)
except ChildProcessError:
    print("no more")
"""


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--sandbox",
        "--sandbox --max-disk 1G",
        "--sandbox --allow-host registry.test",
        "--twin host",
    ],
)
def test_a_checked_run_leaves_no_orphan(desk, flags):
    desk.model.script(shell("touch a"), says("Done."))
    task = [desk.program.executable, "code", "-p", "Go.", "--check", "true", *flags.split()]
    options = {"cwd": desk.project, "env": desk.program.env, "text": True, **desk.as_user()}

    orphans = subprocess.check_output(["python3", "-c", COUNT_ORPHANS, *task], **options)

    assert orphans == "no more\n"
    assert (desk.project / "a").exists()
