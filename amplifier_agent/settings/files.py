"""Reading settings files, and combining those that are in force."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from amplifier_agent.bundle.locations import (
    MCP_FILE,
    SettingsChoice,
    SettingsSource,
    require_inside,
    settings_sources,
)
from amplifier_agent.core.config import DEFAULT_PROVIDER, PROVIDER_NAMES, HostConfig, ProviderChoice
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Warned
from amplifier_agent.core.jsonio import MAX_FILE_BYTES, Json, load_commented_file, normalize_keys
from amplifier_agent.environments.base import is_inside
from amplifier_agent.mcp.files import CONFIG_VARIABLE, McpFile
from amplifier_agent.settings.hook_config import EVENTS, HookCommand, read_hooks
from amplifier_agent.settings.permissions import Permissions
from amplifier_agent.settings.project_record import ProjectRecord
from amplifier_agent.settings.rules import ACTIONS, Action, Folders, Rule, parse_rule, split_rules

_KEYS = ("permissions", "hooks", "disableAllHooks", "provider", "model")
_MISPLACED_KEYS = {key.lower() for key in (*ACTIONS, *EVENTS, "permission", "hook")}
_CLAUDE_PERMISSION_KEYS = ("additionalDirectories", "defaultMode", "disableBypassPermissionsMode")
# Claude Code's settings that a user may rely on for safety, with what to use here.
_UNSUPPORTED_GUARDS = {
    "env": "set the variables in your shell",
    "sandbox": "use --sandbox",
    "permissions.defaultMode": "use --mode plan or -n",
    "permissions.disableBypassPermissionsMode": "use ask or deny rules",
}
_CLAUDE_MODELS = ("best", "default", "fable", "haiku", "opus", "opusplan", "sonnet")


@dataclass
class SettingsFile:
    path: str
    digest: str = ""  # Of the parts that we use, so that other edits need no new trust.
    rules: list[tuple[Action, Rule]] = field(default_factory=list)
    hooks: list[HookCommand] = field(default_factory=list)
    provider: str = ""
    model: str = ""
    warnings: list[str] = field(default_factory=list)
    ignored_keys: list[str] = field(default_factory=list)

    @property
    def is_mcp_file(self) -> bool:
        return os.path.basename(self.path) == MCP_FILE

    def describe(self) -> Iterator[str]:
        """All that it would do, for a person to review."""
        if self.is_mcp_file:
            yield "MCP servers, each of which needs approval to start"
        for action in ACTIONS:
            if texts := [rule.text for own, rule in self.rules if own == action]:
                yield f"{action}: {', '.join(texts)}"
        for hook in self.hooks:
            yield f"{hook.event} runs: {hook.command}"
        if self.provider:
            yield f"model: {self.provider} {self.model}".strip()


class Settings:
    """Raises `AgentError` for a mistake in a flag, or in a file that needs no trust."""

    def __init__(self, choice: SettingsChoice, cwd: str, env: Mapping[str, str]) -> None:
        self.folders = Folders.of(cwd, env)
        self.record = ProjectRecord(cwd, env)
        self.in_force: list[SettingsFile] = []  # Later ones take precedence.
        self.untrusted: list[SettingsFile] = []
        self.unreadable: dict[str, str] = {}  # A project's files, each with the reason.
        approved = self.record.read() if choice.discover else {}
        for source in settings_sources(choice, cwd, env):
            self._add_file(source, approved.get("trusted", {}))
        self.remembered = self._rules_from(self.record.path, "allow", approved.get("allow", ()))
        self.in_force.append(self.remembered)
        flags: dict[Action, tuple[str, ...]] = {"allow": choice.allow, "deny": choice.deny}
        for action, lists in flags.items():
            texts = (text for one in lists for text in split_rules(one) or [one])
            self.in_force.append(self._rules_from(f"--{action}", action, texts))
        rules = (rule for file in self.in_force for rule in file.rules)
        self.permissions = Permissions(self.folders, rules)
        self.hooks = [hook for file in self.in_force for hook in file.hooks]

    def _add_file(self, source: SettingsSource, trusted: Mapping[str, str]) -> None:
        try:
            file = _read(source, self.folders)
        except (OSError, ValueError) as error:
            reason = str(getattr(error, "strerror", None) or error)
            if not source.needs_trust:
                problem = f"Cannot use the settings in {source.path}: {reason}."
                remedy = "Correct the file or its path. It must hold one JSON object."
                raise AgentError("config_unreadable", problem, remedy) from error
            self.unreadable[source.path] = reason
            return
        is_trusted = not source.needs_trust or trusted.get(file.path) == file.digest
        (self.in_force if is_trusted or not any(file.describe()) else self.untrusted).append(file)

    def _rules_from(self, origin: str, action: Action, texts: Iterable[str]) -> SettingsFile:
        file = SettingsFile(origin)
        for text in texts:
            try:
                file.rules.append((action, parse_rule(text, self.folders, action)))
            except ValueError as error:
                problem = f"The rule {text[:200]!r} of {origin} is invalid: {error}."
                raise AgentError("argv_rule_invalid", problem, "Correct or remove it.") from None
        return file

    def describe_untrusted(self) -> str:
        """For a person to review before they `trust` them."""
        lines = ["This project has settings that are new or have changed:"]
        for file in self.untrusted:
            lines.append(f"  {os.path.relpath(file.path, self.folders.cwd)}")
            lines += (f"    {line}".replace("\n", "\n      ") for line in file.describe())
        return "\n".join(lines)

    def trust(self, files: Iterable[SettingsFile]) -> None:
        """For sessions that open from now on, as long as the files keep this content."""
        self.record.add(trusted={file.path: file.digest for file in files})

    def skip_named(self, mcp_files: Iterable[McpFile]) -> None:
        """A `.mcp.json` that the user named as the MCP file is in force without further trust."""
        named = {os.path.realpath(file.path) for file in mcp_files if file.trusted}
        self.untrusted = [f for f in self.untrusted if os.path.realpath(f.path) not in named]

    def warnings(self, extra_tools: Iterable[str] = ()) -> Iterator[Warned]:
        if self.untrusted:
            names = ", ".join(os.path.relpath(f.path, self.folders.cwd) for f in self.untrusted)
            pronoun = "it" if len(self.untrusted) == 1 else "them"
            ways = {CONFIG_VARIABLE if f.is_mcp_file else "--settings" for f in self.untrusted}
            advice = (
                f"To trust {pronoun}, start `amplifier-agent code` in a terminal, "
                f"or name a file with {' or '.join(sorted(ways))}."
            )
            yield Warned("settings_untrusted", f"Not in force: the project's {names}. {advice}")
        for path, reason in self.unreadable.items():
            yield Warned("settings_invalid", f"Not in force: {path}, as {reason}.")
        tools = list(extra_tools)
        for file in self.in_force:
            unknown = [
                f"the rule {rule.text} names no known tool"
                for action, rule in file.rules
                if action != "allow" and not rule.names_known_tool
                if not any(map(rule.covers_tool, tools))
            ]
            lists = [
                f"the rule {rule.text} is read as one pattern: write a rule for each"
                for action, rule in file.rules
                if action != "allow" and rule.looks_like_list
            ]
            matchers = [problem for hook in file.hooks for problem in hook.matcher_problems(tools)]
            for problem in dict.fromkeys([*file.warnings, *unknown, *lists, *matchers]):
                yield Warned("settings_invalid", f"In {file.path}, {problem}.")

    def mcp_files(self) -> list[str]:
        """The project's `.mcp.json` files that still hold what the user trusted."""
        files = (file for file in self.in_force if file.is_mcp_file)
        return [file.path for file in files if _is_unchanged(file)]

    def with_default_provider(self, config: HostConfig) -> HostConfig:
        """A provider in the host config takes precedence."""
        file = next((file for file in reversed(self.in_force) if file.provider), None)
        if not file or config.document.get("provider") is not None:
            return config
        configured = (one for one in config.providers.values() if one.module == file.provider)
        choice = next(configured, ProviderChoice(file.provider))
        return config._replace(
            provider=choice.with_settings(default_model=file.model or None),
            document={**config.document, "provider": {"module": file.provider}},
        )


