"""The start of a conversation: the prompt shows, and takes keys, before its libraries load."""

import sys
import termios
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from amplifier_agent import __version__
from amplifier_agent.cli.code.screen import PROMPT, Screen
from amplifier_agent.cli.code.settings import build_spec, variables
from amplifier_agent.core.events import Event, Warned
from amplifier_agent.providers.endpoint import resolve_endpoint


def start_conversation(flags: Namespace) -> int:
    """What would refuse every turn is raised before anyone has typed a message."""
    screen, env = Screen(sys.stdout), variables()

    def warn(event: Event) -> None:
        if isinstance(event, Warned):
            screen.line(f"[warning] {event.message}", "yellow")

    spec = build_spec(flags, env)
    label = resolve_endpoint(spec.config.provider, env).origin
    if spec.mode is not None:
        from amplifier_agent.bundle.modes import find_mode

        label += f", {find_mode(spec.mode, spec.cwd, env, warn).name} mode"
    screen.line(f"{flags.program} {__version__}, {label}", "bold")
    screen.line("/help lists the commands and keys.", "dim")
    with _early_prompt(screen) if screen.is_terminal else nullcontext():
        from amplifier_agent.cli.code.interactive import run_repl

        return run_repl(flags, spec, env, screen)


@contextmanager
def _early_prompt(screen: Screen) -> Iterator[None]:
    """Keys and pastes wait, unechoed and unchanged, for the first frame, which replaces this."""
    usual, modes = termios.tcgetattr(0), termios.tcgetattr(0)
    modes[0] &= ~termios.ICRNL
    modes[3] &= ~(termios.ICANON | termios.ECHO)
    modes[6][termios.VMIN], modes[6][termios.VTIME] = 1, 0
    try:
        termios.tcsetattr(0, termios.TCSANOW, modes)
        screen.send("\x1b[?2004h")
        screen.show_until_next_output(PROMPT, "bold green")
        yield
    finally:
        screen.send("\x1b[?2004l")
        with suppress(termios.error):  # The terminal may have been closed.
            termios.tcsetattr(0, termios.TCSANOW, usual)
