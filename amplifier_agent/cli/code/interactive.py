"""The prompt, and what is done with each line."""

import re
from argparse import Namespace
from contextlib import suppress

from amplifier_agent import __version__
from amplifier_agent.bundle.modes import find_mode
from amplifier_agent.cli.code.commands import COMMANDS, skill_commands
from amplifier_agent.cli.code.history import History
from amplifier_agent.cli.code.inputs import as_skill_call
from amplifier_agent.cli.code.settings import model_label
from amplifier_agent.cli.code.sitting import Sitting
from amplifier_agent.core.errors import AgentError, Terminated
from amplifier_agent.core.text import clip
from amplifier_agent.store.prepared import prime_if_missing
from amplifier_agent.store.session import read_transcript
from amplifier_agent.store.workspaces import session_folder

PROMPT = "You> "


def converse(flags: Namespace) -> int:
    sitting = Sitting(flags)
    _greet(sitting)
    try:
        with sitting.editor.open(), suppress(EOFError):
            _listen(sitting)
    except Terminated:
        raise
    except KeyboardInterrupt:
        pass
    if sitting.session_id:
        command = flags.program + " code" * (flags.program == "amplifier-agent")
        sitting.screen.line(f"To go on later: {command} --resume {sitting.session_id}", "dim")
    prime_if_missing(sitting.request.env)
    return 0


def _greet(sitting: Sitting) -> None:
    """What would refuse every turn is raised here, before anyone has typed a message."""
    request, screen = sitting.request, sitting.screen
    label = model_label(request)
    if request.mode is not None:
        label += f", {find_mode(request.mode, request.cwd, request.env, sitting.view).name} mode"
    screen.line(f"{sitting.flags.program} {__version__}, {label}", "bold")
    screen.line("/help lists the commands, and /exit leaves.", "dim")
    if (session := request.session) and session.id:
        messages, _ = read_transcript(session_folder(session.workspace, session.id, request.env))
        screen.line(f"Going on with {session.id}, which has {len(messages):,} messages.", "dim")
        for role, name in (("user", "You"), ("assistant", "Agent")):
            said = [message.text for message in messages if message.role == role and message.text]
            if said:
                screen.line(f"{name}: {clip(said[-1], 600)}", "dim")


def _listen(sitting: Sitting) -> None:
    history = History(sitting.request.env)

    def words() -> list[str]:
        return [*COMMANDS, *skill_commands(sitting)]

    while True:
        sitting.screen.line()
        if text := sitting.editor.message(PROMPT, history.messages, words).strip():
            if text != "/exit":
                history.add(text)
            try:
                _act(sitting, text)
            except (AgentError, OSError) as error:
                sitting.screen.problem(AgentError.wrap(error))


def _act(sitting: Sitting, text: str) -> None:
    name, *words = text.split()
    if command := COMMANDS.get(name.lower()):
        if words and not command.arguments:
            raise AgentError("argv_command", f"{name} takes nothing after it.")
        command.run(sitting, words)
    elif call := as_skill_call(text, sitting.request):
        sitting.say(call)
    elif re.fullmatch(r"/[\w-]*", name):  # A message may well begin with a longer path.
        raise AgentError("argv_command", f"There is no command {name}.", "/help lists them.")
    else:
        sitting.say(text)
