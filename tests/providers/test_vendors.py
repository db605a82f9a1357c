"""What is particular to one API or vendor."""

import json

import pytest

from amplifier_agent.core.config import ProviderChoice
from amplifier_agent.core.vendors import VENDORS
from amplifier_agent.providers.endpoint import full_url, resolve_endpoint
from amplifier_agent.providers.model import Model
from tests.providers.dialects import SIGNATURE, STREAMS, chunk, sse
from tests.providers.hosts import copilot_model, document
from tests.support.model import KEY, calls, fails, says, thinks

STEP = calls("todo", action="list")
SHOWN = {"type": "adaptive", "display": "summarized"}


def marks(request):
    return request.raw.count('"cache_control"')


def test_anthropic_caches_the_tools_the_system_prompt_and_the_last_two_steps(host):
    host.turn("anthropic", *[STEP] * 5, says("Done."), cache_stable_region_ttl_1h=True)

    assert [marks(request) for request in host.requests] == [3, 4, 4, 4, 4, 4]
    body = host.requests[-1].body
    assert body["tools"][-1]["cache_control"] == body["system"][-1]["cache_control"]
    assert body["tools"][-1]["cache_control"] == {"type": "ephemeral", "ttl": "1h"}
    assert all("cache_control" in body["messages"][n]["content"][-1] for n in (-1, -3))


@pytest.mark.parametrize(
    ("provider", "settings", "expected"),
    [
        ("anthropic", {}, {"max_tokens": 128_000, "temperature": None, "thinking": SHOWN}),
        (
            "anthropic",
            {"effort": "High", "thinking_type": "enabled"},
            {"output_config": {"effort": "high"}, "thinking": SHOWN},
        ),
        (
            "anthropic",
            {"extra_request_params": {"thinking": {"type": "between_tools"}}},
            {"thinking": {"type": "between_tools"}},
        ),
        (
            "anthropic",
            {"model": "claude-sonnet-4-5", "extended_thinking": True},
            {"thinking": {"type": "enabled", "budget_tokens": 16_000}},
        ),
        ("openai", {"max_output_tokens": 100_000}, {"max_output_tokens": 100_000}),
        ("vllm", {"max_output_tokens": 32_768}, {"max_output_tokens": 4096}),
        (
            "anthropic",
            {"model": "claude-haiku-4-5", "effort": "low", "enable_prompt_caching": "false"},
            {"thinking": {"type": "enabled", "budget_tokens": 4096}, "temperature": None},
        ),
        ("anthropic", {"model": "claude-haiku-4-5"}, {"temperature": 0.7, "max_tokens": 64_000}),
        (
            "openai",
            {"effort": "low", "unheard_of": 1, "extra_request_params": {"service_tier": "flex"}},
            {
                "reasoning": {"effort": "low", "summary": "detailed"},
                "include": ["reasoning.encrypted_content"],
                "store": False,
                "service_tier": "flex",
            },
        ),
        ("openai", {"model": "gpt-4.1", "temperature": "0"}, {"reasoning": None, "temperature": 0}),
        ("openai", {"model": "gpt-4o"}, {"max_output_tokens": 16_384}),
        (
            "anthropic",
            {"model": "claude-opus-4-6", "effort": "xhigh"},
            {"output_config": {"effort": "high"}},
        ),
        (
            "anthropic",
            {"model": "claude-unheard-9", "effort": "xhigh"},
            {"output_config": {"effort": "xhigh"}, "thinking": SHOWN},
        ),
        (
            "gemini",
            {"model": "gemini-4-neon", "effort": "max"},
            {
                "generationConfig": {
                    "maxOutputTokens": 65_536,
                    "thinkingConfig": {"includeThoughts": True, "thinkingLevel": "XHIGH"},
                }
            },
        ),
        ("azure-openai", {"default_deployment": "mine"}, {"model": "mine"}),
        ("vllm", {}, {"include": None, "truncation": "disabled", "max_output_tokens": 4096}),
        ("chat-completions", {"seed": "7", "stop": ["END"]}, {"seed": 7, "stop": ["END"]}),
        (
            "gemini",
            {"effort": "low", "max_tokens": 9},
            {
                "generationConfig": {
                    "maxOutputTokens": 9,
                    "thinkingConfig": {"includeThoughts": True, "thinkingLevel": "LOW"},
                }
            },
        ),
        (
            "gemini",
            {"model": "models/gemini-2.5-flash", "effort": "low"},
            {
                "generationConfig": {
                    "maxOutputTokens": 65_536,
                    "temperature": 0.7,
                    "thinkingConfig": {"includeThoughts": True, "thinkingBudget": 4096},
                }
            },
        ),
        (
            "ollama",
            {"extra_request_params": {"options": {"temperature": 1}}},
            {
                "truncate": False,
                "shift": False,
                "think": True,
                "options": {"num_predict": 32_000, "temperature": 1, "num_ctx": 32_768},
            },
        ),
        ("ollama", {"enable_thinking": False}, {"think": False}),
    ],
)
def test_settings_reach_the_request(host, provider, settings, expected):
    assert host.turn(provider, says("Hi."), **settings).reply == "Hi."

    assert {name: host.requests[0].body.get(name) for name in expected} == expected
    assert "enable_prompt_caching" not in settings or not marks(host.requests[0])


