"""A fake for any provider. It speaks every API, and checks each request that it gets."""

import json
import re
from typing import NamedTuple

from tests.providers import dialects, sdk_types
from tests.support.agent import Agent
from tests.support.model import KEY, Raw, Reply, fails
from tests.support.site import Site

# One provider for each API.
APIS = {
    "messages": "anthropic",
    "responses": "openai",
    "chat": "chat-completions",
    "gemini": "gemini",
    "ollama": "ollama",
}
TOKEN_FILE = ".amplifier/openai-chatgpt-oauth.json"
_API_OF_PATH = {
    "/messages": "messages",
    "/responses": "responses",
    "/chat/completions": "chat",
    "enerateContent": "gemini",
    "/api/chat": "ollama",
}


def document(value, status=200):
    return Raw(json.dumps(value).encode(), status, {"content-type": "application/json"})


def copilot_model(name, *endpoints, **more):
    limits = {"max_prompt_tokens": 90_000, "max_output_tokens": 16_000}
    about = {"type": "chat", "limits": limits, "supports": {"tool_calls": True, "vision": True}}
    entry = {"id": name, "name": name.title(), "capabilities": about}
    return entry | {"supported_endpoints": endpoints, **more}


class Request(NamedTuple):
    api: str
    path: str
    headers: object
    raw: str

    @property
    def body(self):
        return json.loads(self.raw)

    @property
    def history(self):
        return dialects.history(self.api, self.body)

    @property
    def results(self):
        return [entry[2] for entry in self.history if entry[0] == "result"]


class Host(Site):
    """A step is a `Reply`, a `Raw`, a list of a stream's pieces, or a function from the `Request`
    to one of those. `routes` answers other requests, by the end of their path."""

    def __init__(self, program, tls=None):
        super().__init__(self._answer, tls)
        self.program = program
        self.requests = []
        self.steps = []
        shown = {"capabilities": ["completion", "tools", "vision", "thinking"]}
        shown["model_info"] = {"llama.context_length": 32_768}
        listed = {"data": [copilot_model("claude-opus-4.5", "/chat/completions", "/v1/messages")]}
        listed["models"] = [{"slug": "gpt-5.6-sol", "supported_in_api": True}]
        self.routes = {"/api/show": document(shown), "/models": document(listed)}

    def variables(self, provider):
        return {
            "anthropic": {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": KEY},
            "openai": {"OPENAI_BASE_URL": f"{self.url}/v1", "OPENAI_API_KEY": KEY},
            "azure-openai": {"AZURE_OPENAI_ENDPOINT": self.url, "AZURE_OPENAI_API_KEY": KEY},
            "ollama": {"OLLAMA_HOST": self.url, "OLLAMA_API_KEY": KEY},
            "github-copilot": {"COPILOT_API_URL": self.url, "GITHUB_TOKEN": KEY},
            "openai-chatgpt": {
                "AMPLIFIER_AGENT_CHATGPT_URL": f"{self.url}/codex",
                "AMPLIFIER_AGENT_CHATGPT_LOGIN_URL": self.url,
            },
            "chat-completions": {
                "CHAT_COMPLETIONS_BASE_URL": f"{self.url}/v1",
                "CHAT_COMPLETIONS_API_KEY": KEY,
            },
            "gemini": {"GOOGLE_GEMINI_BASE_URL": self.url, "GEMINI_API_KEY": KEY},
            "vllm": {"VLLM_BASE_URL": f"{self.url}/v1", "VLLM_API_KEY": KEY},
        }[provider]

    def log_in(self, **tokens):
        stored = {"access_token": KEY, "refresh_token": "refresh-0", "account_id": "account-1"}
        return self.program.write(self.program.home / TOKEN_FILE, json.dumps(stored | tokens))

    def turn(self, provider, *steps, flags=(), env=None, prompt="Do it.", options=None, **settings):
        """A turn of the built file. `provider` may be a API's name; `settings` are its config."""
        provider = APIS.get(provider, provider)
        self.steps += steps
        config = {"provider": {"module": provider, "config": {"min_retry_delay": 0, **settings}}}
        env = self.variables(provider) | (env or {})
        agent = Agent(self.program, None)
        result = agent.run(*flags, prompt=prompt, config=config, env=env, **(options or {}))
        assert KEY not in result.stdout + result.stderr
        result.reply, result.spent = result.envelope["reply"], result.envelope["metadata"]
        result.code = result.error and result.error["code"]
        for kind in ("result", "thinking"):
            deltas = [e["params"]["text"] for e in result.events if e["method"] == f"{kind}/delta"]
            setattr(result, f"{kind}_deltas", deltas)
        return result

    def check_requests(self):
        for request in self.requests:
            sdk_types.check(request.api, request.body)
            check_history(request.history, allow_empty=request.api == "gemini")

    def _answer(self, visit):
        path = visit.path.partition("?")[0]
        api = next((api for end, api in _API_OF_PATH.items() if path.endswith(end)), None)
        if api is None:
            route = next((r for end, r in self.routes.items() if path.endswith(end)), fails(404))
            return route(visit) if callable(route) else route
        self.requests.append(
            request := Request(api, visit.path, visit.headers, visit.body.decode())
        )
        step = self.steps.pop(0) if self.steps else fails(400, "the script has ended")
        step = step(request) if callable(step) else step
        step = dialects.STREAMS[api](step) if isinstance(step, Reply) else step
        return step if isinstance(step, Raw) else Raw(step)


def check_history(history, allow_empty=False):
    """What every vendor demands. Gemini alone has empty text, to carry a signature."""
    assert history[0][0] in ("user", "image") and history[-1][0] in ("user", "result", "image")
    waiting, seen, answering = [], set(), False
    for kind, *fields in history:
        if kind == "call":
            assert not (waiting and answering), f"{waiting} have no result"
            assert re.fullmatch(r"[\w-]{1,40}", fields[0], re.ASCII) and fields[0] not in seen
            seen.add(fields[0])
            waiting.append(fields[0])
        elif kind == "result":
            assert fields[0] == waiting.pop(0)
        elif kind == "user":
            assert not waiting, f"{waiting} have no result"
        if kind in ("user", "result") or (kind == "assistant" and not allow_empty):
            assert fields[-1].strip(), history
        answering = kind in ("result", "image")
    assert not waiting
