"""`code --explain`: the files that a session would load, and those that it would skip."""

import os
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping

from amplifier_agent.bundle.agents import find_agents
from amplifier_agent.bundle.locations import Listed, listing, project_folders, require_inside
from amplifier_agent.bundle.modes import list_modes
from amplifier_agent.bundle.skills import Skills
from amplifier_agent.cli.code.settings import settings_choice
from amplifier_agent.core.config import config_path, load_config
from amplifier_agent.core.events import Event, Warned
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.paths import expand_user, working_directory
from amplifier_agent.core.text import printable
from amplifier_agent.engine.instructions import FILE_NAMES, InstructionLoader
from amplifier_agent.mcp.files import McpFile, mcp_files
from amplifier_agent.settings.files import Settings, SettingsFile
from amplifier_agent.tools.search.walk import FileWalker

_INSTRUCTIONS = "move its text to AGENTS.md, or import it there with @"
_OWN_INSTRUCTIONS = "import it with @ in ~/.amplifier-agent/AGENTS.md"
# Other agents' files, with what to do about each.
_NEVER_READ = {
    "~/.claude/settings.json": "name it with --settings, or copy it to ~/.amplifier-agent",
    "~/.claude/CLAUDE.md": _OWN_INSTRUCTIONS,
    "~/.codex/AGENTS.md": _OWN_INSTRUCTIONS,
    "~/.codex/hooks.json": "name it with --settings",
    "~/.codex/config.toml": "see docs/coming-from.md",
    "CLAUDE.local.md": _INSTRUCTIONS,
    "AGENTS.override.md": _INSTRUCTIONS,
    "GEMINI.md": _INSTRUCTIONS,
    ".claude/rules": _INSTRUCTIONS,
    ".codex/hooks.json": "name it with --settings",
    ".codex/config.toml": "see docs/coming-from.md",
    ".codex/rules": "write them as permissions in .amplifier/settings.json",
}


def explain(flags: Namespace) -> int:
    env, cwd = os.environ, working_directory(None, os.environ)
    config, settings = load_config(flags.config, env), Settings(settings_choice(flags), cwd, env)
    warnings: list[Event] = []
    approval = "no" if flags.no else "yes" if flags.yes else config.approval_mode or ""
    loader = InstructionLoader(cwd, env, approval, settings.permissions, warnings.append)
    skills = Skills(config, cwd, env, warnings.append).by_precedence()
    servers = mcp_files(config.mcp, cwd, env, settings.mcp_files())
    settings.skip_named(servers)

    def section(title: str, lines: Iterable[str]) -> None:
        rows = [*lines, *dict.fromkeys(w.message for w in warnings if isinstance(w, Warned))]
        warnings.clear()
        print(printable("\n  ".join([title, *(rows or ["None."])])))

    if path := config_path(flags.config, env):
        section("Host config", [f"Loaded {path}"])
    section("Settings", _settings(settings))
    section("Instructions", _instructions(loader))
    section("Skills and commands", _definitions(skills))
    section("Sub-agents", _definitions(find_agents(cwd, env, warnings.append)))
    section("Modes", _entries(list_modes(cwd, env, warnings.append)))
    section("MCP servers", map(_mcp_file, servers))
    section("Files of other agents", _never_read(cwd, env))
    return 0


def _settings(settings: Settings) -> Iterator[str]:
    for file in settings.in_force:
        if file.digest or file.rules:
            yield f"Loaded {file.path}"
            yield from _details(file)
    for file in settings.untrusted:
        yield f"Skipped {file.path}: not trusted. `code` asks when it starts in a terminal."
        yield from _details(file)
    for path, reason in settings.unreadable.items():
        yield f"Skipped {path}: {reason}."


def _details(file: SettingsFile) -> Iterator[str]:
    ignored = [f"ignored: {', '.join(file.ignored_keys)}"] if file.ignored_keys else []
    for line in (*file.describe(), *dict.fromkeys(file.warnings), *ignored):
        yield f"  {line}".replace("\n", "\n      ")


def _instructions(loader: InstructionLoader) -> Iterator[str]:
    loader.at_start()
    at_start = list(loader.reader.loaded.values())
    yield from (f"Loaded {path}" for path in at_start)
    walker = FileWalker(loader.folders[0], loader.folders[-1])
    found = (one for one in walker.folders([], links=True) if set(FILE_NAMES) & set(one.names))
    folders = {os.path.dirname(one.path).removesuffix("/.claude") for one in found}
    for folder in sorted({*loader.folders, *folders}):
        list(loader.down_to(folder))
    for path in list(loader.reader.loaded.values())[len(at_start) :]:
        yield f"Loaded when the model first works in its folder: {path}"
    for folder in sorted({*loader.folders, *folders}):
        paths = [path for name in FILE_NAMES if os.path.exists(path := f"{folder}/{name}")]
        for path in paths[1:]:
            if os.path.realpath(path) not in loader.reader.loaded:
                yield f"Skipped {path}: {os.path.basename(paths[0])} takes precedence."


def _mcp_file(file: McpFile) -> str:
    try:
        require_inside(file.path, file.project)
    except ValueError as error:
        return f"Skipped {file.path}: {error}."
    return f"Loaded {file.path}{'' if file.trusted else ': its servers need approval to start'}"


def _definitions(by_precedence: Iterable[Listed]) -> Iterator[str]:
    yield from _entries(listing(by_precedence))


def _entries(entries: Iterable[Json]) -> Iterator[str]:
    for entry in entries:
        if os.path.isabs(source := entry["source"]):  # Else it is built in.
            yield f"Loaded {source} as {entry['name']}"
        for other in entry["shadowed"]:
            yield f"Skipped {other['source']}: {source} has the same name."


def _never_read(cwd: str, env: Mapping[str, str]) -> Iterator[str]:
    projects = project_folders(cwd, env)
    for name, advice in _NEVER_READ.items():
        paths = {os.path.join(folder, expand_user(name, env)) for folder in projects}
        for path in sorted(filter(os.path.exists, paths)):
            yield f"Not read by default: {path}; {advice}."
