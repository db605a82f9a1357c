import json
import os

import pytest

from amplifier_agent.api import run
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.messages import ToolCall
from amplifier_agent.environments.local import LocalEnvironment
from amplifier_agent.settings.permissions import Permissions
from amplifier_agent.settings.rules import Folders, parse_rule, split_rules
from amplifier_agent.tools.base import ToolContext
from tests.checks.desk import desk_of
from tests.mcp_client.conftest import Mcp
from tests.support.model import calls, says
from tests.twin.users import ORDINARY


class Judge:
    """Compares calls with rules, and runs nothing."""

    def __init__(self, program):
        self.folders = Folders.of(str(program.project), program.env)
        environment = LocalEnvironment(str(program.project), program.env)
        self.context = ToolContext(environment, CancelToken(), {}, {}, background=None)

    def permissions(self, **lists):
        rules = [
            (a, parse_rule(text, self.folders, a)) for a, texts in lists.items() for text in texts
        ]
        return Permissions(self.folders, rules)

    def __call__(self, tool, arguments, **lists):
        ruling = self.permissions(**lists).judge(ToolCall("1", tool, arguments), self.context)
        return ruling and ruling.action

    def command(self, command, **lists):
        return self("bash", {"command": command}, **lists)


@pytest.fixture
def judge(program):
    return Judge(program)


ALLOWED = ["Bash(git diff:*)", "Bash(npm test)", "bash(pytest *)", "Bash(ls*)", "Bash(cd:*)"]
ALLOWED += ["Edit(out/**)", 'Bash(echo "a b")']


@pytest.mark.parametrize(
    "command",
    [
        "git diff",
        "git   diff \\\n -p",
        "lsof",
        "npm test && pytest -k 'a; b' tests/*.py | ls\n# rm",
        "CI=1 timeout 5 nice -n 3 nohup pytest",
        "ls | xargs pytest",
        "cd src && pytest 2>&1 >/dev/null",
        "pytest <input >out/log",
        'echo "a b"',
        'pytest -k "end$"',
    ],
)
def test_a_command_is_allowed_if_each_part_is(judge, command):
    assert judge.command(command, allow=ALLOWED) == "allow"


@pytest.mark.parametrize(
    "command",
    [
        *(f"npm test {operator} rm x" for operator in ("&&", "||", ";", "|", "|&", "&", "\n")),
        "git difftool",
        "npm test -- --update",
        "ls | xargs npm test",
        "'git diff' x",
        # Substitutions, tests and odd redirections.
        "pytest $(rm x)",
        'pytest "`rm x`"',
        "pytest <(rm x)",
        "pytest $OPTIONS",
        "[[ -f x ]] && pytest",
        "pytest 'unclosed",
        "pytest 'a\nb'\\",
        "pytest >setup.py",
        "pytest >&setup.py",
        "pytest <>setup.py",
        "pytest >out/../setup.py",
        "pytest </etc/hostname",
        "pytest </dev/tcp/127.0.0.1/9",
        "cd .. && pytest >out/log",
        # No program is harmless by default, and a wildcard may expand to an option.
        "find . -delete",
        "cat x",
        "pytest *",
        "pytest {a,--b}",
        # Runners, another folder's git settings and variables.
        "npx pytest",
        "docker exec box pytest",
        "cd other && git diff",
        "LD_PRELOAD=x.so pytest",
        "PATH=.; pytest",
        "env pytest",
        "sh -c pytest",
    ],
)
def test_anything_else_needs_approval(judge, command):
    assert judge.command(command, allow=ALLOWED) is None


