"""Batches from start to end: results, branches, shards, and the provider's limits."""

import json
import os
import re
import subprocess
import sys
import threading
from base64 import b64encode
from functools import partial
from html.parser import HTMLParser
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.batch.rig import Batch, git, obey, prompt_of
from tests.checks.desk import desk_of
from tests.support.model import calls, fails, says
from tests.support.terminal import OnTerminal
from tests.twin.users import ORDINARY

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Sandboxes need Linux.")

MARKUP = '<script>alert(1)</script><img src="//example.com/x">'


def tags_in(page):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    return tags


def test_each_task_gets_a_result_a_patch_and_a_place_in_the_report(batch, program, model):
    repo = batch.repo(files={"a.txt": "one\n", ".gitignore": "junk\n"})
    (repo / "a.txt").write_text("not committed\n")
    odd = f"../../{MARKUP}"
    edit = r"echo two >>a.txt; echo x >junk; printf '\0\1' >b.bin; printf '\351\n' >latin.txt"
    tasks = {
        "good": (f"{edit}; mkdir logs", {"model": "claude-haiku-4-5"}),
        odd: (f"echo '{MARKUP}' >a.txt", {"checks": "grep two nowhere"}),
        "idle": ("true", {"checks": ["true"]}),
        "gone": ("true", {"repo": f"file://user:hunter2-token@{repo}-missing?key=query-token"}),
    }
    batch.tasks(tasks)
    model.always(lambda request: says(MARKUP) if request.results else obey(request))

    done = batch.run("--check", "grep two a.txt", "--check-rounds", 0, "--predictions", "p.jsonl")

    assert done.returncode == 3 and "[warning] good: A git patch cannot add empty" in done.stderr
    assert done.stdout.startswith("2 of 4 tasks passed (1 with no change), 2 did not")
    results = batch.results()
    expected = {"good": "kept", odd: "checks_failed", "idle": "unchanged", "gone": "failed"}
    assert batch.statuses() == expected
    good = results["good"]
    assert good["checks"] == [{"command": "grep two a.txt", "passed": True, "passedBefore": False}]
    assert results[odd]["checks"][0]["output"].startswith("grep: nowhere")
    assert good["warnings"] == ["A git patch cannot add empty folders: logs/."]
    assert good["model"] == "anthropic/claude-haiku-4-5" and float(good["usage"]["cost"]) > 0
    assert results["gone"]["error"]["code"] == "clone_failed"
    assert results[odd]["error"]["remediation"] is None
    trajectory = json.loads((batch.out / "good/trajectory.json").read_text())
    assert trajectory["session_id"] == good["sessionId"]
    assert git(repo, "status", "--short") == "M a.txt"
    assert (repo / "a.txt").read_text() == "not committed\n"
    git(repo, "checkout", "a.txt")
    git(repo, "apply", batch.out / "good/patch.diff")
    assert git(repo, "status", "--short", "--ignored") == "M a.txt\n?? b.bin\n?? latin.txt"
    assert MARKUP in (batch.out / results[odd]["folder"] / "patch.diff").read_text()
    assert sorted(os.listdir(program.project)) == ["out", "p.jsonl", "repo", "tasks.jsonl"]

    predictions = list(map(json.loads, (program.project / "p.jsonl").read_text().splitlines()))
    assert [one["instance_id"] for one in predictions] == list(tasks)
    assert predictions[0]["model_patch"].count("diff --git") == 1
    assert predictions[0]["model_patch"].endswith(" one\n+two\n")

    page = (batch.out / "report.html").read_text()
    tags = tags_in(page)
    assert not {"script", "img", "link"} & {tag for tag, _ in tags}
    assert "+two" in page and "0 &rarr; 1 of 1" in page and "&lt;script&gt;" in page
    places = {attributes.get("id") for _, attributes in tags}
    for link in (attributes["href"] for tag, attributes in tags if tag == "a"):
        assert link[1:] in places or (batch.out / link).is_file()
    written = b"".join(path.read_bytes() for path in batch.out.rglob("*") if path.is_file())
    assert b"-token" not in written and "-token" not in done.stdout + done.stderr


