"""Joins the engine, environments and checks. Every front end starts here."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any

from amplifier_agent.bundle.locations import SettingsChoice, approvals_path, settings_sources
from amplifier_agent.checks.options import CheckOptions
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.config import HostConfig, ProviderChoice
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Listener, Warned
from amplifier_agent.core.frozen import replace
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import Message
from amplifier_agent.engine.approval import Approver
from amplifier_agent.engine.event_log import EventLog
from amplifier_agent.engine.hooks import Hook
from amplifier_agent.engine.instructions import SubfolderInstructions
from amplifier_agent.engine.runtime import Runtime
from amplifier_agent.engine.session import AgentSession
from amplifier_agent.engine.spec import EngineSpec
from amplifier_agent.engine.turn import TurnResult
from amplifier_agent.environments import restore_after_kill
from amplifier_agent.mcp.files import mcp_files
from amplifier_agent.store.session import SessionChoice
from amplifier_agent.store.workspaces import workspaces_folder
from amplifier_agent.tools.base import Tool

if TYPE_CHECKING:
    from amplifier_agent.checks.patch_applier import ConfirmPatch
    from amplifier_agent.settings.files import Settings


class SessionSpec(EngineSpec):
    """Plain data. Variables and callbacks stay out of it, so another process can open it too."""

    checks: CheckOptions = CheckOptions()
    output_schema: Json | bool | None = None

    def to_json(self) -> Json:
        """Includes any key that the host config holds."""
        return {name: _to_json(value) for name, value in vars(self).items()}

    @staticmethod
    def from_json(record: Json) -> "SessionSpec":
        config = dict(record["config"])
        config["provider"] = ProviderChoice(**config["provider"])
        config["providers"] = {k: ProviderChoice(**v) for k, v in config["providers"].items()}
        decoded: Json = {
            "config": HostConfig(**_with_tuples(config)),
            "store": record["store"] and SessionChoice(**record["store"]),
            "max_cost": record["max_cost"] and Decimal(record["max_cost"]),
            "checks": CheckOptions(**_with_tuples(record["checks"])),
            "settings": SettingsChoice(**_with_tuples(record["settings"])),
        }
        return SessionSpec(**record | decoded)


def run_task(
    spec: SessionSpec,
    env: Mapping[str, str],
    prompt: Message,
    listener: Listener = lambda entry: None,
    *,
    approver: Approver | None = None,
    tools: Sequence[Tool] = (),
    cancel: CancelToken | None = None,
) -> TurnResult:
    """One turn in a session of its own, or one for each attempt. Raises only if none started."""
    options, cancel = spec.checks.with_variables(env), cancel or CancelToken()
    opening = partial(open_session, env=env, tools=tools)
    if options.attempts == 1:
        with opening(spec, listener=listener, approver=approver, cancel=cancel) as session:
            return session.run(prompt, cancel)
    from amplifier_agent.checks.attempts import Attempt, Attempts

    def open_attempt(attempt: Attempt) -> AgentSession:
        return opening(
            replace(spec, config=spec.config._replace(provider=attempt.provider)),
            listener=attempt.listen,
            approver=attempt.approver,
            cancel=attempt.cancel,
            attempt=attempt,
        )

    return Attempts(spec, options, env, listener, approver, open_attempt).run(prompt, cancel)


def refuse_attempts(options: CheckOptions) -> None:
    if options.attempts != 1:
        message = "Attempts need a single task, and do not work in a conversation."
        remedy = "Give `code` a task with -p, or unset AMPLIFIER_AGENT_ATTEMPTS."
        raise AgentError("config_invalid_type", message, remedy)


def open_session(
    spec: SessionSpec,
    env: Mapping[str, str],
    listener: Listener = lambda entry: None,
    *,
    approver: Approver | None = None,
    hooks: Sequence[Hook] = (),
    tools: Sequence[Tool] = (),
    secrets: Sequence[str] = (),
    confirm_patch: "ConfirmPatch | None" = None,
    cancel: CancelToken | None = None,
    attempt: Hook | None = None,
) -> AgentSession:
    """Raises `AgentError` if no turn could run, and has then changed no stored state.

    `secrets` are redacted like the provider's key. `confirm_patch` gets a sandbox's patch and
    decides whether it is applied. `cancel` stops the opening itself, such as a twin's launch.
    `attempt` is for `run_task`.
    """
    options = spec.checks.with_variables(env)
    if not attempt:
        refuse_attempts(options)
    if options.isolates:
        spec = replace(spec, outside_tools=spec.outside_tools and options.outside_tools)
    hooks = [*hooks, SubfolderInstructions()]
    settings = load_settings(spec.settings, spec.cwd, env)
    own_hooks = [hook for hook in settings.hooks if not hook.is_from_project] if settings else []
    if own_hooks and options.isolation == "landlock":
        raise AgentError(
            "config_invalid_type",
            f"With --isolation landlock, the {own_hooks[0].label} would run unconfined among the "
            "model's files.",
            "Move it to the project's settings, whose hooks run inside the sandbox.",
        )
    if spec.output_schema is not None:
        from amplifier_agent.checks.output_schema import OutputSchemaHook

        hooks.append(OutputSchemaHook(spec.output_schema))
    _refuse_to_delete_half_applied(spec.store, env)
    with ExitStack() as on_failure:
        resources = on_failure.enter_context(ExitStack())
        runtime = Runtime(spec, env, EventLog(listener), resources, approver, secrets, settings)
        for key in spec.config.unknown_approval_keys:
            problem = f"In the host config, approval.{key} does nothing."
            runtime.log.emit(Warned("config_unknown_key", f"{problem} Use mode or patterns."))
        if settings:
            settings.skip_named(mcp_files(spec.config.mcp, spec.cwd, env))
        for warning in settings.warnings(tool.spec.name for tool in tools) if settings else ():
            runtime.log.emit(warning)
        for message in restore_after_kill(env):
            runtime.log.emit(Warned("project_restored", message))
        if options.is_checked:
            from amplifier_agent.checks.checked_run import CheckedRun

            hooks.append(CheckedRun(runtime, options, confirm_patch, cancel or CancelToken()))
        is_offline_sandbox = options.sandbox and not (
            options.twin or options.network or options.allow_hosts or runtime.restore_project
        )
        runtime.is_contained = is_offline_sandbox and confirm_patch is not None
        if settings and settings.hooks:
            from amplifier_agent.engine.command_hooks import CommandHooks

            hooks.insert(0, CommandHooks(runtime, settings))  # The checks judge what they change.
        session = AgentSession(runtime, [*hooks, attempt] if attempt else hooks, tools)
        on_failure.pop_all()
        return session


def load_settings(choice: SettingsChoice, cwd: str, env: Mapping[str, str]) -> "Settings | None":
    """None if there are none. A front end may ask the user to `trust` the `untrusted` files."""
    has_approvals = choice.discover and os.path.exists(approvals_path(cwd, env))
    if not (choice.allow or choice.deny or has_approvals or settings_sources(choice, cwd, env)):
        return None
    from amplifier_agent.settings.files import Settings

    return Settings(choice, cwd, env)


def with_default_provider(
    config: HostConfig, choice: SettingsChoice, cwd: str, env: Mapping[str, str]
) -> HostConfig:
    """`config` with the provider and model of the settings, unless it has a provider itself."""
    settings = load_settings(choice, cwd, env)
    return settings.with_default_provider(config) if settings else config


def _refuse_to_delete_half_applied(store: SessionChoice | None, env: Mapping[str, str]) -> None:
    if store and store.start == "fresh":
        folder = f"{workspaces_folder(env)}/{store.workspace}/sessions/{store.id}"
        if os.path.isdir(f"{folder}/patches"):
            from amplifier_agent.environments.patches.patch import refuse_half_applied

            refuse_half_applied(folder)


def _to_json(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {key: _to_json(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_to_json, value))
    return str(value) if isinstance(value, Decimal) else value


def _with_tuples(fields: Json) -> Json:
    return {name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}
