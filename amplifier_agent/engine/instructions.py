"""Instruction files, such as AGENTS.md."""

import os

from amplifier_agent.core.errors import describe_os_error
from amplifier_agent.core.events import Emit, Warned
from amplifier_agent.core.text import truncate_middle
from amplifier_agent.engine.runtime import TurnContext
from amplifier_agent.environments.base import Environment, is_inside
from amplifier_agent.environments.local import LocalEnvironment

MAX_RULES_BYTES = 64_000
_NAMES = ("AGENTS.md", "agents.md", "Agents.md", "AGENTS.MD")


def instruction_sections(turn: TurnContext) -> list[str]:
    """For the system prompt: a section for each file, as it is now."""
    spec, emit = turn.runtime.spec, turn.emit
    environment, may_leave_cwd = LocalEnvironment(spec.cwd, {}), spec.approval != "no"
    sections = []
    folders = _from_project_root(environment) if may_leave_cwd else [environment.cwd]
    for folder in folders:
        try:
            paths = (os.path.join(folder, name) for name in _NAMES)
            if path := next(filter(environment.info, paths), None):
                sections.append(_rules(path, folders[0], environment, emit))
        except OSError as error:
            emit(Warned("agents_md_unreadable", f"Skipped AGENTS.md. {describe_os_error(error)}"))
    return list(filter(None, sections))


def _from_project_root(environment: Environment) -> list[str]:
    """The folders from the root of the git repository down to the working directory."""
    folders = [environment.cwd]
    try:
        while not environment.info(os.path.join(folders[0], ".git")):
            if folders[0] == "/":
                return folders[-1:]
            folders.insert(0, os.path.dirname(folders[0]))
    except OSError:
        return folders[-1:]
    return folders


def _rules(path: str, project: str, environment: Environment, emit: Emit) -> str:
    # A cloned project could otherwise have any of the user's files sent to the provider.
    if not is_inside(environment.resolve(path), project):
        emit(Warned("agents_md_unreadable", f"Skipped {path}: it links out of the project."))
        return ""
    data = environment.read(path, 0, 16 * MAX_RULES_BYTES)
    text = data.decode("utf-8-sig", "replace").replace("\r\n", "\n").strip()
    if "\0" in text:
        emit(Warned("agents_md_unreadable", f"Skipped {path}: save it as UTF-8."))
        return ""
    if len(text) > MAX_RULES_BYTES:
        emit(
            Warned(
                "agents_md_cut", f"{path} is over {MAX_RULES_BYTES:,} characters and was truncated."
            )
        )
    return text and f"# Instructions from {path}\n\n{truncate_middle(text, MAX_RULES_BYTES)}"
