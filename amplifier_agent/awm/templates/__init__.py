"""The templates that `init` applies. Their texts are the data files beside this module."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from amplifier_agent.awm.settings import AwmSettings
from amplifier_agent.awm.templates.targets import (
    HookSettings,
    TemplateConflict,
    TemplateFile,
    TemplateTarget,
    YamlEntries,
    read_text,
    write_text,
)
from amplifier_agent.core.jsonio import Json

_EDITS = "Edit|MultiEdit|Write|NotebookEdit"
_CLAUDE_HOOKS = {
    "session-context": ("SessionStart", ""),
    "receipt-guard": ("PreToolUse", _EDITS),
    "receipt-mark": ("PostToolUse", "Bash|mcp__.*awm.*"),
    "edit-state": ("PostToolUse", _EDITS),
    "stop-guard": ("Stop", ""),
}
_CODEX_HOOKS = {
    "session-context": ("SessionStart", ""),
    "prompt-guard": ("UserPromptSubmit", ""),
    "stop-guard": ("Stop", ""),
}


class Template(NamedTuple):
    summary: str
    files: Sequence[TemplateTarget]
    next_step: str = ""

    def targets(self, settings: AwmSettings) -> dict[str, bool]:
        """Each file, and whether the project has it."""
        found = {}
        for target in self.files:
            path = os.path.join(settings.root, target.location({}))
            text = read_text(path) if settings.may_access(path) and os.path.isfile(path) else None
            found[target.location({})] = text is not None and target.installed(text)
        return found

    def apply(self, settings: AwmSettings, locations: Mapping[str, str]) -> Json:
        report: dict[str, list[Any]] = {}
        for target in self.files:
            name = target.location(locations)
            try:
                report.setdefault(_write(target, settings, name), []).append(name)
            except TemplateConflict as conflict:
                skipped = {"path": name, "reason": str(conflict)}
                report.setdefault("skipped_conflicts", []).append(skipped)
        return report


def _write(target: TemplateTarget, settings: AwmSettings, name: str) -> str:
    path = os.path.join(settings.root, name)
    if not settings.may_access(path):
        raise TemplateConflict("the path leads outside the project or into .git")
    if os.path.lexists(path) and not os.path.isfile(path):
        raise TemplateConflict("something that is not a file is in its place")
    old = read_text(path)
    if (new := target.update(old)) == old:
        return "unchanged"
    write_text(path, new)
    return "created" if old is None else "updated"


def _hooks(
    settings: str, root: str, script: str, hooks: Mapping[str, tuple[str, str]]
) -> list[TemplateTarget]:
    """`root` is how the harness's shell finds the project."""
    paths = {name: f"{os.path.dirname(settings)}/hooks/awm-{name}.sh" for name in hooks}
    entries = [(*hooks[name], f'"{root}"/{path}') for name, path in paths.items()]
    scripts = [TemplateFile(path, script, {"hook": name}) for name, path in paths.items()]
    return [HookSettings(settings, entries), *scripts]


def _pack(folder: str, example: str, readme: str) -> list[TemplateTarget]:
    return [
        TemplateFile(f"{folder}/awm-broker/README.md", readme),
        TemplateFile(f"{folder}/awm-broker/{example}", "work-loop.md"),
    ]


def _checks(language: str, snippet: str) -> Template:
    return Template(f"Checks for {language}", [YamlEntries("tests", ("smoke", snippet))])


ALIASES = {"claude-receipt-guard": "claude-hooks"}

TEMPLATES = {
    "claude-command-pack": Template(
        "Slash commands for Claude Code",
        [
            *(
                TemplateFile(f".claude/commands/awm-{name}.md", f"commands/{name}.md")
                for name in ("context", "work", "verify", "review", "done")
            ),
            *_pack(".claude", "CLAUDE.md", "claude-readme.md"),
        ],
    ),
    "claude-hooks": Template(
        "Hooks that keep Claude Code from editing before context and stopping before done",
        _hooks(".claude/settings.json", "$CLAUDE_PROJECT_DIR", "claude-hook.sh", _CLAUDE_HOOKS),
    ),
    "codex-hooks": Template(
        "Hooks that remind Codex of the loop and keep it from stopping before done",
        [
            TemplateFile(".codex/config.toml", "codex-config.toml"),
            TemplateFile(".codex/hooks/awm-common.sh", "find-awm.sh"),
            *_hooks(
                ".codex/hooks.json",
                "$(git rev-parse --show-toplevel 2>/dev/null || pwd)",
                "codex-hook.sh",
                _CODEX_HOOKS,
            ),
        ],
        "Codex runs a project's hooks only after you have reviewed and trusted them there.",
    ),
    "codex-pack": Template(
        "Instructions for Codex", _pack(".codex", "AGENTS.example.md", "codex-readme.md")
    ),
    "detailed-planning-enforcement": Template(
        "Staged plans for features, and a check that holds them to it",
        [
            TemplateFile("docs/feature-plans.md", "feature-plans.md"),
            TemplateFile("scripts/awm-feature-plan-validate.py", "validate_plan.py"),
            YamlEntries("rules", ("starter", "planning")),
            YamlEntries("tests", ("smoke", "generic", "planning")),
        ],
    ),
    "git-hooks-precommit": Template(
        "A pre-commit hook that runs the checks which the staged files select",
        [TemplateFile(".githooks/pre-commit", "pre-commit.sh")],
        "Turn the pre-commit hook on with `git config core.hooksPath .githooks`.",
    ),
    "opencode-pack": Template(
        "Instructions for OpenCode", _pack(".opencode", "AGENTS.example.md", "opencode-readme.md")
    ),
    "starter-contract": Template(
        "Instructions for any agent, and first rules",
        [
            TemplateFile("AGENTS.md", "agents-entry.md"),
            TemplateFile("CLAUDE.md", "claude-entry.md"),
            TemplateFile(".awm/awm-work-loop.md", "work-loop.md"),
            YamlEntries("rules", ("starter",)),
        ],
    ),
    "verify-generic": _checks("any git repository", "generic"),
    "verify-go": _checks("Go", "go"),
    "verify-python": _checks("Python", "python"),
    "verify-rust": _checks("Rust", "rust"),
    "verify-ts": _checks("TypeScript", "ts"),
}
