"""A model that answers at once, and the scripts that our times are compared with."""

import json
import ssl
import statistics
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

from tests.support.model import calls, events, says

# The least that a Python program can do for a turn: no streaming, storing or checking.
FLOOR = """
import http.client, json, os
scheme, _, host = os.environ["ANTHROPIC_BASE_URL"].partition("://")
connection = getattr(http.client, scheme.upper() + "Connection")(host)
history = [{"role": "user", "content": "hi"}]
while True:
    connection.request("POST", "/whole", json.dumps({"messages": history}).encode())
    block = json.load(connection.getresponse())
    if block["type"] == "text":
        break
    import subprocess
    output = subprocess.run(["bash", "-c", block["input"]["command"]], capture_output=True).stdout
    history.append({"role": "assistant", "content": [block]})
    result = {"type": "tool_result", "content": output.decode()}
    history.append({"role": "user", "content": [result]})
print(block["text"])
"""


class Run(NamedTuple):
    milliseconds: float
    arrivals: list  # When each request came, in milliseconds.

    def step(self, first=1, last=None):
        """The median time from one request to the next."""
        times = self.arrivals[first - 1 : last and last + 1]
        return statistics.median(map(float.__sub__, times[1:], times))


class InstantModel(ThreadingHTTPServer):
    """Asks for `steps` shell commands, then ends the turn. It spends no time on the requests."""

    def __init__(self, command="echo {}", certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.command, self.steps, self.arrivals, self.first_size = command, 0, [], 0
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def log_message(self, *arguments):
        pass

    def do_POST(self):
        model = self.server
        size = len(self.rfile.read(int(self.headers["content-length"])))
        model.first_size = model.first_size if model.arrivals else size
        model.arrivals.append(time.perf_counter() * 1000)
        number = len(model.arrivals)
        step = calls("bash", command=model.command.format(number))
        reply = step if number <= model.steps else says("Done.")
        if self.path == "/whole":
            body = json.dumps(reply.blocks[0]).encode()
        else:
            body = b"".join(events(reply, {"input_tokens": 0, "output_tokens": 1}))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Rig:
    """An empty home and project, and a bare virtual environment, which no `.pth` file slows."""

    def __init__(self, folder, python=sys.executable):
        self.folder = Path(folder)
        self.project = self.folder / "project"
        self.project.mkdir(parents=True)
        subprocess.run([python, "-m", "venv", "--without-pip", folder / "venv"], check=True)
        self.python = self.folder / "venv/bin/python3"
        self.env = {
            "PATH": f"{self.python.parent}:/usr/bin:/bin",
            "HOME": str(self.folder / "home"),
            "ANTHROPIC_API_KEY": "bench",
        }

    def run(self, argv, model, steps=0, **variables):
        model.steps, model.arrivals = steps, []
        env = {**self.env, "ANTHROPIC_BASE_URL": model.url, **variables}
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        start = time.perf_counter()
        subprocess.run(argv, env=env, cwd=self.project, check=True, **quiet)
        return Run((time.perf_counter() - start) * 1000, model.arrivals)


def medians(rounds, *measures):
    """The median of each measure. They take turns, so that a change in load hits all alike."""
    for measure in measures:
        measure()
    samples = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def print_table(*rows):
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        cells = (f"{cell:,.1f}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)
    print()