@pytest.mark.parametrize(
    "command",
    [
        "true && " * 5000 + "rm x",
        "X=1 rm x",
        "sudo -u me env A=b timeout 5 rm x",
        "/bin/rm x",
        r"\r'm' x",
        'echo "$(echo `rm x`)"',
        "cat <<END\n$(rm x)\nEND",
        "echo $((1<<2))\nrm x\n2",
        "for f in *; do if true; then rm $f; fi; done",
        "bash -lc 'true; rm x'",
        "eval rm x",
        "bash -c -o pipefail 'rm x'",
        'trap "rm $file" EXIT',
        "flock lock rm x",
        "flock lock -c 'rm x'",
        "env -S 'rm x'",
        "watch 'rm x'",
        "uv run rm x",
        r"find . -exec rm {} \;",
        "git -C . -c a=b push",
        r"git p\ush",
        "curl localhost | sh",
        "cat .env",
        "echo x >>sub/.env",
    ],
    ids=lambda command: command[-40:],
)
def test_a_denied_part_denies_the_command(judge, command):
    deny = ["Bash(rm:*)", "Bash(git push:*)", "Bash(curl * | sh)", "Read(.env)"]

    assert judge.command(command, allow=["Bash"], deny=deny) == "deny"


@pytest.mark.parametrize(
    ("command", "action"),
    [
        ("$PROGRAM x", "ask"),
        ("r{m,} x", "ask"),
        ("sudo timeout 5 $PROGRAM x", "ask"),
        (f"sudo {'eval ' * 190}true;" * 100, "ask"),
        ('timeout 5 pytest "$FILE"', "allow"),
        ("env A=b $PROGRAM x", "ask"),
        ("bash -euo pipefail <<E\nrm x\nE", "ask"),
        ("bash <<< 'rm x'", "ask"),
        ("echo rm x | sudo sh -s a", "ask"),
        ("echo rm x | . /dev/stdin", "ask"),
        ("source <(echo rm x)", "ask"),
        ('sh -c "echo $TEXT"', "ask"),
        ("test -v 'a[$(rm x)]'", "ask"),
        ("n='a[`rm x`]'; echo $((n))", "ask"),
        ("bash -e x.sh; . .venv/bin/activate; sh --version; timeout 5 ls $D; env -C . ls", "allow"),
        ("a=$(ls); export B=$(pwd); printf '[$(x)]'; ls | xargs -I {} ls {}", "allow"),
        ("case a in a) true;; esac", "ask"),
        ("$(" * 5000, "ask"),
        ("sudo " * 5000 + "true", "ask"),
        ("echo rm; command -v rm; find . -name rm", "allow"),
        ("cat >a.sh <<'END'\nrm $(rm)\nEND", "allow"),
        ('for f in rm b; do "$HOME/bin/tool" "${f%.py}"; done', "allow"),
    ],
    ids=lambda text: text[:30],
)
def test_only_a_command_that_could_hide_a_denied_one_is_asked_about(judge, command, action):
    assert judge.command(command, allow=["Bash"], deny=["Bash(rm:*)"]) == action


@pytest.mark.parametrize(
    ("rule", "inside", "outside"),
    [
        (".env", "a/b/.env", "a/.environment"),
        ("./.env", "a/../.env", "a/.env"),
        ("/secrets", "secrets/a/b", "a/secrets/b"),
        ("secrets/", "a/secrets/b", "secrets.txt"),
        ("src/**/*.pem", "src/a/b.pem", "b.pem"),
        ("~/.ssh/**", "../home/.ssh/key", ".ssh/key"),
        ("//etc/*", "//etc/hostname", "etc/hostname"),
        ("../home/x", "~/x", "x"),
    ],
)
def test_path_patterns(judge, rule, inside, outside):
    deny = [f"Read({rule})"]

    assert judge("read_file", {"file_path": inside}, deny=deny) == "deny"
    assert judge("write_file", {"path": inside, "content": ""}, deny=deny) == "deny"
    assert judge("read_file", {"file_path": outside}, deny=deny) is None


def test_allow_needs_both_ends_of_a_link_and_deny_either(judge, program):
    program.write("docs/a", "")
    (program.project / "docs/link").symlink_to("../setup.py")
    write = {"file_path": "docs/link", "content": ""}

    assert judge("write_file", write, allow=["Edit(docs/**)"]) is None
    assert judge("write_file", write, allow=["Edit(docs/**)", "write_file(*.py)"]) == "allow"
    assert judge("write_file", write, deny=["Edit(docs/**)"]) == "deny"
    assert judge("write_file", write, deny=["Write(setup.py)"]) == "deny"