def _read(source: SettingsSource, session: Folders) -> SettingsFile:
    """Raises `OSError`, or `ValueError` with what is wrong."""
    file = SettingsFile(source.path)
    if source.needs_trust:
        require_inside(source.path, session.project)
        if not os.path.isfile(source.path):
            raise ValueError("it is not a file")
    if file.is_mcp_file:
        file.digest = _digest_of_file(file.path)
        return file

    def make_object(pairs: list[tuple[str, Any]]) -> Json:
        repeated = (key for key, count in Counter(key for key, _ in pairs).items() if count > 1)
        file.warnings += (f"{key!r} occurs twice, and only the last counts" for key in repeated)
        return dict(pairs)

    document = load_commented_file(source.path, make_object)
    if not isinstance(document, dict):
        raise ValueError("it is not a JSON object")
    document = normalize_keys(document, _KEYS)
    used = {key: document[key] for key in _KEYS if document.get(key) is not None}
    file.digest = hashlib.sha256(json.dumps(used, sort_keys=True).encode()).hexdigest()
    file.ignored_keys = [key for key in document if key not in (*_KEYS, "$schema")]
    for key in filter(lambda key: key.lower() in _MISPLACED_KEYS, file.ignored_keys):
        file.warnings.append(f'{key} does nothing: rules go in "permissions", hooks in "hooks"')
    folders = (
        session._replace(cwd=source.folder, project=source.folder) if source.folder else session
    )
    _read_permissions(used.get("permissions", {}), folders, file)
    if used.get("disableAllHooks") is not True:
        is_from_project = is_inside(os.path.realpath(source.path), session.project)
        block = used.get("hooks", {})
        file.hooks += read_hooks(block, folders, is_from_project, file.warnings.append)
    if os.path.basename(os.path.dirname(source.path)) == ".claude":  # Its model is Claude Code's.
        file.ignored_keys += sorted(used.keys() & {"provider", "model"})
    else:
        _read_model(used, file)
    for key in filter(_UNSUPPORTED_GUARDS.__contains__, file.ignored_keys):
        value = document.get(key) or used.get("permissions", {}).get(key.partition(".")[2])
        if value and value not in ("default", "acceptEdits", "auto", "bypassPermissions"):
            file.warnings.append(f"{key} does nothing: {_UNSUPPORTED_GUARDS[key]}")
    return file


