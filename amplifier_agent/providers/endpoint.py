"""From a provider's name and config to an address, a key and a model."""

import re
from collections.abc import Mapping

from amplifier_agent.bundle.manifest import manifest
from amplifier_agent.core.config import ProviderChoice
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.vendors import VENDORS, Vendor
from amplifier_agent.providers.auth.credentials import Credential, find_credential
from amplifier_agent.providers.auth.headers import extra_headers, header_secrets
from amplifier_agent.providers.auth.key_command import KeyCommand
from amplifier_agent.providers.options import ProviderOptions

_COMMON_DEFAULTS = {"timeout": 300, "max_retries": 5, "min_retry_delay": 1, "max_retry_delay": 60}
_MODEL_SETTINGS = ("default_model", "model", "default_deployment", "deployment_name")


class Endpoint:
    """An adapter updates `key` when it refreshes a token, and `model` when it resolves an alias."""

    def __init__(
        self,
        credential: Credential,
        base_url: str,
        key: str,
        model: str,
        options: ProviderOptions,
        headers: dict[str, str],
        key_command: KeyCommand | None,
    ) -> None:
        self.credential, self.vendor, self.base_url = credential, credential.vendor, base_url
        self.key, self.key_command = key, key_command
        self.model, self.options = model, options
        self.headers = headers  # The user's own, for every request.

    def copy_with(self, model: str = "", options: ProviderOptions | None = None) -> "Endpoint":
        """A copy with another model, or other options."""
        from copy import copy

        other = copy(self)
        other.model, other.options = model or self.model, options or self.options
        return other

    @property
    def secrets(self) -> list[str]:
        """What must not be shown or stored. It grows when a key is refreshed."""
        printed = self.key_command.keys if self.key_command else ()
        keys = [self.key, self.credential.key, *printed]
        return list(filter(None, [*keys, *header_secrets(self.headers)]))

    @property
    def origin(self) -> str:
        """Tags the replies from here. Signatures are valid for one model of one vendor."""
        return f"{self.vendor.name}/{self.model}"

    @property
    def model_was_chosen(self) -> bool:
        return bool(self.options.text(*_MODEL_SETTINGS))

    def for_role(self, role: str) -> "Endpoint":
        """The model for a sub-agent's kind of work. One that the user named is used for all."""
        model = manifest()["routing"].get(self.vendor.name, {}).get(role)
        return self.copy_with(model) if model and not self.model_was_chosen else self

    @property
    def fallback(self) -> "Endpoint | None":
        """The smaller model that the user allows while this one is overloaded."""
        for word, setting in self.vendor.fallback_settings.items():
            if word in self.model and self.options.flag("fallback_on_overload"):
                model = self.options.text(setting)
                return None if word in model else self.copy_with(model)
        return None


def resolve_endpoint(choice: ProviderChoice, env: Mapping[str, str]) -> Endpoint:
    vendor = VENDORS[choice.module]
    from_env = {key: env[name] for key, name in vendor.setting_variables.items() if env.get(name)}
    options = ProviderOptions(choice.config, {**_COMMON_DEFAULTS, **vendor.defaults, **from_env})
    credential = find_credential(vendor.name, env, options.text("token_file_path"))
    key = credential.key or ("" if vendor.needs == "login" else options.text("api_key"))
    command = options.value("api_key_command") if vendor.needs != "login" else None
    key_command = KeyCommand(command, env) if command else None
    urls = [options.text(*vendor.url_settings) if vendor.url_settings else "", credential.url]
    if vendor.needs == "url":
        urls.reverse()
    base_url = next(filter(None, urls), vendor.base_url)
    will_log_in = vendor.needs == "login" and options.flag("login_on_mount")
    if not (key or key_command or vendor.needs == "url" or will_log_in):
        if setting := next(filter(options.flag, vendor.unsupported_logins), None):
            raise AgentError(
                "provider_not_configured",
                f"The provider {vendor.name} has no key, and {setting} is not supported.",
                f"{credential.remedy} Or set provider.config.api_key_command to print a token.",
            )
        raise _not_configured(credential, vendor.needs)
    if not base_url:
        raise _not_configured(credential, "address")
    check_key(key, vendor)
    model = options.text(*_MODEL_SETTINGS) or vendor.default_model
    url, headers = full_url(base_url, vendor), extra_headers(vendor, options, env)
    return Endpoint(credential, url, key, model, options, headers, key_command)


def check_key(key: str, vendor: Vendor) -> None:
    if not (key.isascii() and key.isprintable()):
        raise AgentError(
            "provider_not_configured",
            f"The key for {vendor.name} holds a line break or a character that no key has.",
            "Copy the key again.",
        )


def full_url(address: str, vendor: Vendor) -> str:
    if address.partition("/")[0].lower() in vendor.https_hosts:
        address = f"https://{address}"
    elif vendor.default_port and "://" not in address:
        host, slash, path = address.partition("/")
        port = "" if re.search(r":\d+$", host) else f":{vendor.default_port}"
        address = f"http://{'localhost' if host.startswith(':') else ''}{host}{port}{slash}{path}"
    if not re.fullmatch(r"(?i)https?://[^\s/]+\S*", address):
        raise AgentError(
            "provider_init_failed",
            f"The address of {vendor.name} is not an http:// or https:// URL.",
            f"Correct {' or '.join(vendor.url_variables)}, the endpoint that `auth set` stored, "
            "or the address in provider.config.",
        )
    return address.rstrip("/")


def _not_configured(credential: Credential, missing: str) -> AgentError:
    return AgentError(
        "provider_not_configured",
        f"The provider {credential.vendor.name} has no {missing}. {credential.warning}".strip(),
        f"{credential.remedy} Another provider is chosen with provider.module in a host config.",
    )
