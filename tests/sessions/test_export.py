import json
import shutil
import stat
from html.parser import HTMLParser

from amplifier_agent.core.events import CheckFinished
from tests.code.harbor import accepted
from tests.support.model import calls, fails, says, thinks
from tests.support.program import ROOT

MARKUP = "</pre></p>\"'><script>alert(1)</script><img src=x onerror=alert(1)>&amp;"


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def export(program, name, form):
    return program("sessions", "export", name, "--format", form).stdout


def test_every_piece_of_text_in_the_page_stays_text(agent, program, model):
    def page_of(text, name):
        model.script(
            thinks(text) + says(text) + calls(text, **{text: text}),
            calls("write_file", file_path="a", content=text),
            calls("read_file", file_path="a") + calls("delegate", instruction=text),
            says(text),
            fails(400, text, "invalid_request_error"),
        )
        config = {"provider": {"config": {"model": text}}}
        agent.run("--session-id", name, prompt=text, config=config)
        agent.log_event(name, CheckFinished(text, False, text, 1, 5), after_messages=1)
        return Page(export(program, name, "html"))

    plain, marked = page_of("plain", "plain"), page_of(MARKUP, "<b onclick=x>")

    assert [(tag, list(named)) for tag, named in marked.tags] == [
        (tag, list(named)) for tag, named in plain.tags
    ]
    assert marked.text.count(MARKUP) >= 12
    assert "<b onclick=x>" in marked.text


def test_the_page_stands_alone_and_has_folded_calls_diffs_and_a_timeline(agent, program):
    program.write("a.py", "keep\nold\n")
    program.write("dot.png", b"\x89PNG\r\n\x1a\n" + bytes(20))
    edit = calls("edit_file", file_path="a.py", old_string="keep\nold", new_string="keep\nnew")
    agent.results(edit, calls("read_file", file_path="dot.png"), flags=("--session-id", "s"))

    assert program("sessions", "export", "s", "-o", "s.HTML").returncode == 0

    path = program.project / "s.HTML"
    source = path.read_text()
    tags = Page(source).tags
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert [named for tag, named in tags if tag == "details"] == [{"class": "call"}] * 2
    assert '<span class="removed">-old\n</span><span class="added">+new\n</span>' in source
    rows = [named.get("class") for tag, named in tags if tag == "tr"]
    assert rows == [None, "reply", "call", "reply", "call", "reply"]
    assert source.count("<td>10 + 5") == 3
    links = [named[key] for _, named in tags for key in ("href", "src") if key in named]
    assert {link[:5] for link in links} == {"#step", "data:"}
    assert "url(" not in source
    assert program("sessions", "export", "s", "-o", "s.HTML").returncode == 2


def test_markdown_fences_cannot_be_closed_from_inside(agent, program, model):
    model.script(calls("bash", command="echo '[x](y)'"), says("```\n![](http://localhost/a)\n```"))
    agent.run("--session-id", "s")

    text = export(program, "s", "markdown")

    assert "\n````text\n```\n![](http://localhost/a)\n```\n````\n" in text
    assert "\n### bash echo '\\[x\\](y)' (" in text


def test_checks_appear_where_they_ran_in_every_form(agent, program):
    agent.results(flags=("--session-id", "s"))
    agent.results(flags=("--session-id", "s", "--resume"))
    agent.log_event("s", CheckFinished("pytest -q", False, "1 failed", 1, 1500), after_messages=2)

    for form in ("html", "markdown"):
        assert "Check failed: pytest -q" in export(program, "s", form)
        assert "1 failed" in export(program, "s", form)
    program("sessions", "export", "s", "-o", "s.json")
    steps = accepted(program.project / "s.json")["steps"]
    assert [step["source"] for step in steps] == ["user", "agent", "system", "user", "agent"]
    assert steps[2]["extra"]["check"]["output"] == "1 failed"


def test_a_new_conversation_under_an_old_id_does_not_inherit_its_failures(agent, program, model):
    model.script(fails(400, "no good", "invalid_request_error"))
    agent.run("--session-id", "s")
    agent.results(flags=("--session-id", "s"))

    trajectory = json.loads(export(program, "s", "atif"))

    assert [step["source"] for step in trajectory["steps"]] == ["user", "agent"]


def test_harbor_accepts_a_session_of_microsofts_engine_and_an_empty_one(program):
    sessions = program.agent_home / "state/workspaces/w/sessions"
    shutil.copytree(ROOT / "tests/fixtures/original-session", sessions / "theirs")
    program.write(sessions / "empty/transcript.jsonl", "")

    for name in ("theirs", "empty"):
        program("sessions", "export", name, "-o", name)

    assert any("observation" in step for step in accepted(program.project / "theirs")["steps"])
    assert accepted(program.project / "empty")["extra"]["terminal"] == {"status": "unfinished"}


def test_replies_are_markdown_that_links_to_and_fetches_nothing(agent, program, model):
    links = "![i](http://localhost/i.png) [a](javascript:alert(1)) <http://localhost/b>"
    model.script(says(f"- **bold** `code`\n\n|a|\n|-|\n|1|\n\n{links}"))
    agent.run("--session-id", "s", prompt="*As typed*")

    page = Page(export(program, "s", "html"))

    tags = {tag for tag, _ in page.tags}
    assert {"li", "strong", "code", "thead"} <= tags
    assert not {"img", "script", "em"} & tags
    assert all(named["href"].startswith("#") for tag, named in page.tags if tag == "a")
    assert links in page.text
