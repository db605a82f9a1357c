"""Skills from a git URL, which `prepare` fetches from a server on loopback."""

import base64
import json
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from amplifier_agent.bundle.git_skills import SkillRepository
from amplifier_agent.bundle.skill_fetching import MAX_FETCHED_FILES
from amplifier_agent.core.errors import AgentError
from tests.support.model import calls, says

PASSWORD = "s3cret/word"
LOGIN = "me:s3cret%2Fword@"


class Handler(SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_GET(self):
        self.server.visits += 1
        expected = "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
        if self.headers["Authorization"] == expected:
            return super().do_GET()
        self.send_response(401)
        self.send_header("WWW-Authenticate", 'Basic realm="git"')
        return self.end_headers()


class Origin:
    def __init__(self, program, server):
        self.program, self.server, self.folder = program, server, program.folder / "origin"
        self.url = f"git+http://{LOGIN}127.0.0.1:{server.server_port}/origin/.git"
        self.folder.mkdir()
        self.git("init", "-qb", "main")

    def git(self, *words, input=None):
        argv = ["git", "-c", "user.name=t", "-c", "user.email=t@t", *words]
        options = {"cwd": self.folder, "env": self.program.env, "text": True, "input": input}
        return subprocess.check_output(argv, **options).strip()

    def publish(self, body):
        text = f"---\ndescription: Tags a version.\n---\n{body}"
        self.program.write(self.folder / "skills/release/SKILL.md", text)
        self.git("add", "."), self.git("commit", "-qm", "t"), self.git("update-server-info")
        return self.git("rev-parse", "HEAD")

    def prepare(self, *entries):
        config = json.dumps({"skills": {"skills": entries}})
        path = self.program.write(self.program.folder / "host.json", config)
        self.program.env["AMPLIFIER_AGENT_CONFIG"] = str(path)
        return self.program("prepare", "--config", path)


@pytest.fixture
def origin(program):
    handler = partial(Handler, directory=program.folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.visits = 0
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield Origin(program, server)
        server.shutdown()


def loaded(agent):
    return agent.tool("load_skill", skill_name="release")


def test_only_prepare_fetches_and_moves_the_pin(agent, program, model, origin):
    program.write(program.home / ".gitconfig", "[credential]\nhelper = store\n")
    first, entry = origin.publish("First."), f"{origin.url}@main#subdirectory=skills"
    model.script(says("Hi."))

    skills = {"skills": [entry], "visibility": {"enabled": False}}
    unfetched = agent.run("--session-id", "s", config={"skills": skills})
    (warning,) = unfetched.warnings
    assert "amplifier-agent prepare --config" in warning
    assert (unfetched.error, origin.server.visits) == (None, 0)

    prepared = origin.prepare(entry)
    assert (prepared.returncode, first in prepared.stdout) == (0, True)
    second, visits = origin.publish("Second."), origin.server.visits
    program("cache", "clear")
    assert (loaded(agent), origin.server.visits) == ("First.", visits)
    assert "- release: Tags a version." in model.requests[-1].system

    assert second in program("prepare").stdout
    assert loaded(agent) == "Second."
    shutil.rmtree(origin.folder)
    failed = program("prepare")
    assert (failed.returncode, f"still use commit {second[:12]}" in failed.stderr) == (1, True)
    assert loaded(agent) == "Second."

    assert "s3cret" not in unfetched.stderr + prepared.stdout + failed.stderr
    assert not [p for p in program.home.rglob("*") if p.is_file() and b"s3cret" in p.read_bytes()]


def test_a_tag_or_a_commit_is_taken_and_a_cached_commit_needs_no_server(agent, origin):
    first = origin.publish("First.")
    origin.git("tag", "-am", "t", "v1")
    origin.publish("Second.")

    result = origin.prepare(f"{origin.url}@v1", f"{origin.url}@{first}", f"file://{origin.folder}")
    assert [first in line for line in result.stdout.splitlines()[1:]] == [True, True, False]
    shutil.rmtree(origin.folder)
    assert origin.prepare(f"{origin.url}@{first}").returncode == 0
    assert loaded(agent) == "First."


def test_each_failure_is_named_and_the_others_are_still_fetched(agent, origin):
    origin.program.write(origin.folder / "docs/a.md", "")
    origin.publish("First.")
    failing = {
        f"{origin.url}@nope": "no branch, tag or commit nope",
        f"{origin.url}#subdirectory=nope": "no folder nope",
        f"{origin.url}#subdirectory=docs": "no SKILL.md",
        origin.url.replace(LOGIN, "s3cret-token@") + "@main": "Authentication failed",
        origin.url.replace("%2F", "/"): "%2F for any slash",
    }

    result = origin.prepare(*failing, origin.url)

    lines = [line for line in result.stderr.split("[FAIL]") if line]
    assert [words in line for words, line in zip(failing.values(), lines, strict=True)] == [1] * 5
    assert (result.returncode, "s3cret" in result.stderr) == (1, False)
    assert loaded(agent) == "First."
    assert "have not been fetched" in agent.program("skills", "list").stderr


def test_no_link_leads_out_and_no_filter_runs(agent, program, origin):
    private = program.write(program.home / "private/SKILL.md", "---\nname: private\n---\nMine.")
    script = program.write(origin.folder / "skills/release/tag.sh", "#!/bin/sh\necho tagged")
    script.chmod(0o755)
    program.write(origin.folder / ".gitattributes", "* filter=mark")
    links = {"absolute": private.parent, "release/up": "../../../../../../private", "a": "."}
    links |= {"chain": "a/..", "loop": "loop", "release/same.sh": "tag.sh"}
    for name, target in links.items():
        (origin.folder / "skills" / name).symlink_to(target)
    origin.publish("First.")
    origin.git("config", "--global", "filter.mark.smudge", f"touch {program.folder}/ran")

    result = origin.prepare(f"{origin.url}#subdirectory=skills")

    assert (result.returncode, result.stderr.count("Left out the link")) == (0, 4)
    assert "private" not in agent.tool("load_skill", list=True)
    assert not (program.folder / "ran").exists()
    folder = loaded(agent).rpartition(" are in ")[2].removesuffix(".)")
    run_it = calls("bash", command=f"{folder}/same.sh")
    assert agent.results(run_it, env={"AMPLIFIER_AGENT_SANDBOX": "1"}) == ["tagged"]


def test_a_tree_with_an_unsafe_path_or_too_many_files_is_refused(program, origin):
    origin.publish("First.")
    skill, blob = (origin.git("rev-parse", f"HEAD:skills/release{n}") for n in ("", "/SKILL.md"))
    many = "".join(f"100644 blob {blob}\t{n}\n" for n in range(MAX_FETCHED_FILES + 1))
    for branch, rows in (("up", f"040000 tree {skill}\t..\n"), ("many", many)):
        commit = origin.git("commit-tree", "-m", "t", origin.git("mktree", input=rows))
        origin.git("branch", branch, commit)

    result = origin.prepare(*(f"git+file://{origin.folder}@{name}" for name in ("up", "many")))

    assert "unsafe path '../SKILL.md'" in result.stderr
    assert "limit of 20,000 files" in result.stderr
    assert not list(program.agent_home.rglob("SKILL.md"))


def test_a_config_that_is_not_there_yet_fails_prepare_only_as_a_flag(program):
    by_variable = program("prepare", env={"AMPLIFIER_AGENT_CONFIG": "absent.json"})

    assert (by_variable.returncode, "absent.json" in by_variable.stderr) == (0, True)
    assert program("prepare", "--config", "absent.json").returncode == 2


@pytest.mark.parametrize(
    ("entry", "parsed"),
    [
        (" Git+HTTPS://a.test/b.git/ ", ("https://a.test/b.git", "", "", "")),
        (
            "https://u:p@w@a.test/b@f/x#subdirectory=/c/d/",
            ("https://a.test/b", "f/x", "c/d", "u:p@w"),
        ),
        ("git+ssh://git@a.test:22/b@v1", ("ssh://git@a.test:22/b", "v1", "", "")),
        ("git@a.test:b/c.git@main", ("git@a.test:b/c.git", "main", "", "")),
        ("git+ext::sh -c id", None),
        ("ssh://-oProxyCommand=id/b", None),
        ("https://a.test/b@--upload-pack=id", None),
        ("https://a.test/b?token=1", None),
        ("https://a.test/b#subdirectory=../c", None),
    ],
)
def test_the_forms_of_a_url(entry, parsed):
    if parsed:
        assert SkillRepository.parse(entry) == parsed
    else:
        with pytest.raises(AgentError):
            SkillRepository.parse(entry)


def test_a_cache_of_format_1_is_read(agent, program):
    sample = Path(__file__).parents[1] / "formats/samples/git-skills-1"
    shutil.copytree(sample, program.agent_home / "cache/skills")
    config = {"skills": {"skills": ["git+file:///tmp/sample-skills@main#subdirectory=skills"]}}

    assert agent.results(calls("load_skill", skill_name="release"), config=config) == ["Tag it."]
