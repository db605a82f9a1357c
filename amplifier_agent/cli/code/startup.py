"""The start of a conversation: the prompt shows, and takes keys, before its libraries load."""

import os
import sys
import termios
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress

from amplifier_agent import __version__
from amplifier_agent.app import load_settings
from amplifier_agent.cli.code.screen import PROMPT, Screen
from amplifier_agent.cli.code.settings import build_spec, settings_choice, variables
from amplifier_agent.cli.prompting import read_answer
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.events import Event, Warned
from amplifier_agent.core.paths import working_directory
from amplifier_agent.core.text import printable
from amplifier_agent.providers.endpoint import resolve_endpoint


def start_conversation(flags: Namespace) -> int:
    """What would refuse every turn is raised before anyone has typed a message."""
    screen, env = Screen(sys.stdout), variables()

    def warn(event: Event) -> None:
        if isinstance(event, Warned):
            screen.line(f"[warning] {event.message}", "yellow")

    _ask_for_trust(flags, env)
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


def _ask_for_trust(flags: Namespace, env: Mapping[str, str]) -> None:
    """Nothing is truncated: a person must see all that they agree to."""
    cwd = working_directory(None, env)
    if not (settings := load_settings(settings_choice(flags), cwd, env)) or not settings.untrusted:
        return
    lines = ["This project has settings that are new or have changed:"]
    for file in settings.untrusted:
        lines.append(f"  {os.path.relpath(file.path, cwd)}")
        lines += (f"    {line}".replace("\n", "\n      ") for line in file.describe())
    print(printable("\n".join(lines)), file=sys.stderr)
    question = "Their hooks and allowed commands would run without a question. Trust them? [y/N] "
    if read_answer(question, CancelToken()).lower() in ("y", "yes"):
        settings.trust(settings.untrusted)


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