@pytest.mark.parametrize(
    ("api", "refusal", "dropped"),
    [
        ("messages", "thinking.display: Extra inputs are not permitted", '"display"'),
        ("messages", "max_tokens: 128000 > 8192, which is the maximum", "128000"),
        ("responses", "You must be verified to generate reasoning summaries", '"detailed"'),
        ("responses", "Unknown parameter: prompt_cache_key", "prompt_cache_key"),
        ("chat", "Use max_completion_tokens instead", '"max_tokens"'),
        ("chat", "stream_options is not permitted", "stream_options"),
        ("gemini", "Thinking is not supported by this model", "includeThoughts"),
    ],
)
def test_what_a_server_refuses_is_left_out_from_then_on(host, api, refusal, dropped):
    result = host.turn(api, fails(400, refusal), STEP, says("Done."), max_retries=0)

    assert result.reply == "Done."
    assert [dropped in request.raw for request in host.requests] == [True, False, False]


@pytest.mark.parametrize(
    ("api", "refusal"),
    [
        ("messages", fails(400, "thinking block is bound to a different conversation")),
        ("responses", fails(400, "The encrypted content could not be verified")),
        ("responses", fails(401, "input item ID does not belong to this connection")),
        ("gemini", fails(400, "Corrupted thought signature")),
        ("chat", fails(400, "Invalid `signature` in `thinking` block")),
    ],
)
def test_refused_signatures_are_left_out_and_later_ones_go_back(host, api, refusal):
    step = thinks("Hm.") + STEP

    result = host.turn(api, *[step] * 4, refusal, step, refusal, refusal, max_retries=0)

    assert [request.raw.count(SIGNATURE) for request in host.requests[4:]] == [4, 0, 1, 0]
    assert result.error["classification"] == "transport"


def test_anthropic_gets_no_reply_back_that_ends_in_thinking(host):
    cut_off = thinks("First.") + says("One, ") + thinks("Last.")

    host.turn("anthropic", cut_off._replace(stop="max_tokens"), says("two."))

    reply = host.requests[1].body["messages"][1]
    assert [block["type"] for block in reply["content"]] == ["thinking", "text"]


