import hashlib
import re
import shutil
import subprocess
import sys

import pytest

from tests.real_model import downloads
from tests.support.program import ROOT

# -S leaves only the standard library. The seed fixes the word, and with it the reply.
DEMO = """import random, runpy
random.seed(1)
runpy.run_module("tests.real_model.demo", run_name="__main__")"""


def demo(folder, **options):
    command = [sys.executable, "-S", "-c", DEMO]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, **options)


def runners():
    listing = subprocess.check_output(["ps", "-axwwo", "command="], text=True)
    return [line for line in listing.splitlines() if "ollama runner" in line]


@pytest.mark.xdist_group("ollama")
def test_the_demo_does_a_real_turn_and_stops_its_server(ollama_program):
    stores = set(downloads.WORK.iterdir())

    result = demo(ROOT)

    assert result.returncode == 0, result.stdout + result.stderr
    word = re.search(r'holds "(\w+)"', result.stdout)[1]
    assert f"The word is {word}.\n" in result.stdout
    assert '[tool/started] read_file {"file_path":"riddle.txt"}' in result.stderr
    assert "only shows the machinery" in result.stdout
    assert "ANTHROPIC_API_KEY" in result.stdout
    # A runner names its store, and a store lasts as long as its server.
    stores |= set(downloads.WORK.iterdir())
    ours = [line for line in runners() if str(downloads.WORK) in line]
    assert all(any(store.name in line for store in stores) for line in ours)


def test_with_no_way_to_get_ollama_the_demo_names_it(tmp_path):
    shutil.copytree(ROOT / "tests/real_model", tmp_path / "tests/real_model")

    result = demo(tmp_path, env={"PATH": str(tmp_path)})

    assert result.returncode == 1
    assert result.stderr == "Install Ollama (https://ollama.com/download), then try again.\n"


def test_a_download_is_kept_only_if_its_checksum_is_right(tmp_path, capsys):
    source, target = tmp_path / "source", tmp_path / "weights/file"
    source.write_bytes(b"weights")

    with pytest.raises(downloads.Unavailable, match="checksum"):
        downloads.download(source.as_uri(), target, hashlib.sha256(b"others").hexdigest())
    assert list(target.parent.iterdir()) == []

    downloads.download(source.as_uri(), target, hashlib.sha256(b"weights").hexdigest())
    assert target.read_bytes() == b"weights"
    assert f"[{'#' * 30}]" in capsys.readouterr().err
