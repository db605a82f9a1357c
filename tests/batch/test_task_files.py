"""Task files as people and spreadsheets save them. A mistake is named before anything runs."""

import json
from decimal import Decimal

import pytest

from amplifier_agent.app import SessionSpec
from amplifier_agent.batch.repositories import is_valid_ref, public_name
from amplifier_agent.batch.task_files import read_repository_list, read_rows
from amplifier_agent.batch.tasks import folder_name, load_tasks
from amplifier_agent.checks.options import CheckOptions
from amplifier_agent.core.config import HostConfig
from amplifier_agent.core.errors import AgentError

URL = "https://example.com/team/api.git"
SPEC = SessionSpec("/", HostConfig(), "yes", checks=CheckOptions(["make"], sandbox=True))
PROMPT = 'Fix "é", then;\n\nstop'
CELL = '"' + PROMPT.replace('"', '""') + '"'
FIRST = {"id": 7, "prompt": PROMPT, "repo": URL, "checks": ["[ -f a ]", "b"], "max_cost": 0.5}
SECOND = {"id": "b", "prompt": "Two", "repo": URL, "max_turns": 3}
JSONL = f"{json.dumps(FIRST)}\n{json.dumps(SECOND)}\n"


def table(separator=",", header="id,prompt,repo,checks,max_cost,max_turns", cost="0.5"):
    rows = [
        header.split(","),
        ["7", CELL, URL, '"[ -f a ]\nb"', cost, ""],
        ["b", "Two", URL, "", "", "3"],
    ]
    return "".join(separator.join(row) + "\n" for row in rows)


def load(tmp_path, content, read=read_rows, **defaults):
    path = tmp_path / "tasks"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return load_tasks(str(path), read(str(path)), defaults, SPEC, {})


SAVED_AS = {
    "CSV": table(),
    "Excel": "\ufeff" + table().replace("\n", "\r\n") + ",,,,,\r\n",
    "old Mac": table().replace("\n", "\r"),
    "European Excel": "sep=;\n" + table(";", cost="0,50"),
    "tabs": table("\t", cost="$0.50"),
    "by hand": "\n" + table(", ", "ID ,Prompt,Repository,Check,Max cost,max-turns,Notes,_owner,"),
    "a list in a cell": table().replace('"[ -f a ]\nb"', '"[""[ -f a ]"", ""b""]"'),
    "pandas": table().replace(",3\n", ",3.0\n"),
    "Notepad": "\ufeff\r\n" + JSONL.replace("\n", "\r\n\r\n"),
    "an array": json.dumps([FIRST, SECOND | {"ref": None}], indent=2),
    "camel case": JSONL.replace("max_cost", "maxCost").rstrip(),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_every_way_of_saving_gives_the_same_tasks(tmp_path, way):
    first, second = tasks = load(tmp_path, SAVED_AS[way])

    assert tasks == load(tmp_path, JSONL)
    assert (first.id, first.prompt, first.spec(SPEC).max_cost) == ("7", PROMPT, Decimal("0.5"))
    assert first.spec(SPEC).checks.checks == ("[ -f a ]", "b")
    assert (second.spec(SPEC).checks.checks, second.spec(SPEC).max_turns) == (["make"], 3)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"id": "B"}, "that of line 2 too"),
        ({"id": "a\nb"}, "one line"),
        ({"id": None}, "has no id"),
        ({"prompt": " "}, "has no prompt"),
        ({"prompt": "\ud800"}, "must be text"),
        ({"prompt": {"a": 1}}, "must be text"),
        ({"chekcs": "make"}, "no field 'chekcs'"),
        ({"checks": "a", "Check": "b"}, "given twice"),
        ({"checks": [""]}, "an empty one"),
        ({"checks": "['make']"}, "one to a line"),
        ({"protect": "../x"}, "could match nothing"),
        ({"max_cost": "1,000"}, "amount of dollars"),
        ({"max_turns": True}, "whole number"),
        ({"ref": "--upload-pack=x"}, "is not a branch"),
        ({"ref": "a:b"}, "is not a branch"),
        ({"repo": "ext::sh -c true"}, "must be a path"),
        ({"repo": "-oProxyCommand=x:y"}, "must be a path"),
        ({"repo": "evil://example.com/x"}, "may not be"),
        ({"repo": "https://me:hunter2/x@example.com/x"}, "%2F"),
        ({"repo": "me:hunter2@example.com/x"}, "no repository"),
        ({"repo": "."}, "not the top folder"),
    ],
)
def test_a_bad_task_is_refused_with_its_line(tmp_path, fields, words):
    with pytest.raises(AgentError) as refusal:
        load(tmp_path, JSONL + "\n" + json.dumps({**SECOND, "id": "c", **fields}))

    assert "line 4: " in refusal.value.message and words in refusal.value.message
    assert "hunter2" not in refusal.value.message


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (JSONL + '{"id": "c",\n' + JSONL, "line 3: this is not valid JSON"),
        (JSONL + '"text"', "line 3: this is not a JSON object"),
        ('{"a":' * 100_000, "line 1: this is not valid JSON"),
        (table() + f"c,Fix this, and that,{URL},,,3\n", "line 7: a cell is in a column with no"),
        (table() + 'c,"Never closed\nd,x\n', "line 7: this is not valid CSV"),
        (table().encode("cp1252"), "line 2 is not UTF-8"),
        (table().encode("utf-16"), "UTF-16"),
        ("id,prompt,repo\n", "has no tasks"),
        ("Tickets of May\n" + table(), "line 1: the first row must name the columns"),
    ],
    ids=range(9),
)
def test_a_damaged_file_is_refused_with_the_cause(tmp_path, content, words):
    with pytest.raises(AgentError, match=words):
        load(tmp_path, content)


def test_listed_repositories_are_named_without_their_credentials(tmp_path):
    listed = f"{URL}\nhttps://token@example.com/other/API/\ngit@example.com:web.git\n"

    tasks = load(tmp_path, listed, read_repository_list, prompt="Go")

    assert [task.id for task in tasks] == ["api", "example.com/other/API/", "web"]
    assert public_name("ssh://git:p@ss@example.com/x") == "ssh://git@example.com/x"
    with pytest.raises(AgentError, match="line 4: this repository is on line 1 too"):
        load(tmp_path, listed + URL, read_repository_list, prompt="Go")


def test_any_id_gets_a_safe_folder_of_its_own():
    odd = ["..", ".", "/etc", "a/b", "a b", "-rf", ".lock", "a.lock", "Report.HTML", "é", "x" * 200]

    names = {folder_name(name) for name in odd}

    assert len(names) == len(odd) and not names & set(odd)
    assert all(is_valid_ref(name) and name.replace("-", "").isalnum() for name in names)
    assert folder_name("django__django-11099") == "django__django-11099"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--ref", "nowhere"], "has no commit nowhere"),
        (["--shard", "0/4"], "from 1 to N"),
        (["--branch", "a..b"], "cannot name a branch"),
        (["--branch", "main/x"], "has a branch main already"),
        (["--predictions", "tasks.jsonl"], "does not hold predictions"),
        (["--out", "."], "has repo, which no batch wrote"),
        (["--repos", "tasks.jsonl"], "give one of these"),
        (["--max-memory", "lots"], "--max-memory"),
    ],
)
def test_a_bad_command_line_spends_nothing(batch, model, flags, words):
    batch.repo()
    batch.tasks({"repo": "true"})

    done = batch.run(*flags)

    assert done.returncode == 2 and words in done.stderr and not model.requests