def test_an_overloaded_model_gives_way_to_a_smaller_one_if_the_user_allows(host):
    busy, settings = fails(529), {"model": "claude-opus-5-5", "fallback_on_overload": "true"}
    steps = [*[thinks("Hm.") + STEP] * 4, busy, busy, STEP, busy, busy, says("Done.")]

    result = host.turn("anthropic", *steps, fallback_haiku_model="claude-haiku-4-5", **settings)

    assert result.reply == "Done." and "continuing with claude-sonnet-5-5" in result.warnings[1]
    asked = [request.body["model"].split("-")[1] for request in host.requests]
    assert asked == ["opus"] * 6 + ["sonnet"] * 3 + ["haiku"]
    assert SIGNATURE not in host.requests[6].raw and "thinking" not in host.requests[-1].body
    billed = [event["params"]["model"] for event in result.events if event["method"] == "usage"]
    assert billed[-2:] == ["claude-sonnet-5-5", "claude-haiku-4-5"]


def test_an_anthropic_gateways_token_is_sent_as_a_bearer(host):
    host.turn(
        "anthropic", says("Hi."), env={"ANTHROPIC_API_KEY": None, "ANTHROPIC_AUTH_TOKEN": KEY}
    )

    headers = host.requests[0].headers
    assert (headers["authorization"], headers["x-api-key"]) == (f"Bearer {KEY}", None)


def test_a_setting_that_the_user_chose_is_never_dropped(host):
    result = host.turn("chat", fails(400, "temperature is not supported"), temperature=0)

    assert (result.code, len(host.requests)) == ("provider_error", 1)


def test_responses_items_go_back_as_they_came_but_for_reasoning_that_nothing_followed(host):
    host.turn("openai", thinks("First.") + says("So.") + STEP + thinks("Last."), says("Done."))

    first, second = (request.body for request in host.requests)
    _, _, reasoning, message, call, _ = second["input"]
    assert reasoning["encrypted_content"] == SIGNATURE
    assert reasoning["summary"] == [{"type": "summary_text", "text": "First."}]
    assert message["phase"] == "commentary" and message["id"] and call["id"]
    assert first["prompt_cache_key"] == second["prompt_cache_key"] != ""


def test_vllm_gets_its_plain_reasoning_back_and_reads_its_variables(host):
    thought = {
        "id": "r",
        "type": "reasoning",
        "content": [{"type": "reasoning_text", "text": "Hm"}],
    }
    call = {"type": "function_call", "call_id": "c", "name": "todo", "arguments": "{}"}
    stream = sse({"type": "response.completed", "response": {"output": [thought, call]}})
    env = {"VLLM_API_KEY": None, "VLLM_MAX_OUTPUT_TOKENS": "99"}

    result = host.turn("vllm", stream, says("Done."), env=env)

    assert result.thinking_deltas == ["Hm"]
    assert host.requests[1].body["input"][1] == thought | {"summary": []}
    assert host.requests[1].body["max_output_tokens"] == 99
    assert host.requests[1].headers["authorization"] == "Bearer EMPTY"


def test_a_chat_calls_extra_content_goes_back(host):
    extra = {"google": {"thought_signature": SIGNATURE}}
    call = {"id": "functions.todo:0", "function": {"name": "todo"}, "extra_content": extra}
    stream = sse(chunk("tool_calls", tool_calls=[call]))

    host.turn("chat", stream, stream, says("Done."))

    sent = [m["tool_calls"][0] for m in host.requests[2].body["messages"] if "tool_calls" in m]
    assert [call["extra_content"] for call in sent] == [extra, extra]
    assert sent[0]["id"] == "functions_todo_0" != sent[1]["id"]


def test_gemini_gets_each_signature_on_its_part_and_a_placeholder_for_foreign_calls(host):
    flags = ["--session-id=s", "--resume"]
    host.turn("chat", STEP + STEP, says("Foreign."), flags=flags)
    host.turn("gemini", STEP + STEP, says("Own."), flags=flags)
    host.turn("gemini", says("Hi."), flags=flags)

    replies = [c["parts"] for c in host.requests[-1].body["contents"] if c["role"] == "model"]
    signatures = [[part.get("thoughtSignature") for part in parts] for parts in replies]
    skip = "skip_thought_signature_validator"
    assert signatures == [[skip, None], [None], [SIGNATURE, None], [SIGNATURE]]


