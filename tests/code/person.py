"""Someone at `code`'s prompt, in tmux. Tests assert on what its screen and scrollback show."""

import os
import re
import shlex
import subprocess
import tempfile
import time
from contextlib import contextmanager
from itertools import takewhile

from tests.support.program import need, wait_for

ESC, UP, DOWN, LEFT = "\x1b", "\x1b[A", "\x1b[B", "\x1b[D"
# The end of the screen, when the input is empty and the agent waits for a message or an answer.
_IDLE = re.compile(r"\n\nYou>\n[^\n]+\Z")
_ASKING = re.compile(r"\n   >\n[^\n]+\Z")


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


class Tmux:
    def __init__(self, script, env, cwd, size):
        self._folder = tempfile.TemporaryDirectory()  # A socket's path must be short.
        self._options = {"env": env, "cwd": cwd}
        config = f"{self._folder.name}/config"
        with open(config, "w") as file:
            file.write("set -g history-limit 50000\nset -g status off\n")
        columns, rows = map(str, size)
        self("-f", config, "new-session", "-d", "-x", columns, "-y", rows, "bash", "-c", script)

    def __call__(self, *words, input=""):
        argv = [need("tmux"), "-u", "-S", f"{self._folder.name}/socket", *words]
        return subprocess.check_output(argv, input=input.encode(), **self._options).decode()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self("kill-server")
        self._folder.cleanup()

    def type(self, text):
        self("load-buffer", "-", ";", "paste-buffer", "-d", "-r", input=text)

    def text(self, *flags):
        """The scrollback and the screen."""
        return self("capture-pane", "-p", "-S", "-", *flags).rstrip()

    def waits(self, condition):
        """The text, once it meets the condition."""
        deadline = time.monotonic() + 60
        while not condition(text := self.text()):
            assert time.monotonic() < deadline, text
            time.sleep(0.02)
        return text

    def sees(self, wanted):
        return self.waits(lambda text: wanted in text)


class Person(Tmux):
    """When the program has ended, the screen shows its status and the terminal's modes."""

    def __init__(self, program, *flags, env=None, size=(160, 50), cwd=None):
        variables = {k: str(v) for k, v in {**program.env, **(env or {})}.items() if v is not None}
        command = shlex.join(map(str, [program.executable, "code", *flags]))
        script = f'trap : INT; {command}; s=$?; stty -a; echo "[status $s]"; exec sleep 600'
        super().__init__(script, variables, cwd or program.project, size)
        self._seen = ""

    def ready(self):
        """What has been added since the last call, once the agent waits for a message."""
        return self._new(_IDLE)

    def asked(self):
        return self._new(_ASKING)

    def says(self, text):
        self.type(f"{text}\r")
        return self.ready()

    def is_asked(self, text):
        self.type(f"{text}\r")
        return self.asked()

    def _new(self, ending):
        def before_input(text):
            return (found := ending.search(text)) and text[: found.start()]

        text = before_input(self.waits(lambda text: before_input(text) not in (None, self._seen)))
        pairs = zip(self._seen.split("\n"), text.split("\n"), strict=False)
        same = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
        new = "\n".join(text.split("\n")[same:])
        self._seen = text
        return new

    def exit_status(self):
        return int(re.search(r"\[status (\d+)]", self.sees("[status "))[1])

    def signal(self, number):
        shell = self("display-message", "-p", "#{pane_pid}").strip()
        pid = wait_for(lambda: subprocess.check_output(["pgrep", "-P", shell]))
        os.kill(int(pid), number)


@contextmanager
def at_prompt(program, *flags, **options):
    """Leaves by Ctrl-D, which must end the program normally."""
    with Person(program, *flags, **options) as person:
        person.greeting = person.ready()
        yield person
        person.type("\x04")
        assert person.exit_status() == 0
        assert "Traceback" not in person.text()
