import hashlib
import threading

import pytest

from tests.install.project import (
    CURRENT,
    NAME,
    NEW,
    put_in_place,
    update,
    version,
    without_privileges,
)
from tests.support.caps import capped
from tests.support.model import calls, says
from tests.support.program import wait_for

pytestmark = pytest.mark.xdist_group("install")


@pytest.fixture(autouse=True)
def installed(program, project):
    put_in_place(program, project.release(CURRENT)[NAME])


def assert_untouched(program):
    assert version(program) == CURRENT
    assert list(program.executable.parent.iterdir()) == [program.executable]


def test_check_changes_nothing(program, releases):
    assert update(program, "--check") == {
        "current": CURRENT,
        "latest": NEW,
        "tag": f"v{NEW}",
        "release_url": f"{releases.url}/download/v{NEW}",
        "install_method": "zipapp",
        "action": "checked",
        "error": None,
    }
    assert f"{NEW} is available" in program("update", "--check").stdout
    assert_untouched(program)


def test_update_force_and_rollback(program, releases):
    assert "no previous version" in update(program, "--rollback")["error"]
    assert update(program)["action"] == "updated" and version(program) == NEW
    assert update(program)["action"] == "skipped_up_to_date"
    assert update(program, "--force")["action"] == "updated"
    for expected in (CURRENT, NEW):
        assert update(program, "--rollback")["latest"] == expected == version(program)


def test_only_a_tag_downgrades(program, project, releases):
    put_in_place(program, project.release(NEW)[NAME])
    releases.latest = f"v{CURRENT}"
    assert update(program, "--force")["action"] == "skipped_up_to_date"
    assert update(program, "--tag", CURRENT)["tag"] == f"v{CURRENT}" and version(program) == CURRENT


def test_through_a_link_the_file_is_replaced_and_keeps_its_mode(program, releases):
    program.executable.chmod(0o750)
    update(program, called_as="agent")
    assert program.link("agent").is_symlink() and version(program) == NEW
    assert program.executable.stat().st_mode & 0o777 == 0o750


def test_a_folder_of_releases_saved_on_windows(program, project):
    for name, data in project.release(NEW).items():
        data = data if name == NAME else b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\r\n")
        for place in ("latest/download", f"download/v{NEW}"):
            program.write(f"my mirror/{place}/{name}", data)
    update(program, env={"AMPLIFIER_AGENT_RELEASES": "my mirror/"})
    assert version(program) == NEW


def test_without_releases_git_gives_the_highest_tag(program, releases):
    releases.files.clear()
    assert update(program)["tag"] == f"v{NEW}" and version(program) == NEW


def test_a_commit_always_reinstalls(program, project):
    commit = project.git("rev-parse", f"v{CURRENT}")
    report = update(program, "--tag", commit)
    assert (report["action"], report["tag"], report["latest"]) == ("updated", commit, CURRENT)


BAD = b"#!/bin/sh\necho hello\n"


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({NAME: BAD}, "does not match its SHA256SUMS"),
        ({"SHA256SUMS": 404}, "There is no"),
        ({"SHA256SUMS": b"<html>"}, "holds no checksum"),
        ({NAME: 503}, "answered 503"),
        (
            {NAME: BAD, "SHA256SUMS": f"{hashlib.sha256(BAD).hexdigest()}  {NAME}\n".encode()},
            "does not start",
        ),
        ({NAME: lambda: bytes((64 << 20) + 1)}, "limit of 64 MiB"),
    ],
)
def test_a_bad_release_changes_nothing(program, releases, files, words):
    releases.files |= {f"v{NEW}/{name}": answer for name, answer in files.items()}
    report = update(program, preexec_fn=capped())
    assert report["action"] == "failed" and words in report["error"]
    assert_untouched(program)


@pytest.mark.parametrize(
    ("ref", "words"), [("crashing", "Cannot build crashing"), ("nowhere", "has no tag, branch")]
)
def test_a_bad_ref_changes_nothing(program, ref, words):
    assert words in update(program, "--tag", ref)["error"]
    assert_untouched(program)


def test_a_failed_look_up_shows_no_password(program, releases):
    releases.files.clear()
    url = releases.url.replace("//", "//me:SECRET@")
    env = {"AMPLIFIER_AGENT_RELEASES": url, "AMPLIFIER_AGENT_REPO": f"{url}/name.git"}
    report = update(program, "--check", env=env)
    assert [report[key] for key in ("latest", "tag", "release_url")] == [None] * 3
    assert report["action"] == "failed" and releases.url in report["error"]
    assert "SECRET" not in str(report)


@pytest.mark.parametrize(
    "flags", [["--tag", ""], ["--tag=--upload-pack=x"], ["--tag=../x"], ["--rollback", "--check"]]
)
def test_bad_flags(program, flags):
    result = program("update", *flags)
    assert (result.returncode, result.stdout) == (2, "") and "Error: " in result.stderr


def test_a_read_only_folder(program, releases):
    program.executable.parent.chmod(0o555)
    assert "read-only" in update(program, **without_privileges())["error"]
    assert_untouched(program)


def test_concurrent_updates(program, releases):
    path, go_on = f"v{NEW}/{NAME}", threading.Event()
    data = releases.files[path]
    releases.files[path] = lambda: go_on.wait(120) and data
    first = program.start("update")
    wait_for(lambda: f"/download/{path}" in releases.requests)
    assert "Another update is running" in update(program)["error"]
    go_on.set()
    assert first.wait() == 0 and version(program) == NEW


def test_a_running_turn_finishes(agent, program, releases):
    def update_meanwhile(request):
        update(program)
        return calls("grep", pattern="her") + calls("bash", command="echo still here")

    program.write("a", "heron")
    agent.model.script(update_meanwhile, says("Done."))
    assert agent.run().envelope["reply"] == "Done." and version(program) == NEW
    found, ran = agent.model.requests[-1].results
    assert "heron" in found and "still here" in ran
