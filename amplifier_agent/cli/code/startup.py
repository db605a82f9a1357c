"""The start of a conversation: a prompt shows, and takes keys, before anything else loads."""

import sys
import termios
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING

from amplifier_agent.cli.code.screen import PROMPT, Screen
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.paths import working_directory
from amplifier_agent.core.text import printable

if TYPE_CHECKING:
    from amplifier_agent.settings.files import Settings


def start_conversation(flags: Namespace) -> int:
    screen = Screen(sys.stdout)
    with _early_prompt(screen) if screen.is_terminal else nullcontext():
        from amplifier_agent.app import load_settings
        from amplifier_agent.cli.code.interactive import run_repl
        from amplifier_agent.cli.code.settings import settings_choice, variables

        env = variables()
        cwd = working_directory(None, env)
        settings = load_settings(settings_choice(flags), cwd, env)
        if not (settings and settings.untrusted):
            return run_repl(flags, env, screen)
    _ask_for_trust(settings)
    return run_repl(flags, env, screen)


def _ask_for_trust(settings: "Settings") -> None:
    """Nothing is truncated: a person must see all that they agree to."""
    from amplifier_agent.cli.prompting import read_answer

    print(printable(settings.describe_untrusted()), file=sys.stderr)
    question = "Their hooks and allowed commands would run without a question. Trust them? [y/N] "
    if read_answer(question, CancelToken()).lower() in ("y", "yes"):
        settings.trust(settings.untrusted)


@contextmanager
def _early_prompt(screen: Screen) -> Iterator[None]:
    """The terminal echoes keys, and keeps them unchanged for the editor that replaces this."""
    usual, modes = termios.tcgetattr(0), termios.tcgetattr(0)
    modes[0] &= ~termios.ICRNL
    modes[3] &= ~termios.ICANON
    modes[6][termios.VMIN], modes[6][termios.VTIME] = 1, 0
    try:
        termios.tcsetattr(0, termios.TCSANOW, modes)
        screen.send("\x1b[?2004h")  # Pastes come between marks.
        screen.show_placeholder(PROMPT, "bold green")
        yield
    finally:
        screen.send(screen.end_placeholder() + "\x1b[?2004l")
        with suppress(termios.error):  # The terminal may have been closed.
            termios.tcsetattr(0, termios.TCSANOW, usual)
