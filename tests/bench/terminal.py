"""How soon a conversation shows its prompt, and how rendering time grows with a reply's length.

With PEERS set to a folder that has `codex` and `pi` as npm prefixes, and `node/bin`, those two are
timed as well. They get a dummy key, and a model's address on loopback.
"""

import fcntl
import os
import pty
import re
import select
import signal
import statistics
import struct
import subprocess
import tempfile
import termios
import time
from functools import partial
from pathlib import Path

from amplifier_agent.cli.code.markdown import MarkdownStream
from tests.bench._rig import InstantModel, Rig, print_table
from tests.support.program import EXECUTABLE

# A terminal answers these queries at once: the cursor's position, its own kind, and its colours.
ANSWERS = {
    b"\x1b[6n": b"\x1b[1;1R",
    b"\x1b[c": b"\x1b[?62c",
    b"\x1b]10;?": b"\x1b]10;rgb:ffff/ffff/ffff\x1b\\",
    b"\x1b]11;?": b"\x1b]11;rgb:0000/0000/0000\x1b\\",
}
CODEX_CONFIG = """
model = "gpt-5.5"
model_provider = "bench"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
features = {{ plugins = false, apps = false, daemon_updates = false }}
projects."{project}".trust_level = "trusted"
model_providers.bench = {{ name = "bench", base_url = "{url}/v1", env_key = "ANTHROPIC_API_KEY" }}
"""
REPLIES = {
    "Mixed": "## Step\n\nSome **bold** text and `code`.\n\n- one\n- two\n\n```\nx = 1\n```\n\n",
    "One paragraph": "word and *word* ",
    "One list": "- an item with `code`\n",
    "One code block": "x = f(1)  # A comment.\n",
    "One table": "| a cell | another |\n",
}
OPENINGS = {"One code block": "```\n", "One table": "|a|b|\n|-|-|\n"}


def start(argv, prompt, status, rig, env):
    """Milliseconds until the prompt, a key that is then typed, and the status line are shown."""
    master, end = pty.openpty()
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    began = time.perf_counter()
    child = subprocess.Popen(
        argv,
        env=env,
        cwd=rig.project,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        **dict.fromkeys(("stdin", "stdout", "stderr"), end),
    )
    os.close(end)

    shown = b""

    def wait_for(text):
        nonlocal shown
        while text.encode() not in shown:
            assert select.select([master], [], [], 30)[0], shown
            try:
                shown += (data := os.read(master, 65536))
            except OSError:
                raise SystemExit(f"{argv[0]} ended: {shown[-600:]!r}") from None
            for query in re.findall(b"|".join(map(re.escape, ANSWERS)), data):
                os.write(master, ANSWERS[query])
        return (time.perf_counter() - began) * 1000

    try:
        prompted = wait_for(prompt)
        os.write(master, "ж".encode())
        return prompted, wait_for("ж"), wait_for(status)
    finally:
        os.killpg(child.pid, signal.SIGKILL)
        child.wait()
        os.close(master)


def start_up(folder):
    rig, url = Rig(folder), InstantModel().url
    env = rig.env | {"TERM": "xterm-256color", "LANG": "C.UTF-8", "ANTHROPIC_BASE_URL": url}
    programs = {"amplifier-agent": ([EXECUTABLE, "code"], "You>", "2manthropic/")}
    if peers := os.environ.get("PEERS"):
        env |= {"PATH": f"{peers}/node/bin:{env['PATH']}", "PI_OFFLINE": "1", "PI_TELEMETRY": "0"}
        (folder / "home/.codex").mkdir(parents=True)
        config = CODEX_CONFIG.format(project=rig.project, url=url)
        (folder / "home/.codex/config.toml").write_text(config)
        programs["Codex"] = [f"{peers}/codex/node_modules/.bin/codex"], "\u203a", "\u203a"
        programs["pi"] = [f"{peers}/pi/node_modules/.bin/pi"], "───", "(auto)"
    runs = [partial(start, *program, rig, env) for program in programs.values()]
    rounds = [[run() for run in runs] for _ in range(12)][1:]  # The first one warms caches.
    rows = [
        (name, *map(statistics.median, zip(*samples, strict=True)))
        for name, *samples in zip(programs, *rounds, strict=True)
    ]
    print_table(("", "First prompt, ms", "First key shown, ms", "Status line, ms"), *rows)


def rendering(text):
    """Milliseconds of CPU, in pieces of 20 characters with a preview after every fifth."""
    stream, began = MarkdownStream(), time.process_time()
    for offset in range(0, len(text), 20):
        stream.feed(text[offset : offset + 20], 79)
        if not offset % 100:
            stream.preview(79)
    stream.finish(79)
    return (time.process_time() - began) * 1000


def main(folder):
    start_up(folder)
    rows = []
    for name, unit in REPLIES.items():
        texts = (OPENINGS.get(name, "") + unit * (size // len(unit)) for size in (25_000, 100_000))
        short, long = map(rendering, texts)
        rows.append((name, short, long, long / short))
    print_table(("Reply", "25 kB, ms", "100 kB, ms", "Ratio (linear is 4)"), *rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
