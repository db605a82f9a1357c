"""Asking providers which models they offer."""

import re
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.config import ProviderChoice
from amplifier_agent.core.errors import AgentError, Cancelled
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.network import Network
from amplifier_agent.core.vendors import VENDORS
from amplifier_agent.providers.adapter import ApiAdapter, ModelInfo, load_adapter
from amplifier_agent.providers.catalog import family_of, version_of
from amplifier_agent.providers.endpoint import resolve_endpoint
from amplifier_agent.providers.errors import ProviderError, parsing

DEFAULT_SECONDS = 15.0

_NOT_FOR_CHAT = re.compile(
    r"embed|whisper|dall-e|moderation|transcribe|realtime|rerank|\b(tts|image|audio|sora)\b"
)


class Listing(NamedTuple):
    provider: str
    status: Literal["ok", "credentials_missing", "error"]
    models: Sequence[ModelInfo] = ()
    error: AgentError | None = None


def list_models(
    choices: Sequence[ProviderChoice], env: Mapping[str, str], seconds: float = DEFAULT_SECONDS
) -> list[Listing]:
    """One listing per choice, fetched in parallel. Never raises; returns within `seconds`."""
    late = AgentError("provider_unreachable", f"No answer in {seconds:g} s.", "Try again later.")
    listings = [Listing(choice.module, "error", error=late) for choice in choices]

    cancel = CancelToken()

    def ask(index: int) -> None:
        with suppress(Cancelled):
            listings[index] = _listing(choices[index], network, env, cancel)

    with Network(env) as network:
        threads = [threading.Thread(target=ask, args=[n], daemon=True) for n in range(len(choices))]
        for thread in threads:
            thread.start()
        deadline = time.monotonic() + seconds
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))
        answered = list(listings)
        cancel.cancel()
    return answered


def latest(models: Sequence[ModelInfo]) -> list[ModelInfo]:
    """Of models whose names differ only in their version or date, the newest."""
    newest: dict[str, ModelInfo] = {}
    for info in sorted(models, key=lambda info: version_of(info.id), reverse=True):
        newest.setdefault(family_of(info.id), info)
    return [info for info in models if info in newest.values()]


def with_provider_prefix(provider: str, info: ModelInfo) -> ModelInfo:
    """Its names in a list of several providers' models, where a reseller's would collide."""
    if not (reseller := VENDORS[provider].reseller):
        return info
    return info._replace(
        id=f"{provider}/{info.id}", display_name=f"{info.display_name} ({reseller})"
    )


def as_json(info: ModelInfo) -> Json:
    defaults = {"max_tokens": info.max_output_tokens} if info.max_output_tokens else {}
    return {**info._asdict(), "capabilities": list(info.capabilities), "defaults": defaults}


def _listing(
    choice: ProviderChoice, network: Network, env: Mapping[str, str], cancel: CancelToken
) -> Listing:
    try:
        choice = choice.with_settings(login_on_mount=False)
        models = _chat_models(load_adapter(resolve_endpoint(choice, env), network, env), cancel)
    except Exception as problem:
        error = AgentError.wrap(problem)
        missing = error.code == "provider_not_configured"
        return Listing(choice.module, "credentials_missing" if missing else "error", error=error)
    return Listing(choice.module, "ok", models)


def _chat_models(adapter: ApiAdapter, cancel: CancelToken) -> list[ModelInfo]:
    refused_key = ""
    while True:
        try:
            with parsing("a list of models"):
                adapter.authenticate(refused_key, lambda event: None, cancel)
                return [m for m in adapter.models(cancel) if not _NOT_FOR_CHAT.search(m.id)]
        except ProviderError as failure:
            if refused_key or not (failure.refuses_key and adapter.can_refresh_key):
                raise adapter.error(failure) from None
            refused_key = adapter.endpoint.key
