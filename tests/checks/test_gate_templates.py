"""`--gate` in a project as `awm init` sets it up, whose checks call awm in turn."""

import pytest

from tests.checks.desk import shell
from tests.support.model import says


@pytest.mark.parametrize("flags", ["--gate", "--gate --sandbox"])
def test_the_templates_checks_find_a_program_that_is_not_on_the_path(desk, flags):
    desk.sh("git init -q")
    desk("awm", "init", "--apply-template=detailed-planning-enforcement")
    desk.sh("git add .; git commit -qm one")

    result = desk.code(shell("echo 42 >answer"), says("Done."), flags=flags)

    assert result.returncode == 0, result.stdout + result.stderr
    assert "Check passed: awm verify smoke" in result.stdout + result.stderr
