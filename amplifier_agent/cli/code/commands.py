"""The slash commands."""

import os
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from amplifier_agent.bundle.modes import find_mode, list_modes
from amplifier_agent.bundle.skills import Skills
from amplifier_agent.cli.code.repl import Repl
from amplifier_agent.cli.code.settings import choose_provider, model_label
from amplifier_agent.cli.formatting import format_usage
from amplifier_agent.core.config import PROVIDER_NAMES, load_config
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Progress
from amplifier_agent.engine.turn import Turn
from amplifier_agent.environments.local import LocalEnvironment

_KEYS = (
    "Alt-Enter, or \\ and Enter, begins a new line. Ctrl-C stops a turn; at the prompt it exits."
)


class Command(NamedTuple):
    run: Callable[[Repl, list[str]], None]
    summary: str
    arguments: str = ""


def skill_commands(repl: Repl) -> dict[str, str]:
    """Their descriptions, by names with the slash."""
    request = repl.request
    skills = Skills(request.config, request.cwd, request.env, lambda warning: None)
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
    request = repl.request
    if words:
        names_provider = words[0].lower() in PROVIDER_NAMES
        provider = words.pop(0).lower() if names_provider else request.config.provider.module
        if len(words) > 1:
            providers = f"The providers are: {', '.join(PROVIDER_NAMES)}."
            raise AgentError("argv_command", "Write /model [PROVIDER] [NAME].", providers)
        config = load_config(repl.flags.config, request.env)
        choice = choose_provider(provider, "".join(words), repl.flags, config, request.env)
        request = request._replace(config=request.config._replace(provider=choice))
    repl.screen.line(f"The model is {model_label(request)}.")
    repl.request = request  # Only now that the provider is known to be set up.


def _mode(repl: Repl, words: list[str]) -> None:
    request, name = repl.request, " ".join(words)
    if name.lower() in ("off", "none"):
        repl.request = request._replace(mode=None)
    elif name:
        mode = find_mode(name, request.cwd, request.env, repl.view)
        repl.request = request._replace(mode=mode.name)
    else:
        modes = list_modes(request.cwd, request.env, repl.view)
        _list(repl, {mode["name"]: mode["description"] for mode in modes})
    active = repl.request.mode
    repl.screen.line(f"The mode is {active}." if active else "No mode is on.")


def _compact(repl: Repl, words: list[str]) -> None:
    def drive(turn: Turn) -> str:
        if not turn.compact():
            turn.workshop.emit(Progress("The conversation is too short to gain from a summary."))
        return ""

    if repl.session_id:
        repl.take_turn(None, drive)
    else:
        repl.screen.line("There is no stored conversation to compact.")


def _cost(repl: Repl, words: list[str]) -> None:
    repl.screen.line(f"Since this program started: {format_usage(repl.spent)}")


def _undo(repl: Repl, words: list[str]) -> None:
    if repl.isolated:
        command = f"amplifier-agent sessions apply {repl.session_id or 'ID'} --undo"
        problem = "/undo is for edits made in place, not for a sandbox's or a twin's."
        raise AgentError("argv_command", problem, f"`{command}` takes back what was applied.")
    with closing(LocalEnvironment(repl.request.cwd, repl.request.env)) as environment:
        outcomes = list(repl.changes.undo(environment))
    for path, refusal in outcomes:
        name = os.path.relpath(path, environment.cwd)
        if refusal:
            repl.screen.line(f"Left {name} alone: {refusal}.", "yellow")
        else:
            repl.screen.line(f"Undid the change to {name}.")
            repl.news += f"The user undid your last changes to {name}. "
    if not outcomes:
        repl.screen.line("The last turn's file tools left nothing to undo.")


def _exit(repl: Repl, words: list[str]) -> None:
    raise EOFError


COMMANDS = {
    "/help": Command(_help, "Show this list."),
    "/model": Command(_model, "Show the model, or change it.", "[PROVIDER] [NAME]"),
    "/mode": Command(_mode, "List the modes, or change to one.", "[NAME|off]"),
    "/compact": Command(_compact, "Summarise the conversation to make room."),
    "/cost": Command(_cost, "Show the tokens and money spent."),
    "/undo": Command(_undo, "Take back the last turn's file edits."),
    "/exit": Command(_exit, "Leave. Ctrl-D does so too."),
}
