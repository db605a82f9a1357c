"""The host config: one JSON file, checked before anything else happens."""

import os
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import MAX_FILE_BYTES, Json, load_file, normalize_keys
from amplifier_agent.core.validation import (
    Boolean,
    ListOf,
    Location,
    OfType,
    ValidationError,
    Validator,
    format_path,
)
from amplifier_agent.core.vendors import VENDORS

CONFIG_VARIABLE = "AMPLIFIER_AGENT_CONFIG"
DEFAULT_PROVIDER = "anthropic"
PROVIDER_NAMES = tuple(VENDORS)
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
APPROVAL_MODES = ("yes", "no", "prompt")

_KEYS = ("provider", "providers", "approval", "mcp", "skills", "debug", "allowProtocolSkew")
_MCP_KEYS = ("configPath", "servers", "verbose_servers", "max_content_size", "server_log_dir")
_OBJECT, _STRING = OfType(dict), OfType(str)
_STRINGS = ListOf(_STRING, max_items=MAX_FILE_BYTES)


class ProviderChoice(NamedTuple):
    module: str = DEFAULT_PROVIDER
    config: Mapping[str, Any] = {}

    def with_settings(self, **settings: Any) -> "ProviderChoice":
        """A copy in which the `settings` that are not None override the config."""
        given = {key: value for key, value in settings.items() if value is not None}
        return self._replace(config={**self.config, **given})


class HostConfig(NamedTuple):
    provider: ProviderChoice = ProviderChoice()
    providers: Mapping[str, ProviderChoice] = {}
    approval_mode: str | None = None
    approval_patterns: tuple[str, ...] = ()
    mcp: Mapping[str, Any] = {}
    skill_folders: tuple[str, ...] = ()
    skill_visibility: Mapping[str, Any] = {}
    raw_payloads: bool = False
    allow_protocol_skew: bool = False
    document: Mapping[str, Any] = {}  # The file as parsed. It may hold keys.
    unknown_approval_keys: tuple[str, ...] = ()  # Hosts send some, so they are not an error.


def config_path(flag: str | None, env: Mapping[str, str]) -> str | None:
    path = flag if flag is not None else env.get(CONFIG_VARIABLE, "").strip() or None
    return path and os.path.expanduser(path)  # No shell has seen a value from a unit or .env file.


def load_config(flag: str | None, env: Mapping[str, str]) -> HostConfig:
    """The file that `--config` or the environment names. No other location is searched."""
    if (path := config_path(flag, env)) is None:
        return HostConfig()
    try:
        document = load_file(path)
    except OSError as error:
        raise AgentError(
            "config_unreadable",
            f"Cannot read the host config {path}: {error.strerror}.",
            f"Check the path given in --config or {CONFIG_VARIABLE}, and the file's permissions.",
        ) from error
    except ValueError as error:
        raise AgentError(
            "config_malformed_json",
            f"The host config {path} is not valid JSON: {error}.",
            "Correct the file. JSON allows no comments, single quotes or trailing commas.",
        ) from error
    return parse_config(document)


def parse_config(document: Any) -> HostConfig:
    root = {} if document is None else document
    if not isinstance(root, dict):
        raise AgentError(
            "config_malformed_json",
            "The host config must be a JSON object.",
            'Write it as {"provider": {"module": "anthropic"}}, for example.',
        )
    try:
        return _read_root(root)
    except ValidationError as error:
        remedy = f"Correct or remove {format_path(error.path)}."
        raise AgentError("config_invalid_type", f"In the host config, {error}.", remedy) from None


def _read_root(root: Json) -> HostConfig:
    _reject_unknown(root, _KEYS, "", "config_unknown_key")
    approval, skills, debug, mcp, served = (
        _get(root, _OBJECT, key) or {}
        for key in ("approval", "skills", "debug", "mcp", "providers")
    )
    approval, mcp = normalize_keys(approval, ("mode", "patterns")), normalize_keys(mcp, _MCP_KEYS)
    _reject_unknown(skills, ("skills", "visibility"), "skills.", "config_invalid_type")
    _reject_unknown(debug, ("rawLlmPayloads",), "debug.", "config_invalid_type")
    _get(mcp, _STRING, "mcp", "configPath")
    if approval.get("mode") not in (None, *APPROVAL_MODES):
        raise ValidationError(("approval", "mode"), 'must be "yes", "no" or "prompt"')
    return HostConfig(
        provider=_provider(root.get("provider")),
        providers={name: _served_provider(name, entry) for name, entry in served.items()},
        approval_mode=approval.get("mode"),
        approval_patterns=tuple(_get(approval, _STRINGS, "approval", "patterns") or ()),
        mcp=mcp,
        skill_folders=tuple(_get(skills, _STRINGS, "skills", "skills") or ()),
        skill_visibility=_get(skills, _OBJECT, "skills", "visibility") or {},
        raw_payloads=_boolean(debug, "debug", "rawLlmPayloads"),
        allow_protocol_skew=_boolean(root, "allowProtocolSkew"),
        document=root,
        unknown_approval_keys=tuple(key for key in approval if key not in ("mode", "patterns")),
    )


def _provider(block: Any) -> ProviderChoice:
    if block is None:
        return ProviderChoice()
    block = normalize_keys(block, ("module", "config")) if isinstance(block, dict) else block
    if not isinstance(block, dict) or not isinstance(block.get("config"), dict | None):
        raise AgentError(
            "config_invalid_provider_module",
            "In the host config, provider and provider.config must be objects.",
            'Write it as {"provider": {"module": "anthropic", "config": {}}}.',
        )
    module = DEFAULT_PROVIDER if block.get("module") is None else block["module"]
    return ProviderChoice(_module(module, "provider.module"), block.get("config") or {})


def _served_provider(name: str, entry: Any) -> ProviderChoice:
    path = ("providers", name)
    _OBJECT.read(entry, Location(path))
    _reject_unknown(entry, ("module", "config"), f"providers.{name}.", "config_unknown_key")
    module = _module(_get(entry, _STRING, *path, "module") or name, f"providers.{name}.module")
    return ProviderChoice(module, _get(entry, _OBJECT, *path, "config") or {})


def _module(name: Any, key: str) -> str:
    if name not in PROVIDER_NAMES:
        raise AgentError(
            "config_invalid_provider_module",
            f"In the host config, {key} is {name!r}, which is not a known provider.",
            f"Use one of: {', '.join(PROVIDER_NAMES)}.",
        )
    return str(name)


def _get(block: Json, validator: Validator, *path: str) -> Any:
    """The validated value under the last key of `path`, or None if it is absent or null."""
    value = block.get(path[-1])
    return None if value is None else validator.read(value, Location(path))


def _boolean(block: Json, *path: str) -> bool:
    """Here null is an error."""
    return Boolean().read(block.get(path[-1], False), Location(path))


def _reject_unknown(block: Json, allowed: Collection[str], prefix: str, code: str) -> None:
    if unknown := [repr(prefix + key) for key in block if key not in allowed]:
        raise AgentError(
            code,
            f"The host config has no key {', '.join(unknown)}.",
            f"Remove or correct it. The keys are: {', '.join(prefix + key for key in allowed)}.",
        )
