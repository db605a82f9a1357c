"""Extra request headers, from the host config and from the variables of vendors' SDKs."""

import re
from collections.abc import Mapping

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.vendors import Vendor
from amplifier_agent.providers.options import ProviderOptions

_NAME = re.compile(r"[a-z0-9!#$%&'*+.^_`|~-]+")
_RESERVED = ("content-length", "transfer-encoding")
# Redacting an ordinary word such as the application's title would garble the files that hold it.
_PUBLIC = ("accept", "anthropic-beta", "content-type", "http-referer", "user-agent", "x-title")


def extra_headers(
    vendor: Vendor, options: ProviderOptions, env: Mapping[str, str]
) -> dict[str, str]:
    """By name in lower case. The config takes precedence over the variables."""
    given = [(var, name, env.get(var, "")) for name, var in vendor.header_variables.items()]
    variable = vendor.custom_headers_variable
    for line in filter(str.strip, env.get(variable, "").split("\n")):
        name, colon, value = line.partition(":")
        given.append((variable, name if colon else "", value))
    for name, value in options.mapping("headers").items():
        given.append(("provider.config.headers", name, value))

    headers = {}
    for source, name, value in given:
        name = name.strip().lower()
        text = str(value).strip() if isinstance(value, str | int) else "\n"
        # Neither is quoted: a misplaced name may be the secret.
        if not _NAME.fullmatch(name) or name in _RESERVED:
            raise _invalid(source, "a name that cannot be sent")
        if not (text.isascii() and text.isprintable()):
            raise _invalid(source, "a value that is not one line of ASCII text")
        if text:
            headers[name] = text
    return headers


def header_secrets(headers: Mapping[str, str]) -> list[str]:
    """Each value, and the token alone where the value is like `Bearer TOKEN`."""
    values = [value for name, value in headers.items() if name not in _PUBLIC]
    return list(dict.fromkeys([*values, *(value.split()[-1] for value in values)]))


def _invalid(source: str, problem: str) -> AgentError:
    return AgentError(
        "provider_init_failed",
        f"A header in {source} has {problem}.",
        'Write {"Name": "value"} in the config, or one `Name: value` per line in a variable.',
    )
