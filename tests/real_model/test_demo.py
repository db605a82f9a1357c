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


CHECKED_RUN = """from tests.real_model import demo
demo.show_real_turn = lambda: None
demo.main()"""
IN_CONTAINER = "from tests.checks import container; container.enter()\n"
# 444 is landlock_create_ruleset.
NO_LANDLOCK = "from tests.checks.container import CALLS\nfor cpu in CALLS: CALLS[cpu] += (444,)\n"


def demo(folder, code=DEMO, **options):
    command = [sys.executable, "-S", "-c", code]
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
    assert "Check passed" in result.stdout and "ANTHROPIC_API_KEY" in result.stdout
    # A runner names its store, and a store lasts as long as its server.
    stores |= set(downloads.WORK.iterdir())
    ours = [line for line in runners() if str(downloads.WORK) in line]
    assert all(any(store.name in line for store in stores) for line in ours)


def test_with_no_downloads_the_checked_run_is_still_shown_and_the_failure_named(tmp_path):
    for name in ("tests/real_model", "tests/support"):
        shutil.copytree(ROOT / name, tmp_path / name)
    (tmp_path / "dist").symlink_to(ROOT / "dist")
    # The real one would make a virtual environment, and then find no index.
    (tmp_path / "build.py").write_text("def tools(name): raise SystemExit(1)")
    (tmp_path / "python3").symlink_to(sys.executable)

    result = demo(tmp_path, env={"PATH": str(tmp_path)})

    assert result.returncode == 1 and "Install Ollama yourself" in result.stderr
    story = ("SCRIPTED model", "Check failed", "fish-&-chips", "Check passed", "+++ b/slug.sh")
    assert re.search(".*".join(map(re.escape, story)), result.stdout, re.DOTALL), result.stdout


def test_where_no_sandbox_can_be_made_the_demo_says_so_and_ends_well():
    result = demo(ROOT, NO_LANDLOCK + IN_CONTAINER + CHECKED_RUN)

    assert result.returncode == 0, result.stdout + result.stderr
    assert "No sandbox can be made" in result.stdout and "Check passed" not in result.stdout
    assert "Landlock is not available" in result.stderr
    assert "bring your own provider" in result.stdout


def test_in_a_container_the_checked_run_uses_landlock():
    result = demo(ROOT, IN_CONTAINER + CHECKED_RUN)

    if "Landlock" in result.stderr and "No sandbox" in result.stdout:
        pytest.skip("this machine has no Landlock")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Check passed" in result.stdout.partition("--isolation landlock")[2]


def test_a_download_is_kept_only_if_its_checksum_is_right(tmp_path, capsys):
    source, target = tmp_path / "source", tmp_path / "weights/file"
    source.write_bytes(b"weights")

    with pytest.raises(downloads.Unavailable, match="checksum"):
        downloads.download(source.as_uri(), target, hashlib.sha256(b"others").hexdigest())
    assert list(target.parent.iterdir()) == []

    downloads.download(source.as_uri(), target, hashlib.sha256(b"weights").hexdigest())
    assert target.read_bytes() == b"weights"
    assert f"[{'#' * 30}]" in capsys.readouterr().err
