"""`python3 build.py demo`: the built file does a real turn with a real model, without a key."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.real_model import downloads
from tests.real_model.downloads import ROOT, Unavailable
from tests.real_model.server import FILE, QUESTION, made_up_word, serving

EPILOGUE = """
A model this small only shows the machinery: it can do this one errand, and no real work.
For that, bring your own provider (docs/providers.md lists all nine):

    export ANTHROPIC_API_KEY=...
    dist/amplifier-agent run "Find out why the tests fail, and fix it."
"""


def ask(server, word):
    """One turn in a folder of its own. Its events go to the terminal; its reply is returned."""
    variables, config = server.provider("ollama")
    env = {name: value for name, value in os.environ.items() if not name.startswith("AMPLIFIER_")}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, FILE).write_text(f"{word}\n")
        Path(folder, "config.json").write_text(json.dumps(config))
        variables |= {"HOME": folder, "AMPLIFIER_AGENT_MAX_TURNS": "4"}
        arguments = ["run", "-n", "--config", "config.json"]
        print(f'\n$ amplifier-agent {" ".join(arguments)} "{QUESTION}"', flush=True)
        command = [ROOT / "dist/amplifier-agent", *arguments, QUESTION]
        turn = subprocess.run(
            command, cwd=folder, env=env | variables, stdout=subprocess.PIPE, text=True
        )
    print(turn.stdout, end="")
    return turn.stdout if turn.returncode == 0 else ""


def main():
    ollama = downloads.find_ollama() or downloads.install_ollama()
    if not downloads.have_weights():
        print(f"Downloading {downloads.REPOSITORY} (271 MB, once)...", flush=True)
        downloads.fetch_weights()
    print("Starting Ollama on loopback and loading the model...", flush=True)
    with serving(ollama) as server:
        word = made_up_word()
        print(f'{FILE} now holds "{word}", a word that was made up for this run.')
        reply = ask(server, word)
    if word not in reply:
        sys.exit(f'\nThe demo failed: the reply does not hold "{word}".')
    print(f'\nThe model called read_file and found "{word}". Ollama has been stopped.')
    print(EPILOGUE, end="")


if __name__ == "__main__":
    for number in (signal.SIGTERM, signal.SIGHUP):  # Unwind, so that the server is stopped.
        signal.signal(number, signal.default_int_handler)
    try:
        main()
    except Unavailable as problem:
        sys.exit(str(problem))
    except KeyboardInterrupt:
        sys.exit(130)
