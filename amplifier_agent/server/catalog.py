"""The models that a server offers, listed once at its start."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from amplifier_agent.core.config import HostConfig, ProviderChoice
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import Json
from amplifier_agent.providers.adapter import ModelInfo
from amplifier_agent.providers.auth.credentials import all_credentials
from amplifier_agent.providers.endpoint import resolve_endpoint
from amplifier_agent.providers.listing import as_json, list_models, with_provider_prefix
from amplifier_agent.server.log import log, message_with_remedy


class _Provider(NamedTuple):
    name: str
    choice: ProviderChoice
    models: Sequence[ModelInfo]


class ModelCatalog:
    def __init__(self, config: HostConfig, env: Mapping[str, str]) -> None:
        if not (providers := _reachable(_configured(config, env), env)):
            raise AgentError(
                "config_no_models",
                "There is no model to serve.",
                "Give a provider its credentials; `amplifier-agent auth status` shows how.",
            )
        self.default = _default(providers, config, env)
        self.summary: Json = {provider.name: len(provider.models) for provider in providers}
        self.entries: list[Json] = []
        self._choices: dict[str, ProviderChoice] = {}
        for provider in providers:
            for info in provider.models:
                self._add(provider, info)

    def find(self, model: str) -> ProviderChoice | None:
        return self._choices.get(model)

    def _add(self, provider: _Provider, info: ModelInfo) -> None:
        shown = with_provider_prefix(provider.choice.module, info)
        if shown.id in self._choices:
            shown = shown._replace(id=f"{provider.name}/{info.id}")
        self._choices[shown.id] = provider.choice.with_settings(default_model=info.id)
        self.entries.append(_entry(provider.name, shown))


def _configured(config: HostConfig, env: Mapping[str, str]) -> Mapping[str, ProviderChoice]:
    if config.providers:
        return config.providers
    names = (access.vendor.name for access in all_credentials(env) if access.resolvable)
    wanted = {name: ProviderChoice(name) for name in names}
    if config.document.get("provider"):  # Its address or key may be in the config alone.
        wanted[config.provider.module] = config.provider
    return wanted


def _reachable(wanted: Mapping[str, ProviderChoice], env: Mapping[str, str]) -> list[_Provider]:
    providers = []
    for name, listing in zip(wanted, list_models(list(wanted.values()), env), strict=True):
        if listing.models:
            # An interactive login is not possible during a request.
            choice = wanted[name].with_settings(login_on_mount=False)
            providers.append(_Provider(name, choice, listing.models))
        else:
            reason = message_with_remedy(listing.error) if listing.error else "It lists no models."
            log.warning(f"Skipped the provider {name}. {reason}")
    return providers


def _default(
    providers: list[_Provider], config: HostConfig, env: Mapping[str, str]
) -> ProviderChoice:
    _, choice, models = providers[0]
    named = [provider for provider in providers if provider.choice.module == config.provider.module]
    if named and config.document.get("provider"):
        _, choice, models = named[0]
        choice = config.provider.with_settings(**choice.config)
    endpoint = resolve_endpoint(choice, env)
    if endpoint.model_was_chosen or any(info.id == endpoint.model for info in models):
        return choice
    return choice.with_settings(default_model=models[0].id)


def _entry(provider: str, info: ModelInfo) -> Json:
    details = as_json(info)
    limit = {"context": info.context_window, "output": info.max_output_tokens}
    optional = {
        "limit": all(limit.values()) and limit,
        "capabilities": details["capabilities"],
        "reasoning": "thinking" in info.capabilities,
        "defaults": details["defaults"],
    }
    return {
        "id": info.id,
        "object": "model",
        "created": int(time.time()),
        "owned_by": "amplifier-agent",
        "_provider": provider,
        "display_name": info.display_name,
        **{name: value for name, value in optional.items() if value},
    }
