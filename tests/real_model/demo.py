"""`python3 build.py demo`: a real model's turn, then a checked run. Neither needs a key."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.real_model import downloads
from tests.real_model.checked_demo import show_checked_run
from tests.real_model.downloads import ROOT, Unavailable
from tests.real_model.server import FILE, QUESTION, made_up_word, serving

EPILOGUE = """
For real work, bring your own provider (docs/providers.md lists all nine):

    ./install.sh
    export ANTHROPIC_API_KEY=...
    cd your-project
    amplifier-agent code -p "fix the failing test" --sandbox --check "pytest -q"
"""


def neutral_env():
    """Without the user's own settings and keys."""
    ours = ("AMPLIFIER_", "ANTHROPIC_")
    return {name: value for name, value in os.environ.items() if not name.startswith(ours)}


def ask(server, word):
    """One turn in a folder of its own. Its events go to the terminal; its reply is returned."""
    variables, config = server.provider("ollama")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, FILE).write_text(f"{word}\n")
        Path(folder, "config.json").write_text(json.dumps(config))
        variables |= {"HOME": folder, "AMPLIFIER_AGENT_MAX_TURNS": "4"}
        arguments = ["run", "-n", "--config", "config.json"]
        print(f'\n$ amplifier-agent {" ".join(arguments)} "{QUESTION}"', flush=True)
        command = [ROOT / "dist/amplifier-agent", *arguments, QUESTION]
        turn = subprocess.run(
            command, cwd=folder, env=neutral_env() | variables, stdout=subprocess.PIPE, text=True
        )
    print(turn.stdout, end="")
    return turn.stdout if turn.returncode == 0 else ""


def show_real_turn():
    """Returns what went wrong, if anything."""
    print("== 1. A turn with a real model, on this machine\n", flush=True)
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
        return f'The real model\'s reply does not hold "{word}".'
    print(f'\nThe model called read_file and found "{word}". Ollama has been stopped.')
    print("A model this small only shows the machinery: it can do this errand, and no real work.")
    return None


def main():
    try:
        first = show_real_turn()
    except Unavailable as problem:  # The second part needs no download.
        first = str(problem)
    if problems := list(filter(None, (first, show_checked_run(neutral_env())))):
        sys.stdout.flush()
        sys.exit("\n".join(["\nPart of the demo failed.", *problems]))
    print(EPILOGUE, end="")


if __name__ == "__main__":
    for number in (signal.SIGTERM, signal.SIGHUP):  # Unwind, so that the server is stopped.
        signal.signal(number, signal.default_int_handler)
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
