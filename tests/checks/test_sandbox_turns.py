"""One sandbox over several turns: a private copy, an overlay, and a twin that was running."""

import json
import os
import random

import pytest

from amplifier_agent.core.errors import AgentError
from tests.checks.desk import snapshot
from tests.checks.edits import random_edits
from tests.checks.sessions import OVERLAY

LISTING = (
    r"find . -mindepth 1 -printf '%p %y %m %l\0' -type f -exec md5sum -z {} + "
    r"| sort -z | tr '\n\0' '?\n'"
)


@pytest.fixture(params=["copy", "overlay", "twin"])
def session(request, desk, start_session):
    if request.param != "twin":
        yield start_session(env=OVERLAY if request.param == "overlay" else None)
        return
    profile = desk.write(desk.home / "twin.yaml", "base: {image: host}\n")
    twin = json.loads(desk("twin", "launch", profile).stdout)["id"]
    yield start_session(twin=twin)
    desk("twin", "destroy", twin)


def test_work_is_in_each_patch_until_it_is_applied_and_the_machine_lives_on(desk, session):
    desk.sh("echo old >a; mkdir gone; touch gone/file")
    server = "(while sleep 0.05; do [ -e /tmp/ask ] && touch /tmp/answer; done) >/dev/null 2>&1 &"

    assert session.work(f"echo new >a; rm -r gone; {server}") == ["M a", "D gone/file"]
    assert session.work("touch b") == ["M a", "A b", "D gone/file"]
    session.apply()
    assert session.work("touch /tmp/ask; until [ -e /tmp/answer ]; do sleep 0.05; done") == []
    assert session.work("rm b; echo old >a; ls /tmp/answer >c") == ["M a", "D b", "A c"]
    session.apply()

    assert desk.sh("ls; cat a c").split() == ["a", "c", "old", "/tmp/answer"]


def test_the_users_changes_arrive_in_the_next_turn_and_are_never_reverted(desk, session):
    desk.sh("seq 9 | tee read applied pending >deleted; mkdir d; touch d/x")
    session.work("cat read new; echo model >>applied; rm -r d; mkdir d")
    session.apply()
    session.work("sed -i 1s/1/model/ pending")
    desk.sh("sed -i 9s/9/user/ read applied pending; rm deleted; echo user | tee new >d/new")

    assert session.begin() == []

    assert session.run("grep -rl user . | sort; ls deleted 2>&-").split() == [
        *("./applied", "./d/new", "./new", "./pending", "./read")
    ]
    assert session.collect() == ["M pending"]
    session.apply()
    assert desk.sh("sed -n '1p;9p' pending") == "model\nuser\n"
    assert session.run(LISTING) == desk.sh(LISTING)


def test_overlapping_edits_are_marked_for_the_model_and_markers_are_never_applied(desk, session):
    desk.sh("seq 3 >a")
    session.work("sed -i 2s/2/model/ a")
    desk.sh("sed -i 2s/2/user/ a")

    for command in ("true", "true", "echo 4 >>a"):
        assert session.begin() == ["a"]
        assert "model\n=======\nuser\n" in session.run(f"cat a; {command}")
        session.collect()
        with pytest.raises(AgentError, match="changed meanwhile: a"):
            session.apply()
    session.work("printf '1\\nboth\\n3\\n' >a")
    session.apply()

    assert desk.sh("cat a") == "1\nboth\n3\n"


def test_the_sandbox_and_the_project_agree_after_random_turns_of_both(desk, session):
    chance = random.Random(4)
    desk.sh(random_edits(chance, 40))
    for _ in range(int(os.environ.get("KILL_ROUNDS", 5))):
        session.begin()
        assert session.run(LISTING) == desk.sh(LISTING)
        seen = session.run(f"{random_edits(chance, 8)}\n{LISTING}")
        session.collect()
        session.apply()
        assert desk.sh(LISTING) == seen
        desk.sh(random_edits(chance, 8))


def test_a_commit_made_between_turns_is_seen(desk, start_session):
    desk.sh("git init -q; echo a >a; git add .; git commit -qm one")
    session = start_session()
    session.work("echo b >a; git add a; git status")
    session.apply()
    desk.sh("git commit -qam two")

    session.begin()

    assert session.run("git status --short; git log --format=%s; git fsck") == "two\none\n"


def test_a_resumed_session_has_all_its_work_after_the_user_changed_some_of_it(desk, start_session):
    desk.sh("seq 9 | tee merges >clashes; mkdir sub")
    session = start_session()
    session.work("sed -i 1s/1/model/ merges clashes; touch plain sub/new")
    session.close()
    desk.sh("sed -i 9s/9/user/ merges; sed -i 1s/1/user/ clashes; rmdir sub")
    before = snapshot(desk.project)

    assert session.begin() == ["clashes"]

    assert session.run("sed -n '1p;9p' merges") == "model\nuser\n"
    assert session.collect() == ["M clashes", "M merges", "A plain", "A sub/new"]
    assert "-1\n+model\n" in session.diff() and "<<<" not in session.diff()
    assert snapshot(desk.project) == before


def test_a_large_output_is_stored_once_and_dropped_when_it_is_replaced(desk, start_session):
    session = start_session()
    for command in ("head -c 4M /dev/urandom >out", "touch a", "head -c 4M /dev/urandom >out", ":"):
        session.work(command)
        session.close()

        stored = int(desk.sh(f"du -sk {desk.program.agent_home}").split()[0])
        assert 4096 < stored < 4096 + 500