def test_gemini_thinks_a_little_where_it_cannot_think_less(host):
    refusal = fails(400, "Thinking level MINIMAL is not supported for this model.")
    unfinished = {"content": {"parts": [{"text": "One, "}]}, "finishReason": "CONTINUATION"}

    result = host.turn(
        "gemini", refusal, sse({"candidates": [unfinished]}), says("two."), effort="none"
    )

    assert result.reply == "One, two." and '"thinkingLevel":"LOW"' in host.requests[1].raw


def test_gemini_tries_again_after_a_malformed_call_and_reports_a_blocked_prompt(host):
    malformed = sse({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]})

    result = host.turn("gemini", malformed, sse({"promptFeedback": {"blockReason": "OTHER"}}))

    assert "MALFORMED" in result.warnings[0] and "refused" in result.error["message"]


@pytest.mark.parametrize(
    "path", ["/", "/openai/v1/", "/openai/deployments/x/responses?api-version=1"]
)
def test_azure_takes_any_address_that_its_portal_shows(host, path):
    env = {"AZURE_OPENAI_ENDPOINT": host.url + path, "AZURE_OPENAI_API_KEY": None}

    result = host.turn("azure-openai", STEP, says("Hi."), env=env | {"AZURE_OPENAI_KEY": KEY})

    assert host.requests[0].path == "/openai/v1/responses"
    assert result.warnings == ["AZURE_OPENAI_KEY is an old name. Set AZURE_OPENAI_API_KEY instead."]


def test_azure_says_that_it_has_no_managed_identity(host):
    env = {"AZURE_OPENAI_API_KEY": None}

    result = host.turn("azure-openai", env=env, use_managed_identity="true")

    assert "use_managed_identity is not supported" in result.error["message"]


@pytest.mark.parametrize(
    "error",
    [
        "model requires more system memory (17 GiB)",
        "llama_init_from_model: failed to allocate buffer for kv cache",
        "vk::Device::allocateMemory: ErrorOutOfDeviceMemory",
        "llama runner process has terminated: signal: killed",
    ],
)
def test_ollama_takes_a_bare_host_and_asks_for_a_window_that_fits_the_memory(host, error):
    too_big = document({"error": error}, 500)

    result = host.turn("ollama", too_big, says("Hi."), env={"OLLAMA_HOST": host.address})

    assert result.reply == "Hi."
    assert [request.body["options"]["num_ctx"] for request in host.requests] == [32_768, 16_384]


def test_ollama_pulls_a_missing_model_only_when_told_to(host):
    shown = host.routes["/api/show"]
    host.routes["/api/show"] = document({"error": "model 'mine' not found"}, 404)

    def pull(visit):
        assert json.loads(visit.body)["model"] == "mine"
        host.routes["/api/show"] = shown
        return document({"status": "success"})

    host.routes["/api/pull"] = pull

    assert "ollama pull mine" in host.turn("ollama", model="mine").error["remediation"]
    assert host.turn("ollama", says("Hi."), model="mine", auto_pull=True).reply == "Hi."


@pytest.mark.parametrize(
    ("offered", "api"),
    [
        (["/responses", "/chat/completions"], "responses"),
        (["/v1/messages"], "messages"),
        ([], "chat"),
    ],
)
def test_copilot_speaks_the_api_of_the_model_and_says_who_it_is(host, offered, api):
    host.routes["/models"] = document({"data": [copilot_model("mine", *offered)]})
    env = {"GH_TOKEN": "gho_first"}

    result = host.turn("github-copilot", STEP, says("Hi."), model="github-copilot/mine", env=env)

    assert result.reply == "Hi."
    first, second = host.requests
    assert (first.api, first.body["model"]) == (api, "mine") and "16000" in first.raw
    assert [first.headers["x-initiator"], second.headers["x-initiator"]] == ["user", "agent"]
    assert first.headers["authorization"] == "Bearer gho_first"
    assert first.headers["user-agent"].startswith("amplifier-agent/")
    assert not [name for name in first.headers if name.startswith(("editor", "copilot", "x-api"))]
    assert len(host.visits) == 3


