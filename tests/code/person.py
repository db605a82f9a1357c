"""Someone at `code`'s prompt, on a pseudo-terminal."""

import re
from contextlib import contextmanager

from tests.support.terminal import OnTerminal

_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x1b[78]|\r")


class Person(OnTerminal):
    shown = ""  # Everything so far, with the terminal's codes.

    def sees(self, text):
        """What was shown up to `text`, without codes."""
        self.shown += (piece := self.read_until(text))
        return _CODES.sub("", piece)

    def ready(self):
        # The editor repeats the prompt as it redraws, but marks pastes only as a new line begins.
        return self.sees("\x1b[?2004hYou> ")

    def says(self, text):
        """What is shown until the next prompt."""
        self.type(f"{text}\r")
        return self.ready()

    def is_asked(self, text):
        self.type(f"{text}\r")
        return self.sees("Allow? ") + self.sees(": ")


@contextmanager
def at_prompt(program, *flags, **options):
    """Leaves by Ctrl-D, which must end the program normally."""
    with Person(program, "code", *flags, **options) as person:
        person.greeting = person.ready()
        yield person
        person.type("\x04")
        person.sees("\x1b[?2004l")
    assert person.child.returncode == 0
