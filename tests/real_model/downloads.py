"""Getting Ollama and a small model into .build/, for the demo and the tests.

Like the rest of the demo, this needs only the standard library.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import urllib.request
from http.client import HTTPException
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / ".build" / "real-model"
WEIGHTS = WORK / "weights"
PREFIX = ROOT / ".build" / "tools" / "ollama"
OLLAMA = "ollama * cpu*"  # Any version, built without GPU libraries.

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHA256 = {
    "config.json": "8eb740e8bbe4cff95ea7b4588d17a2432deb16e8075bc5828ff7ba9be94d982a",
    "generation_config.json": "87b916edaaab66b3899b9d0dd0752727dff6666686da0504d89ae0a6e055a013",
    "special_tokens_map.json": "2b7379f3ae813529281a5c602bc5a11c1d4e0a99107aaa597fe936c1e813ca52",
    "tokenizer_config.json": "4ec77d44f62efeb38d7e044a1db318f6a939438425312dfa333b8382dbad98df",
    "tokenizer.json": "9ca9acddb6525a194ec8ac7a87f24fbba7232a9a15ffa1af0c1224fcd888e47c",
    "model.safetensors": "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c",
}


class Unavailable(Exception):
    """The message says what the user can do about it."""


def find_ollama():
    installed = PREFIX / "bin/ollama" if (PREFIX / ".complete").exists() else None
    return shutil.which("ollama") or installed


def install_ollama():
    """From conda-forge, by way of py-rattler, so that no conda is needed."""
    from build import tools

    print("Installing Ollama from conda-forge (once)...", file=sys.stderr)
    shutil.rmtree(PREFIX, ignore_errors=True)
    remedy = "Install Ollama yourself (https://ollama.com/download), then try again."
    script = Path(__file__).with_name("conda_install.py")
    try:
        subprocess.run([tools("demo") / "python", "-I", script, PREFIX, OLLAMA], check=True)
    except (SystemExit, subprocess.CalledProcessError):  # The first is from pip.
        raise Unavailable(f"Ollama could not be installed. {remedy}") from None
    (PREFIX / ".complete").touch()
    return PREFIX / "bin/ollama"


def have_weights():
    return all((WEIGHTS / name).exists() for name in SHA256)


def fetch_weights():
    hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    for name, checksum in SHA256.items():
        if not (WEIGHTS / name).exists():
            download(f"{hub}/{REPOSITORY}/resolve/main/{name}", WEIGHTS / name, checksum)


def download(url, target, checksum):
    """`target` appears only when it is whole and right."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{os.getpid()}")
    digest, shown = hashlib.sha256(), None
    try:
        with urllib.request.urlopen(url, timeout=300) as response, open(partial, "wb") as file:
            size = int(response.headers.get("content-length", 0))
            while chunk := response.read(1 << 20):
                file.write(chunk)
                digest.update(chunk)
                shown = _show_progress(target.name, file.tell(), size, shown)
        if digest.hexdigest() != checksum:
            raise Unavailable(f"{url} arrived incomplete or has changed: its checksum is wrong.")
        partial.replace(target)
    except (OSError, HTTPException) as error:
        raise Unavailable(f"Cannot download {url}: {error}. HF_ENDPOINT names a mirror.") from None
    finally:
        partial.unlink(missing_ok=True)


def _show_progress(name, done, size, shown):
    """A terminal gets one line, redrawn; a log gets a line for each fifth."""
    terminal = sys.stderr.isatty()
    steps = 30 if terminal else 5
    step = done * steps // max(size, done)
    if step != shown:
        bar = "#" * (step * 30 // steps)
        end = "\r" if terminal and done < size else "\n"
        print(f"{name:<24}[{bar:<30}] {done / 1e6:5.1f} MB", end=end, file=sys.stderr, flush=True)
    return step


if __name__ == "__main__":
    if not find_ollama():
        install_ollama()
    fetch_weights()
