"""The slash commands."""

import os
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from amplifier_agent.bundle.modes import find_mode, list_modes
from amplifier_agent.bundle.skills import Skills
from amplifier_agent.cli.code.repl import Repl
from amplifier_agent.cli.code.settings import choose_provider
from amplifier_agent.cli.formatting import format_usage
from amplifier_agent.core.config import PROVIDER_NAMES, load_config
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.messages import Usage
from amplifier_agent.environments.local import LocalEnvironment

_KEYS = (
    "Alt-Enter, or \\ and Enter, begins a new line. Ctrl-C stops a turn; at the prompt it exits."
)


class SlashCommand(NamedTuple):
    run: Callable[[Repl, list[str]], None]
    summary: str
    arguments: str = ""


def skill_commands(repl: Repl) -> dict[str, str]:
    """Their descriptions, by names with the slash."""
    skills = Skills(repl.spec.config, repl.spec.cwd, repl.env, lambda warning: None)
    return {f"/{s.name}": s.description for s in skills if f"/{s.name}" not in COMMANDS}


def _help(repl: Repl, words: list[str]) -> None:
    own = {f"{name} {command.arguments}": command.summary for name, command in COMMANDS.items()}
    for title, rows in (("Commands", own), ("Skills", skill_commands(repl))):
        repl.screen.line(title, "bold")
        _list(repl, rows)
    repl.screen.line(_KEYS, "dim")


def _list(repl: Repl, rows: dict[str, str]) -> None:
    width = max(map(len, rows), default=0)
    for name, summary in rows.items():
        if repl.screen.size.columns >= width + 50:
            repl.screen.row(f"  {name:<{width}}  {summary}")
        else:
            repl.screen.line(f"  {name.strip()}")
            repl.screen.row(f"    {summary}", "dim")


def _model(repl: Repl, words: list[str]) -> None:
    if words:
        names_provider = words[0].lower() in PROVIDER_NAMES
        provider = words.pop(0).lower() if names_provider else repl.spec.config.provider.module
        if len(words) > 1:
            providers = f"The providers are: {', '.join(PROVIDER_NAMES)}."
            raise AgentError("argv_command", "Write /model [PROVIDER] [NAME].", providers)
        config = load_config(repl.flags.config, repl.env)
        repl.set_provider(choose_provider(provider, "".join(words), repl.flags, config, repl.env))
    repl.screen.line(f"The model is {repl.model_label}.")


def _mode(repl: Repl, words: list[str]) -> None:
    name = " ".join(words)
    if name.lower() in ("off", "none"):
        repl.set_mode(None)
    elif name:
        repl.set_mode(find_mode(name, repl.spec.cwd, repl.env, repl.show).name)
    else:
        modes = list_modes(repl.spec.cwd, repl.env, repl.show)
        _list(repl, {mode["name"]: mode["description"] for mode in modes})
    repl.screen.line(f"The mode is {repl.spec.mode}." if repl.spec.mode else "No mode is on.")


def _compact(repl: Repl, words: list[str]) -> None:
    if repl.session or repl.session_id:
        repl.compact()
    else:
        repl.screen.line("There is no stored conversation to compact.")


def _cost(repl: Repl, words: list[str]) -> None:
    usage = repl.session.usage if repl.session else Usage()
    repl.screen.line(f"Since this program started: {format_usage(usage)}")


def _undo(repl: Repl, words: list[str]) -> None:
    if repl.isolated:
        command = f"amplifier-agent sessions apply {repl.session_id or 'ID'} --undo"
        problem = "/undo is for edits made in place, not for a sandbox's or a twin's."
        raise AgentError("argv_command", problem, f"`{command}` undoes what was applied.")
    with closing(LocalEnvironment(repl.spec.cwd, repl.env)) as environment:
        outcomes = list(repl.undo.undo(environment))
    for path, refusal in outcomes:
        name = os.path.relpath(path, environment.cwd)
        if refusal:
            repl.screen.line(f"Left {name} alone: {refusal}.", "yellow")
        else:
            repl.screen.line(f"Undid the change to {name}.")
            repl.pending_notes += f"The user undid your last changes to {name}. "
    if not outcomes:
        repl.screen.line("The last turn's file tools left nothing to undo.")


def _exit(repl: Repl, words: list[str]) -> None:
    raise EOFError


COMMANDS = {
    "/help": SlashCommand(_help, "Show this list."),
    "/model": SlashCommand(_model, "Show the model, or change it.", "[PROVIDER] [NAME]"),
    "/mode": SlashCommand(_mode, "List the modes, or change to one.", "[NAME|off]"),
    "/compact": SlashCommand(_compact, "Summarise the conversation to make room."),
    "/cost": SlashCommand(_cost, "Show the tokens and money spent."),
    "/undo": SlashCommand(_undo, "Undo the last turn's file edits."),
    "/exit": SlashCommand(_exit, "Leave. Ctrl-D does so too."),
}