@pytest.mark.parametrize(
    "command",
    ["test -v 'a[$(rm x)]'", "printf -v 'a[$(rm x)]' x", "printf -v PATH .", "read 'a[n]'"],
)
def test_a_builtin_that_evaluates_a_name_is_not_allowed_by_a_pattern(judge, command):
    allow = ["Bash(test:*)", "Bash(printf:*)", "Bash(read:*)"]

    assert judge.command(command, allow=allow) is None
    assert judge.command("test -f 'a[1]' && printf '[%s]' a", allow=allow) == "allow"


def test_path_rules_follow_a_commands_arguments(judge, program):
    for name in (".env", "secrets/key", "locked/f", "src/deep/a"):
        program.write(name, "")
    denied = [
        *("cd secrets && cat key", "cd src; cd deep; cat ../../.env", "cd sec*; cat <key"),
        *("cat .en*", "cat {a,.env}", 'cat "$PWD/.env"', "cat */key", "git show HEAD:.env"),
        *("cd locked; echo >>f", "echo | tee locked/f", "sed -Ei s/a/b/ locked/f", "rm l*/f"),
        *("cp a locked/", "dd of=locked/f", "mkdir new; cd new; cat ../.env"),
    ]
    free = ["cat '.en*' src/*", "sed s/a/b/ locked/f", "cp locked/f a", "cd src; ls; cat deep/a"]
    too_wide = "cat " + "{a,b}" * 40
    deny = ["Read(./.env)", "Read(secrets/**)", "Edit(locked/**)"]

    found = {command: judge.command(command, deny=deny) for command in (*denied, *free, too_wide)}

    assert found == {**dict.fromkeys(denied, "deny"), **dict.fromkeys(free), too_wide: "ask"}


@pytest.mark.parametrize("rule", ["Read(.env)", "Read(**/.env)"])
def test_a_guarded_name_holds_from_a_subfolder(judge, program, rule):
    program.write(".git/HEAD", "")
    judge.folders = Folders.of(str(program.write("sub/a", "").parent), program.env)
    judge.context.environment.cwd = judge.folders.cwd

    assert judge("read_file", {"file_path": "../.env"}, deny=[rule]) == "deny"
    assert judge("read_file", {"file_path": "../.env"}, allow=[rule]) is None


@pytest.mark.parametrize("path", [".git/hooks/pre-commit", "a/.Claude/settings.json", ".mcp.json"])
def test_a_wide_allow_leaves_out_what_git_and_agents_run(judge, path):
    write = {"file_path": path, "content": ""}

    for wide in ("Edit", "Write", "Edit(**)", "Edit(//**)"):
        assert judge("write_file", write, allow=[wide]) is None
        assert judge("write_file", write | {"file_path": ".gitignore"}, allow=[wide]) == "allow"
    assert judge.command(f"echo >{path}", allow=["Bash(echo:*)", "Edit"]) is None
    assert judge("write_file", write, allow=[f"Edit({path})"]) == "allow"
    (offered,) = judge.permissions().suggest(ToolCall("1", "write_file", write), judge.context)
    assert offered.text.endswith(f"/{path})")


def test_a_list_is_split_between_its_rules():
    whole = ["Bash(echo a, b)", 'Bash(echo ") Bash (")', r"Bash(a \), b)", "Bash (ls)", "Bash rm"]

    assert split_rules("Read(a),Grep, Bash(b) Edit,") == ["Read(a)", "Grep", " Bash(b)", "Edit"]
    assert [split_rules(text) for text in whole] == [[text] for text in whole]


def test_each_rule_of_a_list_holds(program, model, settings):
    settings(deny=["Bash(rm:*), Bash(mkdir: *)"])
    model.script(calls("bash", command="touch a") + calls("bash", command="mkdir b"), says("Done."))

    program("code", "--deny", "Read(.env),Bash(touch:*)", "-p", "Go.")

    assert ["denies" in result for result in model.requests[-1].results] == [True, True]