def test_copilot_names_its_models_and_the_tokens_that_work(host):
    unknown = host.turn("github-copilot", model="other", env={"GH_TOKEN": "github_pat_1"})
    host.routes["/models"] = fails(
        400, "Personal Access Tokens are not supported for this endpoint"
    )
    classic = host.turn("github-copilot")

    assert "claude-opus-4.5" in unknown.error["remediation"]
    assert host.visits[0].headers["copilot-integration-id"] == "copilot-developer-cli"
    assert (
        classic.code == "provider_auth_failed" and "gh auth token" in classic.error["remediation"]
    )


@pytest.mark.parametrize(
    ("provider", "expected"),
    [
        ("openai", "gpt-6-luna"),
        ("gemini", "gemini-3.5-flash-lite"),
        ("ollama", "llama3.2:3b"),
        # These two do not list the model for the role, so their default is used.
        ("github-copilot", "claude-opus-4.5"),
        ("openai-chatgpt", "gpt-5.6-sol"),
    ],
)
def test_a_sub_agent_gets_the_providers_model_for_its_role(host, provider, expected):
    host.log_in()
    delegate = calls("delegate", agent="explorer", instruction="Look.")

    assert host.turn(provider, delegate, says("Seen."), says("Done.")).reply == "Done."

    assert expected in host.requests[1].body.get("model", host.requests[1].path)


def test_ollama_reads_its_variables_as_its_own_client_does(host):
    host.turn("ollama", says("Hi."), env={"OLLAMA_CONTEXT_LENGTH": "9000"})

    assert host.requests[0].body["options"]["num_ctx"] == 9000
    assert full_url("ollama.com", VENDORS["ollama"]) == "https://ollama.com"


@pytest.mark.parametrize(
    ("provider", "settings", "window"),
    [
        ("anthropic", {}, 1_000_000),
        ("anthropic", {"model": "claude-haiku-5-5"}, 200_000),  # Long prompts cost more.
        ("anthropic", {"model": "claude-haiku-5-5", "enable_1m_context": True}, 1_000_000),
        ("anthropic", {"model": "another-vendors"}, 200_000),
        ("openai", {}, 272_000),
        ("openai", {"enable_long_context": True}, 922_000),
        ("openai", {"model": "unheard-of"}, 128_000),
    ],
)
def test_the_context_window_comes_from_the_catalog(program, provider, settings, window):
    choice = ProviderChoice(provider, {"api_key": "key", **settings})

    assert Model(resolve_endpoint(choice, program.env), None, program.env).context_window == window


@pytest.mark.parametrize(("model", "is_item"), [("gpt-6.2-sol", True), ("gpt-6.1-sol", False)])
def test_the_system_prompt_goes_where_the_model_caches_it(host, model, is_item):
    host.turn("openai", says("Hi."), model=model)

    body = host.requests[0].body
    assert (body["input"][0]["role"] == "developer") == is_item == ("instructions" not in body)


def test_claude_behind_a_gateway_is_marked_for_the_cache_and_other_models_are_not(host):
    host.turn("chat", *[STEP] * 4, says("Done."), model="anthropic/claude-sonnet-5.5")
    host.turn("chat", says("Hi."), model="deepseek/deepseek-chat")

    assert [marks(request) for request in host.requests] == [2, 3, 3, 3, 3, 0]
    *_, earlier, last, _ = host.requests
    assert all("cache_control" in last.body["messages"][n]["content"][-1] for n in (0, -1, -3))
    mark = ',"cache_control":{"type":"ephemeral"}'
    assert last.raw.replace(mark, "").startswith(earlier.raw.replace(mark, "")[:-2])
    assert last.headers["x-session-id"] == host.requests[0].headers["x-session-id"] is not None


