"""The base class of API adapters, and the helpers that they share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Emit
from amplifier_agent.core.jsonio import Json, loads
from amplifier_agent.core.messages import Message, ToolCall, ToolSpec, Usage
from amplifier_agent.core.network import Network, shown_url
from amplifier_agent.core.secrets import redact
from amplifier_agent.core.text import truncate_middle
from amplifier_agent.providers.client import HttpRequest, OnDelta, ReplyReader, fetch_json
from amplifier_agent.providers.endpoint import Endpoint
from amplifier_agent.providers.errors import ProviderError
from amplifier_agent.providers.history import HistoryCache

MAX_PAGES = 100  # Of a list of models.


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
        self.configure()

    @abstractmethod
    def configure(self) -> None:
        """Read the options, without contacting the server."""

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
        return fetch_json(self.network, self.root + path, self.headers(), cancel, **request)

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
        if credential.key and not any(self.env.get(name) for name in vendor.key_variables):
            place = f"that `amplifier-agent auth set {vendor.name}` stored"
        elif self.endpoint.key and not credential.key:
            place = "in provider.config.api_key"
        return f"Check the key {place}, and what it may access."

    def error(self, failure: ProviderError) -> AgentError:
        """`failure` as the error that the user sees, with the key redacted."""
        endpoint = self.endpoint
        failure.message = truncate_middle(redact(failure.message, [endpoint.key], shortest=4), 1000)
        who = f"{endpoint.vendor.name} at {shown_url(endpoint.base_url)}"
        return failure.as_error(who, self.key_advice)


def load_adapter(
    endpoint: Endpoint, network: Network, env: Mapping[str, str], name: str = ""
) -> ApiAdapter:
    """The vendor's adapter, or the one named. No other is imported."""
    module = import_module(f"{__package__}.adapters.{name or endpoint.vendor.adapter}")
    kind: type[ApiAdapter] = module.ADAPTER
    return kind(endpoint, network, env)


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
    cached = token_count(details, "cached_tokens"), token_count(details, "cache_write_tokens")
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
