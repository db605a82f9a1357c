"""A journal, its session's asides and the prompt's history, as each format version wrote them."""

import json
import shutil
from pathlib import Path

import pytest

from tests.code.person import at_prompt
from tests.support.model import says

SAMPLES = Path(__file__).parent / "samples"
JOURNAL = SAMPLES / "journal-1/journal.jsonl"


@pytest.mark.parametrize("source", [JOURNAL, "stored"], ids=["journal", "asides"])
def test_format_1_opens_whole(program, source):
    folder = program.agent_home / "state/workspaces/w/sessions/stored"
    shutil.copytree(SAMPLES / "journal-1/session", folder)

    trajectory = json.loads(program("sessions", "export", source).stdout)

    task, writing, delegating, _, check, summary, _, failure = trajectory["steps"]
    assert task["message"] == "Write the café's menu."
    assert writing["reasoning_content"] == "A file first."
    assert writing["tool_calls"][0]["arguments"]["content"] == "café\n"
    assert "subagent_trajectory_ref" in delegating["observation"]["results"][0]
    assert trajectory["subagent_trajectories"][0]["steps"][1]["message"] == "It says café."
    assert check["extra"]["check"]["output"] == "1 failed"
    assert summary["message"] == "Wrote the menu."
    assert "no more" in failure["message"]
    assert trajectory["final_metrics"]["total_prompt_tokens"] == 50
    assert trajectory["extra"]["terminal"]["status"] == "failed"


def test_unknown_events_and_fields_and_damaged_lines_are_passed_over(program):
    header, *lines = JOURNAL.read_text().splitlines()
    noise = ['{"time":"","type":"Later"}', "[1]", "{", '{"time":"","type":"CheckFinished"}', ""]
    widened = [json.dumps(json.loads(line) | {"later": 1}) for line in lines]
    path = program.write("edited.jsonl", "\ufeff" + "\r\n".join([header, *noise, *widened]))

    assert (
        program("sessions", "export", path).stdout == program("sessions", "export", JOURNAL).stdout
    )


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('{"type":"Journal","format":2}\n', "newer release"),
        ("{}\n", "not a journal"),
        ("", "not a"),
    ],
)
def test_a_newer_journal_or_another_file_is_refused(program, content, words):
    result = program("sessions", "export", program.write("other.jsonl", content))

    assert (result.returncode, result.stdout) == (1, "")
    assert words in result.stderr


def test_history_format_1_opens(program, model):
    sample = (SAMPLES / "prompt-history-1.jsonl").read_bytes()
    program.write(program.agent_home / "state/prompt-history.jsonl", sample)
    model.script(says("Done."))

    with at_prompt(program) as person:
        person.says("\x1b[A")

    assert model.requests[0].user_texts == ["An earlier\nmessage."]
