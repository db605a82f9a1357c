"""Which providers have credentials, and from where: the environment first, then the file."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.vendors import VENDORS, Vendor
from amplifier_agent.store.credentials import Stored, read_credentials

Source = Literal["env", "file", "default", "none"]
# These are set for other purposes, and do not say that the user wants code sent to Copilot.
_GITHUB_TOKENS = ("GH_TOKEN", "GITHUB_TOKEN")


class Credential(NamedTuple):
    vendor: Vendor
    source: Source
    variable: str  # The one that gave the credential, else the usual one; empty for a login.
    key: str = ""
    url: str = ""  # Empty where the user gave none.
    warning: str = ""

    def __repr__(self) -> str:
        return f"<credential for {self.vendor.name} from {self.source}>"  # Never the key.

    @property
    def resolvable(self) -> bool:
        return self.source in ("env", "file") and bool(self.url or self.vendor.base_url)

    @property
    def is_set_up(self) -> bool:
        """Whether the provider may be used or offered without having been named."""
        return self.resolvable and self.variable not in _GITHUB_TOKENS

    @property
    def remedy(self) -> str:
        """How to make it resolvable."""
        vendor = self.vendor
        store = f"amplifier-agent auth set {vendor.name}"
        if vendor.needs == "login":
            return f"Run `amplifier-agent auth login {vendor.name}`."
        if vendor.needs == "token":
            return f"Set {self.variable}."
        if vendor.needs == "url":
            return f"Set {self.variable}, or run `{store} --endpoint URL`."
        if vendor.base_url:
            return f"Set {self.variable}, or run `{store} --stdin`."
        both = f"{vendor.key_variables[0]} and {vendor.url_variables[0]}"
        return f"Set {both}, or run `{store} --stdin --endpoint URL`."


def vendor_named(name: str) -> Vendor:
    """By a name that a user typed, which is not quoted back: it may be a misplaced key."""
    if vendor := VENDORS.get(name.lower()):
        return vendor
    raise AgentError("runtime", "Unknown provider.", f"Use one of: {', '.join(VENDORS)}.")


def all_credentials(env: Mapping[str, str]) -> list[Credential]:
    """Every provider, in the order of the table. Nothing is contacted."""
    return [find_credential(name, env) for name in VENDORS]


def find_credential(provider: str, env: Mapping[str, str], token_file: str = "") -> Credential:
    vendor = VENDORS[provider]
    key_variable, key = _first(vendor.key_variables, env)
    url_variable, url = _first(vendor.url_variables, env)
    if vendor.needs == "login":
        from amplifier_agent.providers.auth.chatgpt_tokens import TokenFile

        tokens = TokenFile(token_file, env).read()
        return Credential(
            vendor, "file" if tokens else "none", "", tokens.get("access_token", ""), url
        )

    stored = Stored({}) if vendor.needs == "token" or (key and url) else read_credentials(env)
    stored_key, stored_url = stored.field(provider, "api_key"), stored.field(provider, "endpoint")
    source: Source
    if vendor.needs == "url":
        if not stored_url and is_address(stored_key):  # As older files have it.
            stored_key, stored_url = "", stored_key
        if url and stored_url and url.rstrip("/") != stored_url.rstrip("/"):
            stored_key = ""  # It is another server's key.
        source = (
            "env" if url else "file" if stored_url else "default" if vendor.base_url else "none"
        )
        variable = url_variable or vendor.url_variables[0]
    else:
        source = "env" if key else "file" if stored_key else "none"
        variable = key_variable or vendor.key_variables[-1 if vendor.needs == "token" else 0]
    warning = "" if source == "env" else stored.problem
    if key_variable and key_variable == vendor.old_variable:
        warning = f"{key_variable} is an old name. Set {vendor.key_variables[0]} instead."
    return Credential(vendor, source, variable, key or stored_key, url or stored_url, warning)


def is_address(text: str) -> bool:
    return bool(re.fullmatch(r"(?i)https?://.+|[\w.\[\]:-]*:\d{1,5}/?|localhost|[\d.]{7,15}", text))


def _first(variables: Iterable[str], env: Mapping[str, str]) -> tuple[str, str]:
    settings = ((name, env.get(name, "").strip()) for name in variables)
    return next((setting for setting in settings if setting[1]), ("", ""))
