"""Submodules are checked out, but only from places that the user named."""

import os
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from amplifier_agent.batch.archives import write_archive
from amplifier_agent.core.cancel import CancelToken
from tests.batch.rig import git


def link(repo, path, url, target, name=None, **settings):
    commit = git(target, "rev-parse", "HEAD")
    git(repo, "update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")
    for key, value in {"path": path, "url": url, **settings}.items():
        git(repo, "config", "-f", ".gitmodules", f"submodule.{name or path}.{key}", str(value))
    git(repo, "add", ".gitmodules")
    git(repo, "commit", "-qm", "Add a submodule")


class Host(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        self.server.seen.append(self.path)


@contextmanager
def serving(folder, address):
    with ThreadingHTTPServer((address, 0), partial(Host, directory=folder)) as host:
        host.seen, host.url = [], f"http://{address}:{host.server_port}"
        threading.Thread(target=host.serve_forever, daemon=True).start()
        yield host
        host.shutdown()


def test_a_local_repository_brings_its_submodules_and_they_are_protected(batch):
    deep = batch.repo("deep", {"deep.txt": "deep\n"})
    lib = batch.repo("lib", {"lib.txt": "lib\n", ".gitignore": "*.o\n"})
    private, repo = batch.repo("private", {"secret": "secret\n"}), batch.repo()
    link(lib, "deep", deep, deep)
    link(repo, "a [lib]", lib, lib)
    git(repo, "-c", "protocol.file.allow=always", "submodule", "update", "--init", "--recursive")
    (repo / "a [lib]/lib.txt").write_text("uncommitted\n")
    link(repo, "by-path", private, private)
    link(repo, "by-url", f"file://{private}", private)
    link(repo, "by-name", "../private", private, name="../../../private/.git")
    (repo / "by-path").symlink_to(private)
    read = "cat a*/lib.txt a*/deep/deep.txt by-*/secret >all; touch 'a [lib]/built.o'"
    check = "git submodule update --init 'a [lib]' && test -f a*/deep/deep.txt"
    tasks = {"read": read, "edit": "echo work >>a*/lib.txt", "remove": "rm -r a*/", "idle": "true"}
    batch.tasks(tasks | {"fill": "echo work >by-url/new"})

    done = batch.run("--branch", "fix", "--check", check, "--check-rounds", "0")

    results = batch.results()
    assert [name for name in results if results[name]["passed"]] == ["read", "idle"]
    assert "2 of 5 tasks passed (1 with no change)" in done.stdout
    assert git(repo, "show", "fix-read:all") == "lib\ndeep"
    assert git(repo, "diff", "--name-only", "main", "fix-read") == "all"
    for name in ("edit", "fill"):
        assert "protected" in results[name]["error"]["message"]
        assert "+work" in (batch.out / name / "patch.diff").read_text()
    assert len(results["read"]["warnings"]) == 3
    assert done.stderr.count("by-url is empty. To include it, run `git submodule update") == 1

    # As it reaches a Ray worker.
    archive = repo.parent / "repo.zip"
    write_archive(str(repo), "main", str(archive), os.environ, CancelToken())
    with zipfile.ZipFile(archive) as packed:
        packed.extractall(repo.parent / "sent")
    batch.tasks({"read": read}, repo="sent", ref="HEAD")
    assert batch.run("--branch", "fix", out="remote").returncode == 0
    assert git(repo.parent / "sent", "show", "fix:all") == "lib\ndeep"


def test_a_url_brings_submodules_from_its_own_host_and_from_those_allowed(batch, program):
    lib, repo = batch.repo("lib", {"lib.txt": "lib\n"}), batch.repo()
    top = program.project
    with serving(top, "127.0.0.1") as own, serving(top, "127.0.0.2") as other:
        link(repo, "relative", "../../lib/.git", lib)
        link(repo, "over-ssh", "git@127.0.0.1:lib/.git", lib)
        link(repo, "elsewhere", f"{other.url}/lib/.git", lib)
        link(repo, "disguised", f"{other.url}?@127.0.0.1/lib/.git", lib)
        link(repo, "gone", "../../gone/.git", lib)
        link(repo, "skipped", "../../lib/.git", lib, update="none")
        link(repo, "program", f"ext::touch {top}/ran", lib, update=f"!touch {top}/ran")
        for folder in (lib, repo):
            git(folder, "update-server-info")
        url = own.url.replace("//", "//me:hunter2@") + "/repo/.git"
        batch.tasks({"a": "ls -d */lib.txt */.git >a.txt; cat */.git/* >/dev/stderr"}, repo=url)

        done = batch.run()
        assert not other.seen and "add `--submodule-host 127.0.0.2`" in done.stderr
        assert batch.run("--submodule-host", "127.0.0.2", out="more").returncode == 0

    def filled(out):
        lines = (top / out / "a/patch.diff").read_text().splitlines()
        return {line[1:].partition("/")[0] for line in lines if line.endswith((".git", "lib.txt"))}

    assert filled("out") == {"relative", "over-ssh"} and not (top / "ran").exists()
    assert filled("more") == {"relative", "over-ssh", "elsewhere"}
    assert "gone is empty. Cannot clone" in done.stderr
    saved = [path.read_text() for path in batch.out.rglob("*") if path.is_file()]
    assert "hunter2" not in "".join(saved) + done.stderr
