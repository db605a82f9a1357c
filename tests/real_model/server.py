"""A real Ollama server with a real, tiny model, on loopback."""

import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from tests.real_model.downloads import WEIGHTS, WORK, Unavailable

MODEL = "smollm2-135m"
# The model calls a tool only when it is asked in the words of the Modelfile's examples.
FILE = "riddle.txt"
QUESTION = f"Which word is in {FILE}?"

_PATIENCE = 300
# The model copies every pair of these. Of words from random syllables, it misspells one in twenty.
_FIRST_HALVES = ("moon", "snow", "sand", "wind", "salt", "milk", "silk")
_SECOND_HALVES = ("frog", "horse", "lamp", "door", "chair", "wolf", "tree", "book")


def made_up_word(chance=random):
    return chance.choice(_FIRST_HALVES) + chance.choice(_SECOND_HALVES)


class Server(NamedTuple):
    url: str

    def provider(self, name):
        """The variables and the host config that lead the provider `name` to this server."""
        variables = {
            "ollama": {"OLLAMA_HOST": self.url},
            "anthropic": {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": "unused"},
            "openai": {"OPENAI_BASE_URL": f"{self.url}/v1", "OPENAI_API_KEY": "unused"},
            "vllm": {"VLLM_BASE_URL": f"{self.url}/v1"},
            "chat-completions": {"CHAT_COMPLETIONS_BASE_URL": f"{self.url}/v1"},
        }[name]
        settings = {"default_model": MODEL, "temperature": 0, "max_tokens": 100}
        return variables, {"provider": {"module": name, "config": settings}}


@contextmanager
def serving(ollama):
    """The server has a port, a home and a model store of its own, and leaves nothing behind."""
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=WORK)))
        # Ollama calls its vendor at start-up. Its proxy is a port of ours that takes no calls.
        dead_end = stack.enter_context(_bound_socket())
        with _bound_socket() as free:
            address = free.getsockname()
        env = {
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": str(home),
            "HTTPS_PROXY": "http://{}:{}".format(*dead_end.getsockname()),
            "OLLAMA_HOST": "{}:{}".format(*address),
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_CONTEXT_LENGTH": "8192",
        }
        log = stack.enter_context(open(home / "log", "ab"))
        options = {"env": env, "cwd": home, "stdin": subprocess.DEVNULL, "stderr": log}
        daemon = subprocess.Popen([ollama, "serve"], stdout=log, start_new_session=True, **options)
        stack.callback(_stop, daemon)
        shutil.copy(Path(__file__).with_name("Modelfile"), home)
        (home / "weights").mkdir()
        for file in WEIGHTS.glob("[!.]*"):
            os.link(file, home / "weights" / file.name)
        create = [ollama, "create", MODEL]
        if not _listens(address, daemon) or subprocess.call(create, stdout=log, **options):
            raise Unavailable(f"Ollama failed:\n{(home / 'log').read_text()[-2000:]}")
        yield Server(f"http://{env['OLLAMA_HOST']}")


def _bound_socket():
    bound = socket.socket()
    bound.bind(("127.0.0.1", 0))
    return bound


def _listens(address, daemon):
    deadline = time.monotonic() + _PATIENCE
    while daemon.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(address):
            return True
        time.sleep(0.05)
    return False


def _stop(daemon):
    """The group holds the process that runs the model, too."""
    with suppress(ProcessLookupError):
        os.killpg(daemon.pid, signal.SIGKILL)
    daemon.wait()
