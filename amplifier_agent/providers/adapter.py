"""The base class of API adapters, and the helpers that they share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Emit
from amplifier_agent.core.jsonio import Json, dumps, loads
from amplifier_agent.core.messages import Message, ToolCall, ToolSpec, Usage
from amplifier_agent.core.network import Network
from amplifier_agent.core.network_policy import shown_url
from amplifier_agent.core.secrets import redact
from amplifier_agent.core.text import truncate_middle
from amplifier_agent.providers.client import HttpRequest, OnDelta, ReplyReader, fetch_json
from amplifier_agent.providers.endpoint import Endpoint
from amplifier_agent.providers.errors import ProviderError
from amplifier_agent.providers.history import HistoryCache

MAX_PAGES = 100  # Of a list of models.
# The user's own servers get a small output limit by default, since some count it against the window
# or a rate limit. A model that reasons needs more, or it is cut off before its answer begins.
SMALL_OUTPUT_LIMIT = 4096
REASONING_OUTPUT_LIMIT = 32_000
_OUTPUT_LIMIT_KEYS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


class Prompt(NamedTuple):
    system: str
    tools: Sequence[ToolSpec]
    messages: Sequence[Message]
    cache: HistoryCache | None = None  # One for all the prompts of a conversation.


class ModelInfo(NamedTuple):
    """A model as its provider lists it. None is what the provider does not say."""

    id: str
    display_name: str
    context_window: int | None = None
    max_output_tokens: int | None = None
    capabilities: tuple[str, ...] = ()  # Such as "tools", "vision" and "thinking".


class ApiAdapter(ABC):
    """Turns prompts into one API's requests. The defaults are OpenAI's, which most servers copy."""

    default_window = 128_000
    supports_images = True

    def __init__(self, endpoint: Endpoint, network: Network, env: Mapping[str, str]) -> None:
        self.endpoint = endpoint
        self.network = network
        self.env = env
        self.options = endpoint.options
        self.streaming = self.options.flag("use_streaming", True)
        self.settings: Json = {}  # What goes into every request.
        self._raised_limit_key = ""
        self.configure()

    @abstractmethod
    def configure(self) -> None:
        """Read the options, without contacting the server."""

    @property
    def can_refresh_key(self) -> bool:
        return self.endpoint.key_command is not None

    def authenticate(self, refused_key: str, emit: Emit, cancel: CancelToken) -> None:
        """Make `endpoint.key` usable, and not `refused_key`. One thread calls it at a time."""
        if command := self.endpoint.key_command:
            self.endpoint.key = command.key(refused_key, cancel)

    def prepare(self, emit: Emit, cancel: CancelToken) -> None:  # noqa: B027
        """Ask the server for whatever the next request needs. One thread calls it at a time."""

    @property
    def context_window(self) -> int:
        """The expected context window. The engine lowers it after an overflow."""
        return self.options.integer("context_window") or self.default_window

    @property
    def root(self) -> str:
        return self.endpoint.base_url

    def headers(self) -> dict[str, str]:
        key = self.endpoint.key or self.endpoint.vendor.placeholder_key
        return {"authorization": f"Bearer {key}"} if key else {}

    def with_user_headers(self, ours: Mapping[str, str]) -> dict[str, str]:
        """The user's take precedence, except that both lists of beta features apply."""
        headers = {**ours, **self.endpoint.headers}
        if ours.get("anthropic-beta", "") not in headers.get("anthropic-beta", ""):
            headers["anthropic-beta"] += f",{ours['anthropic-beta']}"
        return headers

    def output_limit(self, model_limit: int, *keys: str) -> int | None:
        """The user's setting, else the vendor's default as far as the model allows."""
        limit = self.options.integer(*keys)
        is_default = not self.options.given.keys() & keys
        return min(limit, model_limit) if limit and model_limit and is_default else limit

    def raise_output_limit(self) -> bool:
        """Make room for reasoning, once, unless the user chose the limit."""
        small = [key for key in _OUTPUT_LIMIT_KEYS if self.settings.get(key) == SMALL_OUTPUT_LIMIT]
        allowed = self.options.integer("max_output_tokens") or REASONING_OUTPUT_LIMIT
        is_fixed = "max_tokens" in self.options.given or allowed <= SMALL_OUTPUT_LIMIT
        if not small or is_fixed or self._raised_limit_key:
            return False
        self._raised_limit_key = small[0]
        self.settings[small[0]] = min(allowed, REASONING_OUTPUT_LIMIT)
        return True

    def restore_output_limit(self, failure: ProviderError) -> bool:
        """Undo `raise_output_limit` if that may be what the server refuses."""
        key = self._raised_limit_key
        is_raised = self.settings.get(key, 0) > SMALL_OUTPUT_LIMIT
        if is_raised and (failure.overflow or failure.mentions(key)):
            self.settings[key] = SMALL_OUTPUT_LIMIT
            return True
        if failure.overflow:  # The limit was not the cause, so it may be raised after compaction.
            self._raised_limit_key = ""
        return False

    @abstractmethod
    def build_request(self, prompt: Prompt) -> HttpRequest:
        """The request for a prompt whose history has been repaired."""

    @abstractmethod
    def reader(self, on_delta: OnDelta) -> ReplyReader: ...

    def adapt(self, failure: ProviderError) -> bool:
        """Change later requests so that they avoid `failure`; False if there is no way."""
        return False

    def models(self, cancel: CancelToken) -> list[ModelInfo]:
        infos = []
        for entry in self.fetch_json("/models", cancel)["data"] or ():
            stated = ("max_model_len", "max_input_tokens", "context_length")
            window = max(token_count(entry, key) for key in stated) or token_count(
                entry.get("meta"), "n_ctx"
            )
            output = token_count(entry, "max_output_tokens") or None
            name = str(entry.get("name") or entry["id"])
            infos.append(
                ModelInfo(entry["id"], name, window or None, output, ("tools", "streaming"))
            )
        return infos

    def fetch_json(self, path: str, cancel: CancelToken, **request: Any) -> Any:
        headers = self.with_user_headers(self.headers())
        return fetch_json(self.network, self.root + path, headers, cancel, **request)

    def fetch_pages(
        self,
        cancel: CancelToken,
        field: str,
        query: Json,
        cursor_name: str,
        cursor_of: Callable[[Json], Any],
    ) -> list[Json]:
        """The entries on all pages of the list of models."""
        entries: list[Json] = []
        for _ in range(MAX_PAGES):
            page = self.fetch_json("/models", cancel, params=query)
            entries += page[field]
            if not (cursor := cursor_of(page)):
                return entries
            query = {**query, cursor_name: cursor}
        raise ProviderError(502, f"a list of models with more than the limit of {MAX_PAGES} pages")

    @property
    def key_advice(self) -> str:
        vendor, credential = self.endpoint.vendor, self.endpoint.credential
        place = f"in {' or '.join(vendor.key_variables)}"
        if self.endpoint.key_command:
            place = "that provider.config.api_key_command prints"
        elif credential.key and not any(self.env.get(name) for name in vendor.key_variables):
            place = f"that `amplifier-agent auth set {vendor.name}` stored"
        elif self.endpoint.key and not credential.key:
            place = "in provider.config.api_key"
        return f"Check the key {place}, and what it may access."

    def error(self, failure: ProviderError) -> AgentError:
        """`failure` as the error that the user sees, with secrets redacted."""
        endpoint = self.endpoint
        message = redact(redact(failure.message, endpoint.secrets), [endpoint.key], shortest=4)
        failure.message = truncate_middle(message, 1000)
        who = f"{endpoint.vendor.name} at {shown_url(endpoint.base_url)}"
        return failure.as_error(who, self.key_advice)


