"""From the flags and variables of `code` to a session spec."""

import os
from argparse import ArgumentTypeError, Namespace
from collections.abc import Mapping

from amplifier_agent.app import SessionSpec, with_default_provider
from amplifier_agent.bundle.locations import SettingsChoice
from amplifier_agent.cli.checked_flags import checked_options
from amplifier_agent.cli.code.flags import positive_integer
from amplifier_agent.core.config import (
    DEFAULT_PROVIDER,
    PROVIDER_NAMES,
    HostConfig,
    ProviderChoice,
    load_config,
)
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import load_file
from amplifier_agent.core.paths import user_home, working_directory
from amplifier_agent.providers.auth.credentials import find_credential
from amplifier_agent.store.journal import NANO
from amplifier_agent.store.session import SessionChoice
from amplifier_agent.store.workspaces import workspace_name


def variables() -> dict[str, str]:
    return {**_settings_file(os.environ), **os.environ}


def settings_choice(flags: Namespace) -> SettingsChoice:
    allow, deny = tuple(flags.allow or ()), tuple(flags.deny or ())
    return SettingsChoice(flags.settings or "", discover=True, allow=allow, deny=deny)


def build_spec(flags: Namespace, env: Mapping[str, str], folder: str | None = None) -> SessionSpec:
    cwd, settings = working_directory(folder, env), settings_choice(flags)
    config = with_default_provider(load_config(flags.config, env), settings, cwd, env)
    default_approval = config.approval_mode or ("prompt" if flags.interactive else "yes")
    store = _session(flags, cwd, env)
    provider = choose_provider(flags.provider, flags.model, flags, config, env)
    return SessionSpec(
        cwd,
        config._replace(provider=provider),
        "yes" if flags.yes else "no" if flags.no else default_approval,
        store,
        flags.mode,
        max_cost=flags.max_cost,
        max_time=flags.max_time,
        detach_children=flags.interactive,
        settings=settings,
        checks=checked_options(flags),
    )


def switched_provider(
    flags: Namespace, env: Mapping[str, str], spec: SessionSpec, name: str, model: str
) -> ProviderChoice:
    """For a change of model during a session. An empty `model` is the provider's default."""
    config = with_default_provider(load_config(flags.config, env), spec.settings, spec.cwd, env)
    return choose_provider(name, model, flags, config, env)


def choose_provider(
    name: str | None,
    model: str | None,
    flags: Namespace,
    config: HostConfig,
    env: Mapping[str, str],
) -> ProviderChoice:
    """In order of precedence: the flags, the config, the settings, the ANTHROPIC_* variables."""
    if not name and config.document.get("provider") is not None:
        name = config.provider.module
    if not name and flags.program == NANO:  # Its users never asked for another provider.
        name = DEFAULT_PROVIDER
    choice = _configured(name, config) if name else _first_with_credentials(config, env)
    max_tokens = flags.max_tokens
    if choice.module == "anthropic":
        if not (choice.config.get("default_model") or choice.config.get("model")):
            model = model or env.get("ANTHROPIC_MODEL", "").strip()
        if not choice.config.get("max_tokens"):
            max_tokens = max_tokens or _max_tokens(env)
    return choice.with_settings(
        default_model=model or None, reasoning_effort=flags.effort, max_tokens=max_tokens
    )


def _configured(name: str, config: HostConfig) -> ProviderChoice:
    named = [] if config.document.get("provider") is None else [config.provider]
    choices = (*named, *config.providers.values())
    return next((choice for choice in choices if choice.module == name), ProviderChoice(name))


def _first_with_credentials(config: HostConfig, env: Mapping[str, str]) -> ProviderChoice:
    rows = ""
    for name in PROVIDER_NAMES:
        access = find_credential(name, env)
        if access.is_set_up:
            return _configured(name, config)
        how = f"Pass --provider {name}." if access.resolvable else access.remedy
        rows += f"\n  {name:<18}{how} {access.warning}".rstrip()
    raise AgentError(
        "provider_not_configured",
        f"No provider is set up. These were looked for:{rows}",
        "The shortest way: export ANTHROPIC_API_KEY=... or, for a model on this machine, "
        "add --provider ollama --model NAME.",
    )


def _max_tokens(env: Mapping[str, str]) -> int | None:
    try:
        given = env.get("ANTHROPIC_MAX_TOKENS", "").strip()
        return positive_integer(given) if given else None
    except ArgumentTypeError as error:
        problem = f"ANTHROPIC_MAX_TOKENS: {error}."
        raise AgentError("config_invalid_type", problem, "Correct it, or unset it.") from None


def _settings_file(env: Mapping[str, str]) -> dict[str, str]:
    """The ANTHROPIC_* variables in nanoPyCodeAgent's settings."""
    path = f"{user_home(env)}/.{NANO}/settings.json"
    if not os.path.exists(path):
        return {}
    try:
        settings = load_file(path)
        variables = settings.get("env", {}) if isinstance(settings, dict) else None
        if not isinstance(variables, dict):
            raise ValueError("it and its env must be JSON objects")
    except (OSError, ValueError) as error:
        problem = f"Cannot read {path}: {getattr(error, 'strerror', None) or error}."
        remedy = 'Write it as {"env": {"ANTHROPIC_MODEL": "..."}}, or delete it.'
        raise AgentError("config_unreadable", problem, remedy) from error
    return {
        name: value.strip()
        for name, value in variables.items()
        if name.startswith("ANTHROPIC_") and isinstance(value, str) and value.strip()
    }


def _session(flags: Namespace, cwd: str, env: Mapping[str, str]) -> SessionChoice:
    workspace = workspace_name(None, cwd, env)
    if flags.resume is None and not flags.latest:
        return SessionChoice(workspace)
    from amplifier_agent.store.sessions import find_session_info, list_sessions, sessions_of

    if flags.resume is not None:
        stored = find_session_info(flags.resume, list_sessions(env), workspace)
    elif earlier := sessions_of(cwd, env):
        stored = earlier[0]
    else:
        problem = "This folder has no session to continue."
        raise AgentError("argv_session_unknown", problem, "Leave out --continue to start one.")
    return SessionChoice(stored.workspace, stored.id, "resume")
