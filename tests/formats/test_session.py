"""A session as each format version wrote it. Samples are added, never changed."""

import shutil
from contextlib import closing
from pathlib import Path

from tests.support.model import calls, says
from tests.support.server import Server, said

SAMPLES = Path(__file__).parent / "samples"


def resume(agent, program, *replies, without=()):
    folder = program.agent_home / "state/workspaces/w/sessions/s"
    shutil.copytree(SAMPLES / "session-1", folder, ignore=shutil.ignore_patterns(*without))
    return agent.results(*replies, flags=("--session-id", "s", "--resume"), prompt="Go on.")


def test_format_1_opens_whole(agent, program, model):
    numbers, picture, missing, child = resume(agent, program, without=["compaction.json"])

    (request,) = model.requests
    assert request.user_texts == ["Look at the café.", "Go on."]
    assert numbers.split() == [str(n) for n in range(1, 901)]
    assert picture.startswith("dot.png")
    assert b"iVBORw0KGgo" in request.raw
    assert missing.startswith("There is no file")
    assert child.startswith("A dot.")


def test_format_1_keeps_its_compaction_and_its_sub_agents(agent, program, model):
    (child,) = (SAMPLES / "session-1/agents").iterdir()
    again = calls("delegate", instruction="More.", session_id=child.name)

    results = resume(agent, program, again, says("Round."))

    assert "left out" in results[0]
    assert model.requests[1].user_texts == ["Describe a dot.", "More."]


def test_format_1_keeps_and_recognises_what_a_client_dropped(program, model):
    folder = program.agent_home / "state/workspaces/w/sessions/http-s"
    shutil.copytree(SAMPLES / "served-session-1", folder)
    earlier = (folder / "superseded.jsonl").read_text()
    model.always(says("Fine."))

    with closing(Server(program, "--workspace", "w")) as server:
        server.chat("Brought along.", said("Noted."), "Again.", headers={"X-Session-Id": "s"})
        server.chat("Anew.", headers={"X-Session-Id": "s"})

    dropped = (folder / "superseded.jsonl").read_text()
    assert dropped.startswith(earlier)
    assert [dropped.count(text) for text in ("Brought along.", "Edited.", "Again.")] == [1, 1, 1]
