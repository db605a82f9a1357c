"""`auth`, `providers list` and the credentials file."""

import json

import pytest

from amplifier_agent.core.config import PROVIDER_NAMES
from tests.support.model import KEY, calls, fails, says
from tests.support.terminal import OnTerminal

OTHER_KEY = "sk-other-9876543210fedcba"


@pytest.fixture
def file(program):
    return program.agent_home / "credentials.json"


def entries(file):
    return json.loads(file.read_text())["providers"]


def sources(program, **env):
    report = json.loads(program("providers", "list", env=env).stdout)
    return {p["name"]: (p["resolvable"], p["source"], p["env_var"]) for p in report["providers"]}


def test_a_stored_key_is_private_and_is_used_unless_the_environment_has_one(host, program, file):
    assert program("auth", "set", "anthropic", "--stdin", input=f"\ufeff{KEY}\r\n").returncode == 0
    assert json.loads(file.read_text()) == {
        "version": 1,
        "providers": {"anthropic": {"api_key": KEY}},
    }
    assert [path.stat().st_mode & 0o777 for path in (file, file.parent)] == [0o600, 0o700]

    peek = calls("bash", command=f"cat {file}")
    unset = {"ANTHROPIC_API_KEY": None}
    refused = host.turn("anthropic", peek, fails(401), env=unset, api_key="from-config")
    host.turn("anthropic", says("Hi."), env={"ANTHROPIC_API_KEY": OTHER_KEY})

    assert [request.headers["x-api-key"] for request in host.requests] == [KEY, KEY, OTHER_KEY]
    assert KEY not in host.requests[1].raw
    assert "auth set anthropic" in refused.error["remediation"]


def test_a_stored_address_is_used_and_its_key_goes_to_no_other(host, program):
    program("auth", "set", "vllm", KEY, "--endpoint", f"{host.url}/stored/")

    host.turn("vllm", says("Hi."), env={"VLLM_BASE_URL": None, "VLLM_API_KEY": None})
    host.turn("vllm", says("Hi."), env={"VLLM_API_KEY": None}, base_url=f"{host.url}/config")

    sent = [(request.path, request.headers["authorization"]) for request in host.requests]
    assert sent == [("/stored/responses", f"Bearer {KEY}"), ("/v1/responses", "Bearer EMPTY")]


def test_providers_list_reports_every_source_and_no_key(host, program):
    program("auth", "set", "azure-openai", KEY, "--endpoint", "https://mine.example")
    host.log_in()
    env = {"GEMINI_API_KEY": KEY, "GH_TOKEN": KEY, "GITHUB_TOKEN": KEY, "OPENAI_API_KEY": " "}

    assert sources(program, **env, VLLM_BASE_URL="http://gpu.example") == {
        "anthropic": (False, "none", "ANTHROPIC_API_KEY"),
        "openai": (False, "none", "OPENAI_API_KEY"),
        "azure-openai": (True, "file", "AZURE_OPENAI_API_KEY"),
        "ollama": (False, "default", "OLLAMA_HOST"),
        "github-copilot": (True, "env", "GH_TOKEN"),
        "openai-chatgpt": (True, "file", None),
        "chat-completions": (False, "none", "CHAT_COMPLETIONS_BASE_URL"),
        "gemini": (True, "env", "GEMINI_API_KEY"),
        "vllm": (True, "env", "VLLM_BASE_URL"),
    }
    report = json.loads(program("providers", "list", "--output=table", "--json").stdout)
    assert (report["schema_version"], report["providers"][0]["module"]) == (1, "provider-anthropic")
    with OnTerminal(program, "providers", "list", env=env) as terminal:
        table = terminal.read_until("VLLM_BASE_URL")
    assert table.startswith("PROVIDER") and KEY[-4:] not in table


def test_list_and_status_show_sources_and_never_a_whole_key(program):
    program("auth", "set", "openai", "short-key")
    program("auth", "set", "vllm", "http://me:password@gpu.example/v1")

    listed, status = (
        dict(zip(PROVIDER_NAMES, output.splitlines()[-9:], strict=True))
        for command in ("list", "status")
        for output in [program("auth", command, env={"ANTHROPIC_API_KEY": KEY}).stdout]
    )

    assert listed["anthropic"].split()[1:] == ["sk-tes...cdef", "env=ANTHROPIC_API_KEY"]
    assert listed["openai"].split()[1:] == ["***", "file"]
    assert listed["vllm"].split()[1:] == ["http://gpu.example/v1", "file"]
    assert listed["gemini"].endswith("not set") and listed["ollama"].endswith("default")
    assert status["anthropic"].endswith("USING env=ANTHROPIC_API_KEY")
    assert status["openai"].endswith("USING file entry")
    assert "USING built-in default" in status["ollama"]
    assert "NOT SET. Set GOOGLE_API_KEY" in status["gemini"]


