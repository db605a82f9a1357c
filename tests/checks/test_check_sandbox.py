"""Checking a patch in a fresh sandbox, merging it, and applying only what was checked."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from amplifier_agent.core.errors import AgentError
from tests.checks.desk import shell, snapshot
from tests.checks.sessions import OVERLAY
from tests.support.program import need

REPOSITORY = "git init -q; git add .; git commit -qm one"
# The output sorts after its source, so writing them in order would make it the newer one.
MAKEFILE = "out: app.c\n\tcp app.c out\ntest: out\n\tgrep good out\n"


@pytest.fixture(params=["copy", "overlay"])
def session(request, start_session):
    return start_session(env=OVERLAY if request.param == "overlay" else None)


def test_only_the_patch_reaches_the_checks(desk, session):
    desk.sh("echo old | tee a >formatted")
    session.work(
        "echo new >a; touch /tmp/left; ln -s /usr/bin/true /usr/local/bin/left; "
        "sleep 987 >/dev/null 2>&1 &"
    )
    look = "cat a; ls /tmp/left /usr/local/bin/left 2>&-; grep -l '98[7]' /proc/*/cmdline; "

    assert session.check(look + "echo x >formatted; touch a") == [0, "new\n", ["formatted"]]
    assert session.check_baseline("cat a") == "old\n"
    assert session.land("true") == [True, 0]
    assert desk.sh("cat a formatted") == "new\nold\n"


def test_the_files_that_a_check_changed_are_found_however_it_did_so(desk, session):
    desk.sh("mkdir -p gone/in again same; touch gone/in/a again/a again/b same/a file linked")
    session.work("echo new | tee patched >rewritten")
    changes = (
        "rm -r gone again file patched; mkdir again empty file; touch again/b same/a added; "
        "ln -sf added linked; echo new >rewritten"
    )

    changed = session.check(changes)[2]

    assert changed == ["added", "again/a", "file", "gone/in/a", "linked", "patched"]


def test_with_clean_ignored_files_neither_reach_the_checks_nor_come_back(desk, session):
    desk.sh(
        "mkdir old out; echo 'out/\n*.log' >.gitignore; touch old/a old/a.log out/stale kept.log; "
        f"git init -q; git add -f kept.log; {REPOSITORY}"
    )
    work = "touch out/new b.log b.txt; echo x >kept.log; rm -r old; echo b.txt >.gitignore"

    session.work(work, clean=True)

    assert session.check("ls", clean=True)[1].split() == ["b.txt", "kept.log"]
    assert session.land("true") == [True, 0]
    assert desk.sh("ls . out").split() == [".:", "b.txt", "kept.log", "out", "out:", "stale"]


def test_with_clean_the_checks_see_no_folder_that_a_commit_would_lack(desk, session):
    desk.sh(f"mkdir -p logs/old src; touch logs/old/.keep src/a src/b; {REPOSITORY}")

    session.work("mkdir -p empty/inner full; touch full/a; rm logs/old/.keep src/a", clean=True)

    assert session.check("ls", clean=True) == [0, "full\nsrc\n", []]


@pytest.mark.parametrize(
    ("source", "work"),
    [
        ("good", "make; sleep 0.02; echo bad >app.c"),
        ("bad", "echo good >app.c; make; sleep 0.02; echo bad >app.c"),
    ],
    ids=["edited", "reverted"],
)
def test_a_build_that_is_older_than_its_source_stays_older(desk, session, source, work):
    need("make")
    desk.write("Makefile", MAKEFILE)
    desk.sh(f"echo {source} >app.c")
    session.work(work)
    session.close()

    session.begin()

    assert "up to date" not in session.run("make -n")
    session.collect()
    assert session.check("make test")[0] == 2
    session.apply()
    assert desk.sh("make -s test || echo failed") == "failed\n"


@pytest.mark.parametrize("then", ["checked", "continued", "resumed"])
def test_a_build_does_not_pass_a_source_that_the_user_changed_meanwhile(desk, session, then):
    need("make")
    names = ["ignored-output", "plain-output", "ignored-source", "edit-before-build"]
    for name in names:
        desk.write(f"{name}/Makefile", MAKEFILE)
        desk.write(f"{name}/app.c", "good\n")
    desk.write(".gitignore", "ignored-*/out\nignored-source/app.c\n")
    desk.sh(REPOSITORY)
    session.work("for d in [ip]*/; do make -C $d; done")
    desk.sh("for d in */; do echo bad >$d/app.c; done")
    session.run("make -C edit-before-build")
    session.collect()
    if then == "resumed":
        session.close()
    if then != "checked":
        session.work("true")
    passing = "for d in */; do if make -C $d test >/dev/null 2>&1; then echo $d; fi; done"

    assert session.check(passing)[1] == ""
    session.apply()
    assert desk.sh(passing) == ""


def test_a_build_does_not_pass_an_ignored_source_when_nothing_else_changed(desk, session):
    need("make")
    desk.write("Makefile", MAKEFILE)
    desk.sh(f"echo good >app.c; printf 'out\\napp.c' >.gitignore; {REPOSITORY}")
    session.work("make")
    desk.sh("echo bad >app.c")

    assert session.check("make test")[0] == 2


def test_what_the_user_built_meanwhile_does_not_pass_the_models_source(desk, session):
    need("make")
    desk.write("Makefile", MAKEFILE)
    desk.sh(f"echo good >app.c; echo out >.gitignore; {REPOSITORY}")
    session.work("echo bad >app.c")
    desk.sh("echo edit >notes; make")

    assert session.check("make test")[0] == 2
    session.apply()
    assert desk.sh("make -s test || echo failed") == "failed\n"


def test_a_build_that_is_newer_than_its_source_stays_newer(desk, session):
    need("make")
    desk.write("Makefile", MAKEFILE)
    session.work("echo good >app.c; sleep 0.02; make")

    assert session.check("make -q")[0] == 0


def test_the_checks_have_the_users_permissions(desk, session):
    desk.sh("echo x >read-only; chmod 444 read-only")
    session.work("echo x >secret; chmod 0 secret; mkdir -m 555 out; cp /bin/true a; chmod 601 a")
    probe = (
        "id -u; id -g; stat -c %u:%g read-only; "
        "for c in ': >>read-only' 'cat secret' 'touch out/x' ./a 'touch new'; do "
        'sh -c "$c" >/dev/null 2>&1 && echo allowed || echo refused; done'
    )

    assert (
        session.check_baseline(probe).split()[:4]
        == desk.sh(f"cp -a . ~/copy; cd ~/copy; {probe}").split()[:4]
    )
    assert session.check("unshare --user true")[0] == 1
    seen = session.check(probe)[1]
    session.apply()
    assert seen == desk.sh(probe)


def test_set_up_commands_are_root_and_checks_are_the_user(desk):
    is_user = f'test "$(id -u) $USER" = "{desk.sh("echo $(id -u) $(id -un)").strip()}"'
    setup = 'test "$(id -u)" = 0 && cp /bin/true /usr/local/bin/installed'

    result = desk.code(
        shell("touch a"),
        flags=["--sandbox", "--setup", setup],
        check=f"/usr/local/bin/installed && {is_user}",
    )

    assert result.returncode == 0, result.stderr
    assert "Before the work, this fails" not in result.stderr


def test_an_undo_merges_with_later_edits_unless_they_overlap(desk, start_session):
    desk.sh("seq 5 | tee f >g")
    session = start_session()
    session.work("sed -i 1s/.*/model/ f g")
    session.apply()
    desk.sh("sed -i 3s/.*/user/ f; sed -i 1s/.*/user/ g")
    before = snapshot(desk.project)

    with pytest.raises(AgentError, match=r"changed meanwhile: g\."):
        session.undo()
    assert snapshot(desk.project) == before

    desk.sh("sed -i 1s/.*/model/ g")
    session.undo()
    assert desk.sh("head -qn3 f g").split() == ["1", "2", "user", "1", "2", "3"]
    session.apply_stored()
    assert desk.sh("head -3 f").split() == ["model", "2", "user"]


def test_the_checks_see_an_edit_through_each_hard_link(desk, session):
    desk.sh("echo old >a; ln a b")
    session.work("sed -i s/old/new/ a")

    assert session.check("cat a b") == [0, "new\nnew\n", []]


def test_the_checks_see_what_a_removed_submodule_leaves(desk, start_session):
    desk.sh(
        f"mkdir ~/lib; (cd ~/lib; touch file; {REPOSITORY}); git init -q; "
        f"git -c protocol.file.allow=always submodule -q add ~/lib vendor/lib; {REPOSITORY}"
    )
    session = start_session()
    assert "D vendor/lib/file" in session.work("git rm -q vendor/lib")

    status, seen, _ = session.check("find vendor; test ! -e vendor/lib")
    session.apply()

    assert (status, seen) == (1, desk.sh("find vendor"))


def test_a_users_edit_of_another_line_is_merged_checked_and_applied(desk, session):
    desk.sh("seq 500 >f")
    session.work("sed -i 1s/.*/model/ f")
    assert session.check("true")[0] == 0
    desk.sh("sed -i 2s/.*/user/ f; chmod +x f")

    assert session.land("grep model f && grep user f") == [True, 1]

    assert desk.sh("head -3 f; test -x f") == "model\nuser\n3\n"
    session.undo()
    assert desk.sh("head -3 f; test -x f") == "1\nuser\n3\n"


def test_a_change_of_another_file_that_breaks_the_checks_stops_the_patch(desk, session):
    session.work("touch new")
    assert session.check("test ! -e other")[0] == 0
    desk.sh("touch other")

    assert session.land("test ! -e other") == [False, 1]
    assert list(snapshot(desk.project)) == ["other"]


def test_a_log_does_not_hold_a_patch_back_but_a_project_that_never_rests_does(desk, start_session):
    session = start_session()
    session.work("touch a"), session.check("true"), desk.sh("echo >>log")
    assert session.land("true", meanwhile="echo >>log") == [True, 2]
    assert session.warnings() == ["unchecked_files"]

    session.work("touch b"), session.check("true"), desk.sh("echo >>log")
    with pytest.raises(AgentError, match="during each of 5"):
        session.land("true", meanwhile="mktemp XXXXXX >/dev/null")
    assert "b" not in snapshot(desk.project)


def test_a_conflicting_patch_is_a_small_diff_that_git_merges(desk, start_session):
    desk.sh(f"seq 500 >f; {REPOSITORY}")
    session = start_session()
    session.begin()
    desk.sh("sed -i 250s/.*/user/ f; git commit -qam two")
    session.run("sed -i '1s/.*/model/; 250s/.*/model/' f")
    session.collect()

    with pytest.raises(AgentError, match="changed meanwhile: f"):
        session.check("true")

    assert len(desk.write(desk.home / "diff", session.diff()).read_text().splitlines()) < 25
    assert "with conflicts" in desk.sh("git apply --3way ~/diff 2>&1 || true")
    assert desk.sh("head -1 f; grep -A2 user f") == "model\nuser\n=======\nmodel\n"


def test_twenty_runs_at_once_on_adjacent_lines_all_land(desk, start_session):
    desk.sh("seq 20 >f")
    sessions = [start_session(f"s{line}") for line in range(1, 21)]

    def check(line, session):
        session.work(f"sed -i {line}s/$/-done/ f")
        return session.check("true")[0]

    with ThreadPoolExecutor(20) as pool:
        assert set(pool.map(check, range(1, 21), sessions)) == {0}
        outcomes = sorted(pool.map(lambda session: session.land("true"), sessions))

    assert outcomes == [[True, 0]] + [[True, 1]] * 19
    assert desk.sh("cat f") == desk.sh("seq -f %g-done 20")


def test_a_watcher_that_keeps_rebuilding_an_ignored_folder_fails_no_run(desk, start_session):
    desk.sh("git init -q; echo dist >.gitignore")
    build = "rm -rf dist; mkdir -p dist/js; for n in 1 2 3 4 5; do echo $RANDOM >dist/js/$n; done"
    watch = f"(while [ ! -e ~/stop ]; do {build}; sleep 0.005; done; rm ~/stop) >/dev/null 2>&1 &"
    desk.sh(watch)
    try:
        session = start_session()
        for number in range(4):
            session.work(f"touch {number}; {build}; {watch if number % 2 else ''}")
            assert session.check(f"ls {number}")[0] == 0
            assert session.land("true") == [True, 0]
            session.close()
    finally:
        desk.sh("touch ~/stop; while [ -e ~/stop ]; do sleep 0.01; done")
