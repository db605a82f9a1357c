"""Checks of the host config, credentials, MCP servers and twin backends."""

from amplifier_agent.bundle.locations import configured_skill_folders
from amplifier_agent.cli.doctor.findings import FAIL, INFO, OK, Env, Findings, explain
from amplifier_agent.cli.doctor.storage import temporary_folder
from amplifier_agent.core.config import HostConfig, config_path, load_config
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.paths import HOME_VARIABLE, working_directory


def host_config(env: Env) -> Findings:
    config = load_config(None, env)
    path = config_path(None, env)
    yield (OK, f"{path} is valid") if path else (INFO, "none is named, so the defaults apply")
    for problem in configured_skill_folders(config, env)[1]:
        yield INFO, explain(problem)


def credentials(env: Env) -> Findings:
    """Images are built without keys, so a missing one is no failure. No provider is contacted."""
    from amplifier_agent.providers.auth.credentials import all_credentials
    from amplifier_agent.providers.endpoint import resolve_endpoint

    choice, found = _config(env).provider, all_credentials(env)
    try:
        yield OK, f"turns will use {resolve_endpoint(choice, env).origin} (not contacted)"
    except AgentError as error:
        chosen = next(access for access in found if access.vendor.name == choice.module)
        missing = error.code == "provider_not_configured" and not chosen.resolvable
        yield INFO if missing else FAIL, explain(error)
    if others := [a.vendor.name for a in found if a.resolvable and a.vendor.name != choice.module]:
        yield INFO, f"also set up: {', '.join(others)}"
    for warning in dict.fromkeys(access.warning for access in found if access.warning):
        yield INFO, warning


def mcp(env: Env) -> Findings:
    from amplifier_agent.engine.secrets import without_key
    from amplifier_agent.mcp.check import check_mcp
    from amplifier_agent.providers.endpoint import resolve_endpoint

    config = _config(env)
    try:
        child_env = without_key(env, resolve_endpoint(config.provider, env))
    except AgentError:
        child_env = dict(env)
    marks = {"ok": OK, "info": INFO, "fail": FAIL}
    for status, text in check_mcp(config, working_directory(None, env), child_env):
        yield marks[status], text


def twins(env: Env) -> Findings:
    """Turns need no twin, so a backend that cannot work is no failure."""
    from amplifier_agent.twin.availability import check_backends, check_sandboxes

    try:
        with temporary_folder("state", env) as home:
            env = {**env, HOME_VARIABLE: home}
            backends = check_backends(env) + check_sandboxes(env)
    except AgentError as error:
        yield INFO, f"not tried. {error.message}"
        return
    for backend, works, detail in backends:
        yield OK if works else INFO, f"{backend}: {detail}"


def _config(env: Env) -> HostConfig:
    try:
        return load_config(None, env)
    except AgentError:  # `host_config` reports it.
        return HostConfig()
