"""From a provider's name and config to an address, a key and a model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from amplifier_agent.core.config import ProviderChoice
from amplifier_agent.core.errors import AgentError
from amplifier_agent.providers.options import Options
from amplifier_agent.providers.vendors import VENDORS, Vendor

_COMMON_DEFAULTS = {"timeout": 300, "max_retries": 5, "min_retry_delay": 1, "max_retry_delay": 60}


@dataclass(eq=False)
class Endpoint:
    vendor: Vendor
    base_url: str = field(repr=False)
    key: str = field(repr=False)
    model: str
    options: Options

    @property
    def origin(self) -> str:
        """The tag of replies from here. Signatures are good for one model of one vendor."""
        return f"{self.vendor.name}/{self.model}"

    @property
    def model_was_chosen(self) -> bool:
        return bool(self.options.text("default_model", "model"))


def resolve_endpoint(choice: ProviderChoice, env: Mapping[str, str]) -> Endpoint:
    vendor = VENDORS[choice.module]
    options = Options(choice.config, {**_COMMON_DEFAULTS, **vendor.defaults})
    key = _first(vendor.key_variables, env) or options.text("api_key")
    urls = [options.text("base_url"), _first(vendor.url_variables, env)]
    if vendor.needs == "url":
        urls.reverse()
    base_url = next(filter(None, urls), vendor.base_url).rstrip("/")
    if not (key if vendor.needs == "key" else base_url):
        variable = (vendor.key_variables if vendor.needs == "key" else vendor.url_variables)[0]
        raise AgentError(
            "provider_not_configured",
            f"The provider {vendor.name} is not set up: {variable} is not set.",
            f"Set {variable}, or choose another provider with provider.module in a host config.",
        )
    if not (key.isascii() and key.isprintable()):
        raise AgentError(
            "provider_not_configured",
            f"The key for {vendor.name} holds a line break or a character that no key has.",
            "Copy the key again.",
        )
    if not base_url.lower().startswith(("http://", "https://")):
        raise AgentError(
            "provider_init_failed",
            f"The address of {vendor.name} does not start with http:// or https://.",
            f"Correct {' or '.join(vendor.url_variables)} or provider.config.base_url.",
        )
    model = options.text("default_model", "model") or vendor.default_model
    return Endpoint(vendor, base_url, key, model, options)


def _first(variables: Iterable[str], env: Mapping[str, str]) -> str:
    return next(filter(None, (env.get(name, "").strip() for name in variables)), "")