def _read_permissions(block: Any, folders: Folders, file: SettingsFile) -> None:
    """A restriction that cannot be read is an error, since skipping it would allow more."""
    if not isinstance(block, dict):
        raise ValueError("permissions must be an object with the lists allow, ask and deny")
    block = normalize_keys(block, ACTIONS)
    for key in block:
        if key in _CLAUDE_PERMISSION_KEYS:
            file.ignored_keys.append(f"permissions.{key}")
        elif key not in ACTIONS:
            file.warnings.append(f"permissions.{key} does nothing: the lists are allow, ask, deny")
    for action in ACTIONS:
        texts = block.get(action) or []
        for text in texts if isinstance(texts, list) else [texts]:
            try:
                if not isinstance(text, str):
                    raise ValueError("it must be a string")
                file.rules += [(action, parse_rule(t, folders, action)) for t in split_rules(text)]
            except ValueError as error:
                problem = f"the {action} rule {str(text)[:200]!r} is invalid: {error}"
                if action != "allow":
                    raise ValueError(problem) from None
                file.warnings.append(problem)


def _read_model(used: Json, file: SettingsFile) -> None:
    provider, model = used.get("provider", ""), used.get("model", "")
    if not isinstance(provider, str) or not isinstance(model, str):
        raise ValueError("provider and model must be strings")
    provider, model = provider.strip().lower(), model.strip()
    if provider and provider not in PROVIDER_NAMES:
        raise ValueError(f"the provider {provider!r} is not one of {', '.join(PROVIDER_NAMES)}")
    if not provider and model.removesuffix("[1m]").lower() in _CLAUDE_MODELS:
        file.warnings.append(f"the model {model!r} was ignored: give a model's full name")
    elif provider or model:
        file.provider, file.model = provider or DEFAULT_PROVIDER, model


def _digest_of_file(path: str) -> str:
    with open(path, "rb") as opened:
        return hashlib.sha256(opened.read(MAX_FILE_BYTES + 1)).hexdigest()


def _is_unchanged(file: SettingsFile) -> bool:
    try:
        return os.path.isfile(file.path) and _digest_of_file(file.path) == file.digest
    except OSError:
        return False