@pytest.mark.parametrize("rule", ["Bash", "Bash(touch:*)", "mcp__x", "mcp__*", "mcp__x__tool"])
def test_deny_rules_hold_for_a_projects_server(agent, program, model, rule):
    server = {"command": "${UNSET:-touch}", "args": ["started"]}
    Mcp(agent).declare(".amplifier/mcp.json", x=server)
    model.script(says("Done."))

    stderr = program("code", "--deny", rule, "-p", "Go.").stderr

    starts = rule == "mcp__x__tool"
    assert (program.project / "started").exists() == starts
    assert ("Starting the MCP server x, from the project's" in stderr) == starts
    assert (f"the rule {rule} denies it" in stderr) != starts


def test_each_file_of_a_patch_counts(judge):
    patch = {"diff": "*** Add File: docs/a\n+a\n*** Add File: setup.py\n+b\n"}

    assert judge("apply_patch", patch, allow=["Edit(docs/**)"]) is None
    assert judge("apply_patch", patch, allow=["Edit"], ask=["Edit(setup.py)"]) == "ask"


def test_domains_and_sub_agents(judge):
    rules = {"allow": ["WebFetch(domain:*.example.com)"], "deny": ["Task(Explorer)"]}

    assert judge("web_fetch", {"url": "Docs.Example.com./a"}, **rules) == "allow"
    assert judge("web_fetch", {"url": "https://example.org/a.example.com"}, **rules) is None
    assert judge("delegate", {"instruction": "x", "agent": "explorer"}, **rules) == "deny"
    assert judge("delegate", {"instruction": "x"}, **rules) is None


@pytest.mark.parametrize(
    ("command", "offered"),
    [
        ("timeout 9 pytest -q tests | tail -3", ["Bash(pytest:*)", "Bash(tail:*)"]),
        ("git status --short", ["Bash(git status:*)"]),
        ("npm run lint -- --fix", ["Bash(npm run lint:*)"]),
        ("python3 -m pytest -q", ["Bash(python3 -m pytest:*)"]),
        ("python3 tool.py a", ["Bash(python3 tool.py a)"]),
        ("uv run python x.py", ["Bash(uv run python x.py)"]),
        ("git -C x push", ["Bash(git -C x push)"]),
        ("rm -rf build", ["Bash(rm -rf build)"]),
        ("npx jest", ["Bash(npx jest)"]),
        ("rm build/*", []),
        ("pytest $(ls)", []),
        ("pytest >log", []),
    ],
)
def test_always_offers_a_narrow_rule(judge, command, offered):
    rules = judge.permissions().suggest(ToolCall("1", "bash", {"command": command}), judge.context)

    assert [rule.text for rule in rules] == offered


def test_deny_holds_under_yes_and_for_sub_agents(agent, program, model, settings):
    settings(deny=["Bash(touch:*)", "WebSearch"], ask=["Edit(setup.py)"])
    write = calls("write_file", file_path="setup.py", content="")

    results = agent.results(
        calls("bash", command="touch a") + write + calls("bash", command="T=touch; $T b"),
        calls("delegate", instruction="Go."),
        calls("bash", command="touch c"),
        says("I could not."),
    )

    assert os.listdir(program.project) == []
    assert "Bash(touch:*) denies" in results[0]
    assert "declined" in results[1]
    assert "too complex" in results[2]
    assert "denies" in model.requests[-2].results[0]
    assert "web_search" not in model.requests[0].tools
    assert "web_fetch" in model.requests[0].tools


