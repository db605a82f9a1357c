import json

import pytest

from tests.support.model import Raw, ScriptedModel, fails, says


@pytest.fixture
def other():
    """A second provider."""
    with ScriptedModel() as other:
        other.always(says("From the other."))
        yield other


def at(model, **settings):
    return {"module": "anthropic", "config": {"base_url": model.url, **settings}}


def list_with(model, monkeypatch, raw):
    def respond(handler):
        handler._send(raw) if handler.server.model is model else usual(handler)

    usual = model.server.RequestHandlerClass.do_GET
    monkeypatch.setattr(model.server.RequestHandlerClass, "do_GET", respond)


def test_a_models_entry(serve, model, monkeypatch):
    listed = {
        "id": "deep",
        "display_name": "Deep",
        "max_input_tokens": 1000,
        "max_tokens": 100,
        "capabilities": {"thinking": {"supported": True}},
    }
    list_with(model, monkeypatch, Raw(json.dumps({"data": [listed]}).encode()))

    response = serve().get("/v1/models").json

    (entry,) = response["data"]
    assert response["object"] == "list"
    assert isinstance(entry.pop("created"), int)
    assert "thinking" in entry.pop("capabilities")
    assert entry == {
        "id": "deep",
        "object": "model",
        "owned_by": "amplifier-agent",
        "_provider": "anthropic",
        "display_name": "Deep",
        "limit": {"context": 1000, "output": 100},
        "reasoning": True,
        "defaults": {"max_tokens": 100},
    }


def test_the_model_picks_the_provider(serve, model, other):
    model.models, other.models = ["a", "both"], ["both", "b"]
    model.always(says("From the first."))
    server = serve(config={"providers": {"one": at(model), "two": at(other)}})

    entries = server.get("/v1/models").json["data"]
    for entry in entries:
        server.chat(model=entry["id"])

    assert [(entry["_provider"], entry["id"]) for entry in entries] == [
        ("one", "a"),
        ("one", "both"),
        ("two", "two/both"),
        ("two", "b"),
    ]
    assert [request.body["model"] for request in model.requests] == model.models
    assert [request.body["model"] for request in other.requests] == other.models
    assert server.chat(model="c").refusal == (400, "unknown_model")
    assert server.state["providers_summary"] == {"one": 2, "two": 2}


def test_without_a_config_every_provider_with_credentials_is_served(serve, other):
    other.models = ["local"]

    server = serve(env={"CHAT_COMPLETIONS_BASE_URL": f"{other.url}/v1"})

    assert server.state["providers_summary"] == {"anthropic": 1, "chat-completions": 1}


@pytest.mark.parametrize(
    ("listed", "settings", "used"),
    [
        (["a", "claude-sonnet-5-5"], {}, "claude-sonnet-5-5"),
        (["a", "b"], {}, "a"),
        (["a", "b"], {"default_model": "b"}, "b"),
    ],
)
def test_the_label_means_the_default_model(serve, model, listed, settings, used):
    model.models = listed
    model.script(says("Hi."))

    response = serve(config={"provider": {"config": settings}}).chat(model="amplifier")

    assert (response.json["model"], model.requests[0].body["model"]) == ("amplifier", used)


def test_a_provider_that_fails_is_logged_and_skipped(serve, model, other, monkeypatch):
    list_with(model, monkeypatch, fails(401, "revoked"))

    server = serve(config={"providers": {"bad": at(model), "openai": {}, "good": at(other)}})

    assert server.state["providers_summary"] == {"good": 1}
    assert server.chat().content == "From the other."
    for words in ("Skipped the provider bad", "revoked", "OPENAI_API_KEY"):
        assert words in server.log


@pytest.mark.parametrize("env", [{}, {"ANTHROPIC_API_KEY": None}])
def test_no_model_at_all_exits_2(program, model, env):
    model.models = []

    result = program("serve", "chat-completions", "--port", "0", env=env)

    assert (result.returncode, "no model to serve" in result.stderr) == (2, True)
    assert not (program.agent_home / "state" / "serve.json").exists()