def test_a_change_to_many_repositories_ends_on_branches(batch, program):
    files = {"a.txt": "one\n", "old": "x\n", ".gitattributes": "a.txt text eol=crlf filter=evil\n"}
    local, served = batch.repo("team/api", files), batch.repo("other/api")
    git(served, "checkout", "-qb", "later")
    git(served, "commit", "-qm", "The answer", "--allow-empty")
    git(served, "checkout", "-q", "main")
    git(program.project, "clone", "-q", "--bare", served, "api.git")
    proof = program.folder / "ran"
    for name in ("reference-transaction", "post-checkout", "post-index-change", "pre-commit"):
        program.write(local / ".git/hooks" / name, f"#!/bin/sh\ntouch {proof}\n").chmod(0o755)
    for key in ("filter.evil.clean", "filter.evil.smudge", "core.fsmonitor"):
        git(local, "config", key, f"touch {proof}")
    git(local, "config", "uploadpack.packObjectsHook", f"touch {proof}")
    url = f"file://{program.project}/api.git"
    program.write("repos.txt", f"\ufeff# Ours\r\nteam/api\r\n\r\n{url}  # remote\r\n")
    edit = r"printf 'two\r\n' >>a.txt; rm -f old; mkdir old; touch old/new; echo new >.gitignore"
    look = "git cat-file --batch-all-objects --batch | grep -aE 'answe[r]|Star[t]'"
    command = "batch", "--repos", "repos.txt", "-p", f"run: {edit}; {look}", "--out", "out"
    index = (local / ".git/index").read_bytes()

    assert program(*command, "--check", "test -f old/new").returncode == 0
    done = program(*command, "--check", "test -f old/new", "--branch", "two")

    assert done.returncode == 0 and len(batch.started()) == 2
    assert not proof.exists() and (local / ".git/index").read_bytes() == index
    seen = "".join(result for request in batch.model.requests for result in request.results)
    assert "Start" in seen and "answer" not in seen
    first, second = sorted(batch.results().values(), key=lambda record: record["id"] != "api")
    assert first["branch"]["commit"] == git(local, "rev-parse", "two")
    changes = git(local, "diff-tree", "-r", "--name-status", "main", "two").split()
    assert changes == ["A", ".gitignore", "M", "a.txt", "D", "old", "A", "old/new"]
    assert git(local, "cat-file", "-s", "two:a.txt") == "8"  # Stored without carriage returns.
    assert (local / "a.txt").read_text() == "one\n"
    assert git(program.project / "api.git", "branch", "--list", "two") == ""
    clone = batch.out / second["folder"] / "clone"
    assert git(clone, "status", "--short", "--branch") == "## two"
    pushes = done.stdout.splitlines()[1:3]
    assert pushes == [f"  git -C {folder} push origin two" for folder in (local, clone)]
    subprocess.run(pushes[1], shell=True, check=True, capture_output=True)
    assert git(program.project / "api.git", "rev-parse", "two") == second["branch"]["commit"]

    # As after a kill between the branch and its record.
    lines = (json.dumps(record | {"branch": None}) + "\n" for record in (first, second))
    (batch.out / "results.jsonl").write_text("".join(lines))
    assert program(*command, "--check", "test -f old/new", "--branch", "two").stdout == done.stdout
    taken = program(*command[:-1], "other-out", "--branch", "two")
    assert taken.returncode == 2 and "has a branch two already" in taken.stderr


class PrivateHost(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        self.server.look()
        if self.headers["authorization"] == f"Basic {b64encode(b'me:hunter/two').decode()}":
            return super().do_GET()
        self.send_response(401)
        self.send_header("www-authenticate", "Basic")
        return self.end_headers()


def test_a_password_in_a_url_reaches_only_its_server(batch, program):
    repo = batch.repo()
    git(repo, "update-server-info")
    git(program.home, "config", "-f", ".gitconfig", "credential.helper", "store")
    seen = set()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(PrivateHost, directory=repo)) as host:
        host.look = lambda: seen.update(batch.processes().values())
        threading.Thread(target=host.serve_forever, daemon=True).start()
        url = f"http://me:hunter%2Ftwo@127.0.0.1:{host.server_port}/.git"
        wrong = url.replace("%2F", "")
        batch.tasks({"a": ("cat .git/* >a.txt", {"repo": url}), "b": ("true", {"repo": wrong})})

        done = batch.run("--branch", "fix")
        host.shutdown()

    assert batch.statuses() == {"a": "kept", "b": "failed"} and " fix-a\n" in done.stdout
    files = (path for top in (batch.out, program.home) for path in top.rglob("*"))
    seen.update(path.read_bytes() for path in files if path.is_file() and "cache" not in path.parts)
    everything = b"".join(seen) + (done.stdout + done.stderr).encode()
    assert b"remote-http" in everything and not re.search(b"hunter", everything)


def test_shards_split_the_tasks_and_merge_joins_them(batch, program):
    repo = batch.repo()
    git(repo, "tag", "-am", "First", "v1")
    start = git(repo, "rev-parse", "HEAD")
    git(repo, "commit", "-qm", "Later", "--allow-empty")
    git(repo, "bundle", "create", "../repo.bundle", "--all")
    git(repo, "worktree", "add", "-q", "--detach", "../tree", start)
    own = [{"ref": "v1"}, {"repo": "repo.bundle", "ref": start[:8]}, {"repo": "tree"}]
    batch.tasks({name: (f"touch {name}", own.pop(0)) for name in "abc"})

    assert batch.run("--shard", "1/2", out="one").returncode == 0
    partial = program("batch", "--merge", "one", "--out", "out")
    assert partial.returncode == 3 and "1 not run" in partial.stdout
    assert "No result: b\n" in partial.stderr
    assert batch.run("--shard", "2/2", out="two").returncode == 0
    merged = program("batch", "--merge", "one", "two", "--out", "out", "--predictions", "p.json")

    assert merged.returncode == 0 and list(batch.results("two")) == ["b"]
    assert {record["baseCommit"] for record in batch.results().values()} == {start}
    cost = sum(float(record["usage"]["cost"]) for record in batch.results().values())
    assert f"3 of 3 tasks passed. ${cost:.4f} spent" in merged.stdout
    assert len(json.loads((program.project / "p.json").read_text())) == 3
    assert batch.run("--branch", "fix").returncode == 0
    assert git(repo, "branch", "--list", "fix*").split() == ["fix-a", "fix-c"]
    assert git(batch.out / "b/clone", "diff", "--name-only", start, "fix") == "b"
    assert batch.started() == ["touch a", "touch b", "touch c"]
    (batch.out / "a/patch.diff").unlink()
    lost = batch.run("--branch", "other")
    assert lost.returncode == 1 and "a has no branch" in lost.stderr and "other-c" in lost.stdout