def test_a_terminal_does_not_echo_the_key(program, file):
    with OnTerminal(program, "auth", "set", "gemini", "--stdin") as terminal:
        terminal.read_until("(not shown): ")
        terminal.type(f"{KEY}\n")
        assert KEY not in terminal.read_until("credentials.json")

    assert entries(file) == {"gemini": {"api_key": KEY}}


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["github-copilot", KEY], 1, "GITHUB_TOKEN"),
        (["openai-chatgpt", KEY], 1, "auth login"),
        ([KEY], 1, "Unknown provider"),
        (["openai", "key", KEY], 2, "No such option"),
        (["openai", f"--stdin={KEY}"], 2, "--stdin"),
        (["openai", KEY, "--stdin"], 2, "not both"),
        (["openai"], 2, "give a key"),
        (["openai", "--stdin"], 2, "empty"),
        (["openai", f"{KEY}\nmore"], 1, "line break"),
        (["openai", "k" * (16 * 1024 + 1)], 2, "limit of 16 KiB"),
        (["azure-openai", KEY, "--endpoint", "mine.example"], 1, "https://"),
    ],
)
def test_a_wrong_set_stores_nothing_and_quotes_no_key(program, file, arguments, status, words):
    result = program("auth", "set", *arguments)

    assert result.returncode == status and words in result.stderr
    assert KEY not in result.stdout + result.stderr and not file.exists()


def test_set_warns_where_the_entry_will_not_do_and_keeps_the_rest_of_it(program, file):
    alone = program("auth", "set", "azure-openai", KEY)
    env = {"AZURE_OPENAI_API_KEY": OTHER_KEY}
    overridden = program(
        "auth", "set", "Azure-OpenAI", "--endpoint", "https://mine.example", env=env
    )

    assert "--endpoint" in alone.stderr and "precedence" in overridden.stderr
    assert entries(file) == {"azure-openai": {"api_key": KEY, "endpoint": "https://mine.example"}}


def test_remove_and_clear(program, file):
    stored = {"openai": {"api_key": KEY}, "gemini": KEY, "future": {"odd": 1}, "past": KEY}
    program.write(file, json.dumps({"providers": stored, "note": "mine"}))

    assert program("auth", "remove", "openai").returncode == 0
    assert program("auth", "remove", "past").returncode == 0
    assert "Nothing" in program("auth", "remove", "openai").stdout
    assert entries(file) == {"gemini": {"api_key": KEY}, "future": {"odd": 1}}
    assert "mine" in file.read_text()
    assert program("auth", "clear").returncode == 2 and file.exists()
    left_by_a_kill = program.write(file.with_name(".amplifier-0a1b.tmp"), file.read_text()[:-9])
    assert program("auth", "clear", "--force").returncode == 0
    assert not file.exists() and not left_by_a_kill.exists()
    assert program("auth", "clear", "--force").returncode == 0


def test_clear_deletes_the_keys_behind_a_link(program, file):
    program("auth", "set", "openai", KEY)
    file.symlink_to(target := file.rename(program.home / "keys.json"))

    assert program("auth", "clear", "--force").returncode == 0
    assert not target.exists() and not file.is_symlink()


@pytest.mark.parametrize(
    "text", ['{"openai": "sk-', "[]", '{"providers": 1}', " " * ((4 << 20) + 1)], ids=len
)
def test_a_malformed_file_reads_as_empty_and_is_never_overwritten(host, program, file, text):
    program.write(file, text)

    listed = program("auth", "list")
    changes = [program("auth", *words) for words in (("set", "openai", KEY), ("remove", "openai"))]
    turn = host.turn("openai", env={"OPENAI_API_KEY": None})

    assert listed.returncode == 0 and listed.stderr.count(str(file)) == 1
    assert [change.returncode for change in changes] == [1, 1] and file.read_text() == text
    assert turn.code == "provider_not_configured" and str(file) in turn.error["message"]


@pytest.mark.parametrize("text", ["", '{"version": "1"}'])
def test_a_file_begun_by_hand_can_be_added_to(program, file, text):
    program.write(file, text)

    assert program("auth", "set", "openai", KEY).returncode == 0
    assert entries(file) == {"openai": {"api_key": KEY}}


def test_keys_that_are_set_at_once_all_land(program, file):
    names = ["anthropic", "openai", "gemini", "azure-openai", "vllm", "ollama"]

    children = [program.start("auth", "set", name, KEY) for name in names]

    assert [child.wait() for child in children] == [0] * len(names)
    assert entries(file).keys() == set(names)
