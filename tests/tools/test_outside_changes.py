"""No tool discards what someone else changed after the model read a file, or its metadata."""

import os
import struct
import sys

import pytest

from tests.support.model import calls
from tests.support.program import ROOT

READ = calls("read_file", file_path="f")
WRITE = calls("write_file", file_path="f", content="new\n")
EDIT = calls("edit_file", file_path="f", old_string="one", new_string="1")
REFUSED = "has changed since you last read"


def patch(diff="", kind="update_file"):
    return calls("apply_patch", type=kind, path="f", diff=diff)


@pytest.fixture
def user_saves(program):
    """A step of the model's script, before which the user saves the file."""
    program.write("f", "one\ntwo\n")

    def step(content, reply):
        def save(request):
            program.write("f", content)
            return reply

        return save

    return step


def test_calls_that_could_discard_the_change_are_refused(agent, program, user_saves):
    changed = "one\n  two\none of mine\n"
    replace_all = calls(
        "edit_file", file_path="f", old_string="one", new_string="1", replace_all=True
    )
    (program.project / "link").symlink_to("f")
    risky = WRITE + replace_all + patch(kind="delete_file") + patch("-two\n+2")
    risky += calls("write_file", file_path="link", content="")

    _, *results = agent.results(READ, user_saves(changed, risky))

    assert [REFUSED in result for result in results] == [True] * 5
    assert (program.project / "f").read_text() == changed


def test_exact_edits_keep_the_change_but_do_not_count_as_reading_it(agent, program, user_saves):
    _, edited, patched, written = agent.results(
        READ, user_saves("one\ntwo\nmine\n", EDIT), patch("-two\n+2"), WRITE
    )

    assert "had also changed" in edited and "had also changed" in patched and REFUSED in written
    assert (program.project / "f").read_text() == "1\n2\nmine\n"


def test_only_reading_the_changed_part_allows_a_write(agent, program, user_saves):
    start, rest = (
        calls("read_file", file_path="f", **page) for page in ({"limit": 1}, {"offset": 3})
    )

    results = agent.results(READ, user_saves("one\ntwo\nmine\n", start), WRITE, rest, WRITE)

    assert REFUSED in results[2] and results[4] == "Updated f."


def test_the_models_own_changes_are_not_in_its_way(agent, user_saves):
    remove = calls("bash", command="rm f")

    results = agent.results(READ + EDIT + WRITE + patch("-new\n+newer") + WRITE + remove + WRITE)

    assert (results[2], results[4], results[6]) == ("Updated f.", "Updated f.", "Created f.")


def test_a_change_between_two_runs_of_a_session_is_noticed(agent, program, user_saves):
    resume = ("--session-id", "s", "--resume")
    agent.results(READ, flags=resume)

    assert REFUSED in agent.results(user_saves("mine", WRITE), flags=resume)[-1]
    assert agent.results(WRITE, flags=resume[:2]) == ["Updated f."]  # A new conversation.


def test_versions_that_this_release_stored_are_read(agent, program, user_saves):
    resume = ("--session-id", "s", "--resume")
    agent.results(flags=resume)
    sample = (ROOT / "tests/formats/samples/file-versions-1.json").read_text()
    stored = sample.replace("/project", str(program.project))
    program.write(agent.session("s") / "file-versions.json", stored)

    assert REFUSED in agent.results(user_saves("mine", WRITE), flags=resume)[-1]
    assert agent.results(user_saves("one\ntwo\n", WRITE), flags=resume)[-1] == "Updated f."


def acl(user):
    """rw- for the owner and `user`, nothing for the group and others."""
    entries = [(1, 6, -1), (2, 6, user), (4, 0, -1), (16, 6, -1), (32, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


@pytest.mark.skipif(
    sys.platform != "linux", reason="Python reads extended attributes only on Linux"
)
def test_an_edit_keeps_acls_extended_attributes_and_hard_links(program, answers):
    def metadata(path):
        return path.stat().st_mode, {name: os.getxattr(path, name) for name in os.listxattr(path)}

    plain, marked, linked = files = [program.write(name, "one") for name in "abc"]
    os.link(linked, program.project / "second")
    for path in (marked, linked):
        os.setxattr(path, "user.origin", b"scanner")
        os.setxattr(path, "system.posix_acl_access", acl(1234))
    os.setxattr(program.project, "system.posix_acl_default", acl(5678))
    before = list(map(metadata, files))

    answers(*(calls("edit_file", file_path=n, old_string="one", new_string="two") for n in "abc"))

    assert list(map(metadata, files)) == before
    assert {path.read_text() for path in (plain, marked, program.project / "second")} == {"two"}


def test_a_file_read_with_cat_is_protected_too(agent, program, user_saves):
    cat = calls("bash", command="cat f")

    _, refused, _, written = agent.results(cat, user_saves("mine\n", WRITE), cat, WRITE)

    assert (REFUSED in refused, written) == (True, "Updated f.")


def test_a_file_that_appeared_after_a_failed_read_is_not_overwritten(agent, program, user_saves):
    (program.project / "f").unlink()

    assert REFUSED in agent.results(READ, user_saves("mine\n", WRITE))[-1]


def test_a_diff_for_another_file_is_not_applied_to_the_path(agent, program, user_saves):
    result = agent.results(patch("*** Begin Patch\n*** Add File: n\n+b\n*** End Patch"))[-1]

    assert "the diff is for n" in result
    assert (program.project / "f").read_text() == "one\ntwo\n"