def test_attempts_give_one_result_with_the_passing_patch_and_the_whole_cost(batch, model):
    batch.repo()
    batch.tasks({"a": "touch right"}, checks="test -f right", check_rounds=0)
    model.script(calls("bash", command="touch wrong"), says("Done."))

    done = batch.run("--attempt-model", "claude-haiku-4-5")

    result = batch.results()["a"]
    assert done.returncode == 0 and result["model"] == "anthropic/claude-haiku-4-5"
    assert [attempt["status"] for attempt in result["attempts"]] == ["checks_failed", "kept"]
    assert result["usage"]["outputTokens"] == 4 * 5
    patch = (batch.out / "a/patch.diff").read_text()
    assert "right" in patch and "wrong" not in patch
    batch.tasks({"b": "true"})
    assert "line 1: --attempts needs --check" in batch.run("--attempts", 2).stderr


def test_an_ordinary_user_can_run_a_batch():
    with desk_of(ORDINARY) as desk:
        batch = Batch(desk.program, desk.model)
        batch.repo()
        batch.tasks({"a": "mkdir locked; touch locked/new; chmod 500 locked"})
        flags = "--check", "test -f locked/new", "--branch", "fix"

        done = desk("batch", "tasks.jsonl", "--out", "out", *flags)

        assert done.returncode == 0 and not batch.leftovers()
        assert desk.sh("git -C repo diff --name-only main fix") == "locked/new\n"


def test_a_bad_key_or_flag_stops_the_batch_and_fails_no_task(batch, model):
    batch.repo()
    batch.tasks({f"t{number}": "true" for number in range(20)})
    model.always(fails(401, "invalid x-api-key", "authentication_error"))

    done = batch.run("-j", 2)

    assert done.returncode == 1 and "invalid x-api-key" in done.stderr
    assert "Cannot expose" in batch.run("-j", 1, "--expose", "nowhere").stderr
    assert len(model.requests) <= 2 and batch.results() == {}


def test_rate_limits_slow_the_batch_and_fail_no_task(batch, model):
    batch.repo()
    batch.tasks({"patient": "touch a", "restarted": "touch b"})
    limited = [fails(429, "slow down", "rate_limit_error", {"retry-after": "0"})] * 8
    too_long = [fails(429, "come back later", "rate_limit_error", {"retry-after": "9999"})]
    refusals = {"touch a": limited, "touch b": too_long}
    model.always(lambda r: left.pop() if (left := refusals[prompt_of(r)]) else obey(r))

    done = batch.run("-j", 2)

    assert done.returncode == 0 and "Slowing down to 1 at a time" in done.stderr
    assert batch.statuses() == {"patient": "kept", "restarted": "kept"}


def test_the_total_cost_limit_covers_earlier_runs(batch, model):
    batch.repo()
    batch.tasks(dict.fromkeys("abc", "true"))
    model.always(says("Done.", usage={"input_tokens": 100_000}))
    flags = "-j", 1, "--model", "claude-haiku-4-5", "--max-total-cost", "0.15"

    first, second = batch.run(*flags), batch.run(*flags)

    assert first.returncode == second.returncode == 3 and len(model.requests) == 2
    assert "--max-total-cost was reached" in second.stderr and "1 not run" in second.stdout
    unpriced = batch.run("--model", "unheard-of", "--max-total-cost", 5)
    assert unpriced.returncode == 1 and "price" in unpriced.stderr and len(model.requests) == 2


def test_a_terminal_shows_counts_cost_and_time_left(batch, program, model):
    batch.repo()
    batch.tasks({"a": "true", "b": "false"})
    seen = threading.Event()
    model.always(lambda r: (prompt_of(r) == "true" or seen.wait(60)) and says("Done."))

    with OnTerminal(program, "batch", "tasks.jsonl", "--out", "out", "-j", 1) as terminal:
        terminal.read_until("[1/2] a: unchanged")
        terminal.read_until("1 passed, 0 failed, 1 running, 0 waiting | $0.00 | about ")
        seen.set()
        terminal.read_until("2 of 2 tasks passed")
