"""The process table as macOS gives it, where there is no /proc."""

from amplifier_agent.core import process_tree

LISTING = b"""\
    1     0 Ss   /sbin/launchd
  410     1 S    node server.js AMPLIFIER_AGENT_JOB=f00d.1. HOME=/Users/x
  411   410 R+   /bin/sleep 600
  412   410 Z    (sh) AMPLIFIER_AGENT_JOB=f00d.1.
a line that a command with a newline in it left
"""


def test_ps_finds_a_jobs_processes_and_skips_zombies(fp):
    fp.register(["/bin/ps", fp.any()], stdout=LISTING)

    found = list(process_tree._from_ps(b"f00d"))

    assert found == [(1, 0, False), (410, 1, True), (411, 410, False)]
