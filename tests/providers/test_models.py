"""`models list`."""

import json

import pytest

from amplifier_agent.providers.adapter import ModelInfo
from amplifier_agent.providers.listing import latest
from tests.providers.hosts import Host, copilot_model, document
from tests.support.model import KEY, Raw, fails
from tests.support.site import Site

PAGES = {
    "anthropic": {
        "/v1/models?limit=1000": {"data": [{"id": "a"}], "has_more": True, "last_id": "a"},
        "/v1/models?limit=1000&after_id=a": {
            "data": [{"id": "b", "display_name": "B", "max_input_tokens": 9, "max_tokens": 3}]
        },
    },
    "gemini": {
        "/v1beta/models?pageSize=1000": {
            "models": [{"name": "models/a"}, {"name": "c", "supportedGenerationMethods": []}],
            "nextPageToken": "t",
        },
        "/v1beta/models?pageSize=1000&pageToken=t": {
            "models": [{"name": "models/b", "inputTokenLimit": 9}]
        },
    },
    "vllm": {
        "/v1/models": {
            "data": [{"id": "a"}, {"id": "text-embedding-3"}, {"id": "b", "max_model_len": 9}]
        }
    },
    "openai-chatgpt": {
        "/codex/models?client_version=99.99.99": {
            "models": [
                {"slug": "a", "supported_in_api": True},
                {"slug": "c", "supported_in_api": False},
                {"slug": "b", "supported_in_api": True, "context_window": 9},
            ]
        }
    },
}


def models(host, provider, *flags):
    env = host.variables(provider)
    result = host.program("models", "list", "--provider", provider, *flags, env=env)
    assert KEY not in result.stdout + result.stderr
    return result


@pytest.mark.parametrize("provider", PAGES)
def test_one_providers_models(host, provider):
    host.log_in()
    host.routes["/models"] = lambda visit: document(PAGES[provider][visit.path])

    report = json.loads(models(host, provider).stdout)

    assert report.keys() == {"schema_version", "provider", "fetched_at", "models"}
    assert [(m["id"], m["context_window"]) for m in report["models"]] == [("a", None), ("b", 9)]
    fields = "id display_name context_window max_output_tokens capabilities defaults"
    assert list(report["models"][1]) == fields.split()
    assert KEY in str(host.visits[0].headers)


def test_all_providers_are_asked_and_one_that_hangs_or_fails_spoils_nothing(host, program):
    off = copilot_model("off", policy={"state": "disabled"})
    host.routes["/models"] = document({"data": [copilot_model("mine"), off]})
    with Host(program) as refusing, Site(lambda _: Raw(slow.trickle(b" "))) as slow:
        refusing.routes["/models"] = fails(401, f"Not {KEY}")
        env = host.variables("github-copilot") | refusing.variables("openai")
        result = program("models", "list", "--timeout=3", env=env | {"VLLM_BASE_URL": slow.url})

    results = {entry["provider"]: entry for entry in json.loads(result.stdout)["results"]}
    assert result.returncode == 0 and len(results) == 9 and KEY not in result.stdout
    (mine,) = results.pop("github-copilot")["models"]
    assert (mine["id"], mine["display_name"]) == ("github-copilot/mine", "Mine (GitHub)")
    assert "401" in results.pop("openai")["error"] and "3 s" in results.pop("vllm")["error"]
    assert {entry["status"] for entry in results.values()} == {"credentials_missing"}


def test_exit_statuses(host, program):
    empty = models(host, "azure-openai")

    assert (empty.returncode, json.loads(empty.stdout)["models"]) == (0, [])
    assert "no models" in empty.stderr
    assert program("models", "list").returncode == 2
    assert program("models", "list", "--provider=other").returncode == 1
    assert program("models", "list", "--provider=openai").returncode == 2
    assert program("models", "list", "--timeout=nan").returncode == 2
    assert program("models", "list", "--timeout=3601").returncode == 2


@pytest.mark.parametrize(
    ("response", "words"),
    [
        (Raw(b"<html>"), "cannot read"),
        (document({"data": [{"id": 1}]}), "cannot read"),
        (document({"data": [], "has_more": True, "last_id": "a"}), "limit of 100 pages"),
        (Raw([b" " * (32 << 20), b"1"]), "limit of 32 MiB"),
    ],
)
def test_a_list_that_is_none_is_an_error(host, response, words):
    host.routes["/models"] = response

    result = models(host, "anthropic", "--timeout=100")

    assert (result.returncode, result.stdout) == (2, "") and words in result.stderr


def test_the_table_of_the_latest_models_cannot_steer_a_terminal(host):
    listed = [{"id": "gpt-5.9"}, {"id": "gpt-5.10", "name": "\x1b[2J"}]
    host.routes["/models"] = document({"data": listed})

    table = models(host, "openai", "--latest", "--output=table").stdout

    assert [line.split()[1:3] for line in table.splitlines()[1:]] == [["gpt-5.10", "\\x1b[2J"]]


def test_latest_keeps_the_newest_of_each_family():
    newest = ["claude-opus-5", "claude-haiku-4-5", "gpt-5.4-mini", "qwen3:8b", "qwen3:32b"]
    older = ["claude-opus-4-5-20251101", "claude-opus-4-20250514", "gpt-5-mini-2025-08-07"]

    kept = latest([ModelInfo(name, name) for name in older + newest])

    assert [info.id for info in kept] == newest