def load_adapter(
    endpoint: Endpoint, network: Network, env: Mapping[str, str], name: str = ""
) -> ApiAdapter:
    """The vendor's adapter, or the one named. No other is imported."""
    module = import_module(f"{__package__}.adapters.{name or endpoint.vendor.adapter}")
    kind: type[ApiAdapter] = module.ADAPTER
    return kind(endpoint, network, env)


def conversation_key(prompt: Prompt) -> str:
    """An id that stays the same while the prompt's start does, also across resumes.

    Servers use it to send a request to the machine that has cached that start.
    """
    import hashlib
    import uuid

    start = dumps([prompt.system, prompt.messages[0].text]).encode()
    return str(uuid.UUID(bytes=hashlib.sha256(start).digest()[:16], version=4))


def without_none(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def tool_call(call_id: Any, name: Any, arguments: Any, vendor: Json | None = None) -> ToolCall:
    """A call from what a model sent, which may lack an id or hold no JSON object."""
    problem = ""
    try:
        if isinstance(arguments, str):
            arguments = loads(arguments) if arguments.strip() else {}
        if isinstance(arguments, str):  # Small models encode the object twice.
            arguments = loads(arguments)
    except ValueError as error:
        problem = f"its arguments are not valid JSON ({error})"
    if not isinstance(arguments, dict):
        problem = problem or ("" if arguments is None else "its arguments are not a JSON object")
        arguments = {}
    return ToolCall(str(call_id or ""), str(name or ""), arguments, problem, vendor)


def token_count(block: Any, key: str) -> int:
    """A token count that a server may have left out or set to null."""
    value = block.get(key) if isinstance(block, dict) else None
    return max(int(value), 0) if isinstance(value, int | float) else 0


def openai_usage(usage: Json, input_name: str, output_name: str) -> Usage:
    """Both of OpenAI's APIs count cached tokens inside the input, under different names."""
    details = usage.get(f"{input_name}_details")
    # DeepSeek and Kimi have names of their own for cache reads.
    read = max(token_count(usage, key) for key in ("prompt_cache_hit_tokens", "cached_tokens"))
    cached = (
        token_count(details, "cached_tokens") or read,
        token_count(details, "cache_write_tokens"),
    )
    return Usage(token_count(usage, input_name), token_count(usage, output_name), *cached)


def message_groups(messages: Sequence[Message]) -> Iterator[list[Message]]:
    """Each reply on its own, and the results and user messages between two replies together."""
    between: list[Message] = []
    for message in messages:
        if message.role != "assistant":
            between.append(message)
            continue
        if between:
            yield between
            between = []
        yield [message]
    if between:
        yield between


def encode_groups(prompt: Prompt, encode: Callable[[list[Message]], Any]) -> list[Any]:
    """`encode` of each message group. All but the last four are cached, so modify only those."""
    cache = prompt.cache or HistoryCache()
    fresh = list(message_groups(prompt.messages[cache.encoded_count :]))
    cache.encoded += map(encode, fresh[:-4])
    cache.encoded_count += sum(map(len, fresh[:-4]))
    return cache.encoded + [encode(group) for group in fresh[-4:]]