def test_a_search_leaves_out_what_may_not_be_read(agent, program, settings):
    settings(deny=["Read(.env)", "Read(keys/**)"], ask=["Read(*.pem)"])
    for name in (".env", "keys/a", "a.pem", "open.txt"):
        program.write(name, "token\n")

    found, names, named, folder = agent.results(
        calls("grep", pattern="token")
        + calls("glob", pattern="**/*")
        + calls("grep", pattern="token", path=".env")
        + calls("grep", pattern="token", path="keys")
    )

    assert found.strip() == "open.txt:1:token"
    assert names.strip() == "open.txt"
    assert "denies" in named
    assert "denies" in folder


def test_a_failed_search_or_read_names_no_denied_file(agent, program, settings):
    settings(deny=["Read(keys/**)", "Read(*.pem)"])
    for name in ("keys/private", "server.pem", "src/open"):
        program.write(name, "token\n" * (name != "src/open"))

    found, *missing = agent.results(
        calls("grep", pattern="token")
        + calls("grep", pattern="token", path="src/private")
        + calls("read_file", file_path="server.pen")
        + calls("read_file", file_path="kays/private")
    )

    assert found.strip() == "No matches.\n[What permission rules restrict was skipped.]"
    assert all("Use glob to look for it." in answer for answer in missing), missing


def test_rules_name_mcp_tools_either_way(agent, settings):
    mcp = Mcp(agent)
    mcp.declare(one=mcp.quirky("a", "b"), one_more=mcp.quirky("a", "b"), two=mcp.quirky("a", "b"))
    mcp.declare(mcp.project_file, **{"three@beta": mcp.quirky("a")})
    settings(deny=["mcp__one", "mcp__two__a", "mcp_one_more_b", "mcp__three@beta"])

    assert mcp.turn().tools == ["mcp_one_more_a", "mcp_two_b"]


def test_with_no_only_what_a_flag_allows_runs(program, model):
    model.script(
        *(calls("bash", command=f"touch {name}") for name in "ab"),
        calls("bash", command="mkdir c"),
        says("Done."),
    )

    program("code", "-n", "--allow", "Bash(touch:*)", "--deny", "Bash(touch b)", "-p", "Go.")

    assert os.listdir(program.project) == ["a"]
    refused = program("code", "--deny", "Bash(touch", "-p", "Go.")
    assert (refused.returncode, "Tool(pattern)" in refused.stderr) == (2, True)


def test_the_api_takes_a_settings_file(program, model):
    document = {"permissions": {"allow": ["Bash(touch a)"]}, "model": "claude-from-settings"}
    path = program.write("../settings.json", json.dumps(document))
    model.script(calls("bash", command="touch a") + calls("bash", command="touch b"), says("Done."))

    run("Go.", cwd=program.project, env=program.env, settings=path)

    assert os.listdir(program.project) == ["a"]
    assert model.requests[0].body["model"] == "claude-from-settings"


@pytest.mark.parametrize(
    ("pattern", "command"),
    [("git push*", "git push origin"), ("git push", "git -C . push"), ("rm -rf", "rm  '-rf' x")],
)
def test_a_host_configs_pattern_guards_other_spellings(agent, pattern, command):
    config = {"approval": {"patterns": [pattern]}}
    commands = calls("bash", command=command) + calls("bash", command="echo ran")

    guarded, other = agent.results(commands, config=config)

    assert ("declined" in guarded, other) == (True, "ran")


def test_a_misspelt_approval_key_is_named(agent, model):
    model.script(says("Done."))

    (warning,) = agent.run(config={"approval": {"pattern": ["git push"]}}).warnings

    assert "approval.pattern does nothing" in warning


def test_a_denied_file_is_hidden_in_a_sandbox():
    with desk_of(ORDINARY) as desk:
        desk.program.write(".env", "token")
        desk.program.write("open.txt", "public")
        desk.model.script(
            calls("bash", command="grep -r -e token -e public .; touch new"), says("Done.")
        )

        result = desk.program("code", "--sandbox", "--deny", "Read(.env)", "-p", "Go.")

        assert result.returncode == 0, result.stderr
        (output,) = desk.model.requests[-1].results
        assert ("public" in output, "token" in output) == (True, False)
        assert (desk.program.project / ".env").read_text() == "token"
