"""From the third command on, a shell was started ahead of time. That must not show."""

import subprocess

import pytest

from tests.support.model import calls

WARM_UP = [calls("bash", command="true")] * 2


@pytest.mark.parametrize(
    "command",
    [
        "cat <<'END'\n  a \\ $b\n\nEND\n# the end",
        "read line; echo $? $#",
        "echo one\nno-such-program\necho $LINENO",
        "set -e; trap 'echo left' EXIT; false; echo never",
        "shopt -s extglob\necho !(x)",
        "printf 'é\\\\n'; echo $BASH_EXECUTION_STRING",
    ],
)
def test_a_command_behaves_as_under_bash_c(agent, program, command):
    options = {"cwd": program.project, "env": program.env, "stdin": subprocess.DEVNULL}
    argv = ["/bin/sh", "-c", 'exec "$(command -v bash)" -c "$0" 2>&1', command]
    plain = subprocess.run(argv, stdout=subprocess.PIPE, encoding="utf-8", **options)
    status = f"\n[Exit status {plain.returncode}]" if plain.returncode else ""

    results = agent.results(*WARM_UP, calls("bash", command=command))

    assert results[-1] == plain.stdout.removesuffix("\n") + status


def test_a_working_directory_that_was_replaced_is_entered_anew(agent, program):
    def replace_then_list(request):
        program.project.rename(program.folder / "old")
        program.write("new", "")
        return calls("bash", command="ls")

    assert agent.results(*WARM_UP, replace_then_list)[-1] == "new"