def test_a_gateway_that_refuses_cache_marks_gets_none(host):
    refusal = fails(400, "cache_control: Extra inputs are not permitted")

    assert host.turn("chat", refusal, says("Hi."), model="anthropic/claude").reply == "Hi."

    assert [marks(request) for request in host.requests] == [2, 0]


def test_deepseeks_cache_hits_are_counted(host):
    usage = {"prompt_tokens": 9, "completion_tokens": 1, "prompt_cache_hit_tokens": 8}

    result = host.turn("chat", sse(chunk("stop", content="Hi."), {"choices": [], "usage": usage}))

    assert result.spent["cacheReadTokens"] == 8


def test_copilots_gemini_gets_its_opaque_reasoning_back(host):
    thought = sse(chunk(reasoning_text="Hm."), chunk(reasoning_opaque=SIGNATURE))

    result = host.turn("chat", thought + STREAMS["chat"](STEP), says("Done."))

    reply = host.requests[1].body["messages"][2]
    assert (reply["reasoning_text"], reply["reasoning_opaque"]) == ("Hm.", SIGNATURE)
    assert result.thinking_deltas == ["Hm."]


def test_azures_reasoning_goes_back_although_only_the_last_event_has_it(host):
    thought = {"id": "r", "type": "reasoning", "summary": []}
    call = {"id": "f", "type": "function_call", "call_id": "c", "name": "todo", "arguments": "{}"}
    items = [{"type": "response.output_item.done", "item": item} for item in (thought, call)]
    output = [thought | {"encrypted_content": SIGNATURE}, call]
    stream = sse(*items, {"type": "response.completed", "response": {"output": output}})

    host.turn("azure-openai", stream, says("Done."))

    assert host.requests[1].body["input"][1] == output[0]


def output_limits(host):
    return [r.body.get("max_tokens") or r.body["max_output_tokens"] for r in host.requests]


@pytest.mark.parametrize("provider", ["chat-completions", "vllm"])
def test_a_model_that_is_cut_off_while_it_thinks_gets_more_room(host, provider):
    cut_off = thinks("Hm")._replace(stop="max_tokens")

    assert host.turn(provider, cut_off, says("Done.")).reply == "Done."
    host.turn(provider, cut_off, says("Done."), max_tokens=4096)

    assert output_limits(host) == [4096, 32_000, 4096, 4096]
    assert host.requests[1].history == host.requests[0].history


def test_a_model_that_thinks_gets_more_room_unless_its_server_refuses(host):
    step = thinks("Hm.") + STEP
    refusal = fails(400, "This model's maximum context length is 32768 tokens")

    assert host.turn("chat", step, refusal, step, says("Done.")).reply == "Done."

    assert output_limits(host) == [4096, 32_000, 4096, 4096]


def test_anthropics_reason_for_a_refusal_is_shown(host):
    details = {"type": "refusal", "category": "cyber", "explanation": "It looks like malware."}
    delta = {"stop_reason": "refusal", "stop_details": details}

    error = host.turn("anthropic", sse({"type": "message_delta", "delta": delta})).error

    assert "cyber: It looks like malware." in error["message"]
    assert "another model" in error["remediation"]


def test_a_real_overflow_does_not_take_that_room_away(host, program):
    program.write("long.txt", "words and words\n" * 1500)
    read = thinks("Hm.") + calls("read_file", file_path="long.txt")
    overflow = fails(400, "This model's maximum context length is 4000 tokens")

    host.turn("chat", read, overflow, overflow, *[thinks("Hm.") + says("Ok.")] * 2)

    assert output_limits(host)[:3] == [4096, 32_000, 4096] and output_limits(host)[-1] == 32_000
