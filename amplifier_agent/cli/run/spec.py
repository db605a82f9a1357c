"""From the flags of `run` to a prompt and a session spec."""

import sys
from argparse import Namespace
from collections.abc import Mapping

from amplifier_agent.app import SessionSpec, with_default_provider
from amplifier_agent.bundle.locations import SettingsChoice
from amplifier_agent.core.config import HostConfig, load_config
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.paths import working_directory
from amplifier_agent.protocol.version import SDK_VERSION, protocol_version
from amplifier_agent.store.session import SessionChoice, Start
from amplifier_agent.store.workspaces import workspace_name

MAX_PROMPT_BYTES = 32 << 20


def build_spec(flags: Namespace, env: Mapping[str, str]) -> SessionSpec:
    config = load_config(flags.config, env)
    _check_protocol(flags.protocol_version, config)
    approval = _approval(flags, config)
    cwd = working_directory(flags.cwd, env)
    config = with_default_provider(config, SettingsChoice(), cwd, env)
    start: Start = "resume" if flags.resume else "fresh" if flags.fresh else "new"
    store = SessionChoice(workspace_name(flags.workspace, cwd, env), flags.session_id, start)
    return SessionSpec(cwd, config, approval, store, flags.mode)


def read_prompt(flags: Namespace) -> str:
    if flags.prompt_file is None:
        return str(flags.prompt)
    if flags.prompt is not None:
        raise AgentError(
            "argv_prompt_conflict", "Both PROMPT and --prompt-file were given.", "Give only one."
        )
    try:
        with open(flags.prompt_file, "rb") as file:
            data = file.read(MAX_PROMPT_BYTES + 1)
        if len(data) <= MAX_PROMPT_BYTES:
            return data.decode()
        reason = f"it is larger than the limit of {MAX_PROMPT_BYTES >> 20} MiB"
    except OSError as error:
        reason = str(error.strerror)
    except UnicodeDecodeError as error:
        reason = f"byte {error.start} is not UTF-8"
    raise AgentError(
        "argv_prompt_file_unreadable",
        f"Cannot read the prompt file {flags.prompt_file}: {reason}.",
        "Name a readable file that is saved as UTF-8.",
    )


def _check_protocol(wanted: str | None, config: HostConfig) -> None:
    if wanted not in (None, protocol_version()) and not config.allow_protocol_skew:
        setting = f"AMPLIFIER_AGENT_PROTOCOL_VERSION={SDK_VERSION}"
        remedy = f"For Microsoft's published SDKs, set {setting}. Otherwise update"
        if protocol_version() == SDK_VERSION:
            remedy = f"Remove {setting} from the environment, update"
        raise AgentError(
            "protocol_version_mismatch",
            f"The caller speaks protocol {wanted!r}, and this engine {protocol_version()}.",
            f'{remedy} the older of the two, or set "allowProtocolSkew": true in the host config.',
        )


def _approval(flags: Namespace, config: HostConfig) -> str:
    if mode := "yes" if flags.yes else "no" if flags.no else config.approval_mode:
        return mode
    if sys.stdin.isatty():
        return "prompt"
    raise AgentError(
        "approval_unconfigured",
        "There is no approval policy, and no terminal to ask on.",
        "Pass -y to approve tool calls or -n to decline them, or set approval.mode in the config.",
    )
