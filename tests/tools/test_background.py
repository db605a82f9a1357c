"""Background commands, as the model uses them."""

import re

import pytest

from tests.support.model import calls, says
from tests.support.program import is_running


def start(command):
    return calls("bash", command=command, run_in_background=True)


def job(command):
    def step(request):
        pid = int(re.search(r"job=(\d+)", request.results[0])[1])
        return calls("bash", command=command, job=pid, timeout=60)

    return step


@pytest.mark.parametrize("flags", [(), ("--sandbox",)])
def test_a_job_is_read_sent_input_and_stopped(program, model, flags):
    echo = 'echo ready; while read -r line; do echo "got $line"; done'
    model.script(start(echo), job(""), job("it's $HOME"), job("^C"), job("late"), says("Done."))

    assert program("code", "-p", "Go.", *flags).returncode == 0

    results = [re.sub(r"\d+", "N", result) for result in model.requests[-1].results[1:]]
    assert results == [
        "ready\n[Job N is running]",
        "got it's $HOME\n[Job N is running]",
        "(no new output)\n[Job N was stopped]",
        "(no new output)\n[Job N was stopped; it did not take the input]",
    ]


def test_stopping_a_job_kills_its_children(agent, model):
    def check(request):
        child = int(request.results[1].split()[0])
        return says("alive" if is_running(child) else "gone")

    model.script(start("sleep 600 & echo $!; wait"), job(""), job("^C"), check)

    assert agent.run().envelope["reply"] == "gone"


def test_the_model_is_told_once_that_a_job_exited(agent):
    wait = "while kill -0 $(cat pid) 2>/dev/null || [ ! -s pid ]; do sleep 0.05; done; sleep 0.5"

    results = agent.results(
        start("echo $$ >pid; exit 3"), calls("bash", command=wait), calls("bash", command="true")
    )

    assert "".join(results).count("(echo $$ >pid; exit 3) exited with status 3]") == 1


def test_a_long_output_is_read_from_its_end(agent):
    wait = calls("bash", command="until [ -e done ]; do sleep 0.05; done")

    result = agent.results(start("seq 100000; touch done; sleep 600"), wait, job(""))[-1]

    assert "earlier bytes are in" in result
    assert "\n100000\n" in result
    assert len(result) < 8300


def test_an_unknown_job_runs_nothing(agent, program):
    assert "There is no job 7" in agent.tool("bash", command="touch a", job=7)
    assert not (program.project / "a").exists()
