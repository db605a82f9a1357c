"""Keeping the provider's key and secret headers from the commands that a model runs."""

import os
from collections.abc import Mapping

from amplifier_agent.core.paths import agent_home
from amplifier_agent.providers.endpoint import Endpoint

PASS_VARIABLE = "AMPLIFIER_AGENT_PASS_ENV"


def passed_names(env: Mapping[str, str]) -> list[str]:
    return env.get(PASS_VARIABLE, "").replace(",", " ").split()


def without_key(env: Mapping[str, str], endpoint: Endpoint) -> dict[str, str]:
    """`env` without the variables that hold the key, except those that the user names."""
    passed = passed_names(env)
    secrets = [secret for secret in endpoint.secrets if len(secret) >= 12]

    def holds_key(name: str) -> bool:
        return env[name].strip() in secrets or name in endpoint.vendor.secret_variables

    return {name: env[name] for name in env if name in passed or not holds_key(name)}


def keys_to_redact(child_env: Mapping[str, str], endpoint: Endpoint) -> list[str]:
    """A tool may still find the key, in a file for example. A passed key is no secret."""
    passed = set(map(str.strip, child_env.values()))
    keys = [secret for secret in endpoint.secrets if secret not in passed]
    if endpoint.vendor.needs == "login":  # Any run may have renewed the tokens a moment ago.
        from amplifier_agent.providers.auth.chatgpt_tokens import TokenFile

        keys += TokenFile(endpoint.options.text("token_file_path"), child_env).secrets()
    if os.path.isdir(f"{agent_home(child_env)}/mcp-oauth"):
        from amplifier_agent.mcp.oauth.tokens import all_secrets

        keys += all_secrets(child_env)
    return keys
