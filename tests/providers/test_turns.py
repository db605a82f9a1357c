"""What every provider has to do."""

import base64
import re
import subprocess
import sys

import pytest

from amplifier_agent.core.config import PROVIDER_NAMES
from amplifier_agent.core.program import FLAGS, FRONT
from amplifier_agent.core.vendors import VENDORS
from tests.providers import sdk_types
from tests.providers.dialects import CACHED, INPUT, OUTPUT, SIGNATURE
from tests.providers.hosts import APIS, document
from tests.support.model import KEY, calls, fails, says, thinks

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
BEARER = ("authorization", f"Bearer {KEY}")
ROUTES = {
    "anthropic": ("/v1/messages", "x-api-key", KEY),
    "openai": ("/v1/responses", *BEARER),
    "azure-openai": ("/openai/v1/responses", "api-key", KEY),
    "ollama": ("/api/chat", *BEARER),
    "github-copilot": ("/v1/messages", *BEARER),
    "openai-chatgpt": ("/codex/responses", *BEARER),
    "chat-completions": ("/v1/chat/completions", *BEARER),
    "gemini": (
        "/v1beta/models/gemini-3.8-flash:streamGenerateContent?alt=sse",
        "x-goog-api-key",
        KEY,
    ),
    "vllm": ("/v1/responses", *BEARER),
}


@pytest.mark.parametrize("provider", PROVIDER_NAMES)
def test_thinking_text_parallel_calls_images_and_usage(host, program, provider):
    host.log_in()
    program.write("a.txt", "apple")
    program.write("b.png", PNG)
    reads = calls("read_file", file_path="a.txt") + calls("read_file", file_path="b.png")

    result = host.turn(provider, thinks("Look first.") + says("Reading.") + reads, says("Done."))

    assert (result.reply, result.warnings) == ("Done.", [])
    assert result.thinking_deltas == ["Look ", "first."]
    assert result.result_deltas[:2] == ["Read", "ing."]
    assert (result.spent["tokensIn"], result.spent["tokensOut"]) == (2 * INPUT, 2 * OUTPUT)
    assert result.spent["cacheReadTokens"] == (0 if provider == "ollama" else 2 * CACHED)
    request, (path, header, value) = host.requests[1], ROUTES[provider]
    assert (request.path, request.headers[header]) == (path, value)
    kinds = [entry[0] for entry in request.history]
    assert kinds[:6] == ["user", "assistant", "call", "call", "result", "result"]
    assert kinds[-1] == "image" and base64.b64encode(PNG).decode() in request.raw
    assert request.results[0] == "1\tapple"
    assert ("Look first." if provider == "ollama" else SIGNATURE) in request.raw


@pytest.mark.parametrize("first", APIS)
def test_a_session_resumes_on_its_own_api_and_on_another(host, program, first):
    step = thinks("Private.") + says("Running.") + calls("bash", command="echo one")
    host.turn(first, step + calls("bash", command="true"), says("Ran."), flags=["--session-id=s"])
    expected = ["Do it.", "Running.", "Ran.", "More?"]

    for second in (first, [*APIS][[*APIS].index(first) - 1]):
        flags = ["--session-id=s", "--resume"]
        assert host.turn(second, says("Yes."), flags=flags, prompt="More?").reply == "Yes."

        request = host.requests[-1]
        texts = [entry[1] for entry in request.history if entry[0] in ("user", "assistant")]
        assert texts == expected
        expected += ["Yes.", "More?"]
        assert request.results[0] == "one" and len(request.results) == 2
        assert ("Private." in request.raw or SIGNATURE in request.raw) == (first == second)


def test_a_reply_cut_off_by_the_token_limit_is_continued(host, api):
    assert host.turn(api, says("One, ", "max_tokens"), says("two.")).reply == "One, two."


@pytest.mark.parametrize("api", ["messages", "responses", "chat", "gemini"])
def test_a_refusal_is_no_success(host, api):
    assert host.turn(api, says("I can", "refusal")).code == "provider_error"


def test_a_model_that_refuses_images_continues_without_them(host, program):
    program.write("b.png", PNG)
    refusal = fails(400, "this model does not support image input")
    busy = fails(503, "The provisioned capacity is in use")

    result = host.turn("chat", calls("read_file", file_path="b.png"), busy, refusal, says("Done."))

    assert result.reply == "Done." and "image" in result.warnings[1]
    assert [("image",) in request.history for request in host.requests[2:]] == [True, False]
    assert "left out" in host.requests[3].results[0]


WHOLE = {
    "messages": {
        "type": "message",
        "content": [{"type": "text", "text": "Whole."}],
        "usage": {"input_tokens": 3, "output_tokens": 2},
    },
    "responses": {
        "status": "completed",
        "output": [{"type": "message", "content": [{"type": "output_text", "text": "Whole."}]}],
        "usage": {"input_tokens": 3, "output_tokens": 2},
    },
    "chat": {
        "choices": [{"message": {"content": "Whole."}}],
        "usage": {"prompt_tokens": 3, "completion_tokens": 2},
    },
    "gemini": {
        "candidates": [{"content": {"parts": [{"text": "Whole."}]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 3, "candidatesTokenCount": 2},
    },
    "ollama": {"message": {"content": "Whole."}, "done": True, "prompt_eval_count": 3},
}


def test_streaming_can_be_turned_off(host, api):
    result = host.turn(api, document(WHOLE[api]), use_streaming="false")

    assert (result.reply, result.result_deltas, result.spent["tokensIn"]) == (
        "Whole.",
        ["Whole."],
        3,
    )
    assert not host.requests[0].body.get("stream") and "stream" not in host.requests[0].path


def test_a_turn_imports_only_its_own_api(host, program, api):
    host.steps.append(says("Hi."))
    program.write("config.json", f'{{"provider": {{"module": "{APIS[api]}"}}}}')
    run = [*FLAGS, FRONT, program.executable, "run", "-y", "--config=config.json", "hi"]
    options = {"env": program.env | host.variables(APIS[api]), "cwd": program.project}

    log = subprocess.run([sys.executable, "-v", *run], capture_output=True, text=True, **options)

    assert log.stdout == "Hi.\n"
    loaded = re.findall(r"import 'amplifier_agent.providers.(adapters.\w+|listing)", log.stderr)
    assert loaded == [f"adapters.{VENDORS[APIS[api]].adapter}"]


def test_the_check_against_the_sdks_notices_a_wrong_request(host, api):
    host.turn(api, says("Hi."))
    body = host.requests[0].body
    (history,) = (body[key] for key in ("messages", "input", "contents") if key in body)
    history[-1]["colour"] = "red"

    with pytest.raises(ValueError, match="colour"):
        sdk_types.check(api, body)
