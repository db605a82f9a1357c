"""The prompt, and what is done with each line."""

import re
from argparse import Namespace
from contextlib import closing, suppress

from amplifier_agent import __version__
from amplifier_agent.boot.bytecode_cache import warm_if_missing
from amplifier_agent.bundle.modes import find_mode
from amplifier_agent.cli import PROGRAM
from amplifier_agent.cli.code.commands import COMMANDS, skill_commands
from amplifier_agent.cli.code.history import History
from amplifier_agent.cli.code.inputs import as_skill_call
from amplifier_agent.cli.code.repl import Repl
from amplifier_agent.core.errors import AgentError, Terminated
from amplifier_agent.core.text import truncate_middle
from amplifier_agent.store.transcript import read_transcript
from amplifier_agent.store.workspaces import session_folder

PROMPT = "You> "


def run_repl(flags: Namespace) -> int:
    repl = Repl(flags)
    _greet(repl)
    try:
        with closing(repl), repl.editor.open(), suppress(EOFError):
            _read_messages(repl)
    except Terminated:
        raise
    except KeyboardInterrupt:
        pass
    if repl.session_id:
        command = f"{PROGRAM} code" if flags.program == PROGRAM else flags.program
        repl.screen.line(f"To continue later: {command} --resume {repl.session_id}", "dim")
    warm_if_missing(repl.env)
    return 0


def _greet(repl: Repl) -> None:
    """What would refuse every turn is raised here, before anyone has typed a message."""
    spec, screen, label = repl.spec, repl.screen, repl.model_label
    if spec.mode is not None:
        label += f", {find_mode(spec.mode, spec.cwd, repl.env, repl.show).name} mode"
    screen.line(f"{repl.flags.program} {__version__}, {label}", "bold")
    screen.line("/help lists the commands, and /exit leaves.", "dim")
    if (store := spec.store) and store.id:
        messages, _ = read_transcript(session_folder(store.workspace, store.id, repl.env))
        screen.line(f"Continuing {store.id}, which has {len(messages):,} messages.", "dim")
        for role, name in (("user", "You"), ("assistant", "Agent")):
            texts = [message.text for message in messages if message.role == role and message.text]
            if texts:
                screen.line(f"{name}: {truncate_middle(texts[-1], 600)}", "dim")


def _read_messages(repl: Repl) -> None:
    history = History(repl.env)

    def words() -> list[str]:
        return [*COMMANDS, *skill_commands(repl)]

    while True:
        repl.screen.line()
        if text := repl.editor.message(PROMPT, history.messages, words).strip():
            if text != "/exit":
                history.add(text)
            try:
                _handle(repl, text)
            except (AgentError, OSError) as error:
                repl.screen.problem(AgentError.wrap(error))


def _handle(repl: Repl, text: str) -> None:
    name, *words = text.split()
    if command := COMMANDS.get(name.lower()):
        if words and not command.arguments:
            raise AgentError("argv_command", f"{name} takes nothing after it.")
        command.run(repl, words)
    elif call := as_skill_call(text, repl.spec, repl.env):
        repl.send(call)
    elif re.fullmatch(r"/[\w-]*", name):  # A message may well begin with a longer path.
        raise AgentError("argv_command", f"There is no command {name}.", "/help lists them.")
    else:
        repl.send(text)
