"""The prompt, and what is done with each message."""

import os
import re
from argparse import Namespace
from contextlib import closing, suppress

from amplifier_agent import __version__
from amplifier_agent.boot.bytecode_cache import warm_if_missing
from amplifier_agent.bundle.modes import find_mode
from amplifier_agent.cli import PROGRAM
from amplifier_agent.cli.code.commands import COMMANDS, run_shell_command, skill_commands
from amplifier_agent.cli.code.console import Console, PlainConsole
from amplifier_agent.cli.code.repl import Repl
from amplifier_agent.cli.code.screen import Screen
from amplifier_agent.cli.code.settings import build_spec
from amplifier_agent.core.errors import AgentError, Terminated
from amplifier_agent.engine.skills import as_skill_call


def run_repl(flags: Namespace, env: dict[str, str], screen: Screen) -> int:
    spec = build_spec(flags, env)

    def commands() -> dict[str, str]:
        return {name: command.summary for name, command in COMMANDS.items()} | skill_commands(repl)

    console: Console
    if screen.is_terminal:
        from amplifier_agent.cli.code.completion import PromptCompleter
        from amplifier_agent.cli.code.history import PromptHistory
        from amplifier_agent.cli.code.terminal import Terminal

        console = Terminal(screen, PromptHistory(env), PromptCompleter(spec.cwd, env, commands))
        repl = Repl(flags, spec, env, console)
        console.view, console.status = repl.view, repl.status
    else:
        console = PlainConsole(screen)
        repl = Repl(flags, spec, env, console)
    console.steer = lambda text: not _is_command(repl, text) and repl.steer(text)
    _greet(repl)
    try:
        with closing(repl), console.opened(), suppress(EOFError):
            while True:
                if text := console.read():
                    with repl.interruptible():
                        _handle(repl, text)
    except Terminated:
        raise
    except KeyboardInterrupt:
        pass
    if repl.session_id:
        command = f"{PROGRAM} code" if flags.program == PROGRAM else flags.program
        screen.line(f"To continue later: {command} --resume {repl.session_id}", "dim")
    warm_if_missing(env)
    return 0


def _greet(repl: Repl) -> None:
    """What would refuse every turn has been raised by the end of this."""
    spec, label = repl.spec, repl.model_label
    if spec.mode is not None:
        label += f", {find_mode(spec.mode, spec.cwd, repl.env, repl.show).name} mode"
    repl.console.line(f"{repl.flags.program} {__version__}, {label}", "bold")
    repl.console.line("/help lists the commands and keys.", "dim")
    repl.show_stored_conversation()


def _is_command(repl: Repl, text: str) -> bool:
    """Also for a mistyped one. A message may begin with a path, as "/tmp is full" does."""
    name, *words = text.split(maxsplit=1)
    if not name.startswith("/"):
        return name.startswith("!")
    if name.lower() in COMMANDS or as_skill_call(text, repl.spec, repl.env):
        return True
    if not re.fullmatch(r"/[\w-]*", name) or (words and os.path.exists(name)):
        return False
    from difflib import get_close_matches

    known = [*COMMANDS, *skill_commands(repl)]
    return not words or bool(get_close_matches(name.lower(), known, cutoff=0.8))


def _handle(repl: Repl, text: str) -> None:
    name, *rest = text.split(maxsplit=1)
    if not _is_command(repl, text):
        repl.send(text)
    elif name.startswith("!"):
        run_shell_command(repl, text[1:].strip())
    elif command := COMMANDS.get(name.lower()):
        if rest and not command.arguments:
            raise AgentError("argv_command", f"{name} takes nothing after it.")
        command.run(repl, "".join(rest))
    elif call := as_skill_call(text, repl.spec, repl.env):
        repl.send(call)
    else:
        raise AgentError("argv_command", f"There is no command {name}.", "/help lists them.")
