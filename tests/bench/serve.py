"""One server under load: many streams at once, then many requests and what they leave behind."""

import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.model import ScriptedModel, says
from tests.support.program import Program
from tests.support.server import Server

STREAMS = 100
STREAMS_SECONDS = 3
CLIENTS = 4


def ask(server, count, clients):
    """The seconds that `count` streamed turns take."""

    def one(number):
        assert server.chat(f"Turn {number}", stream=True).streamed_content == f"Turn {number}"

    began = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(one, range(count)))
    return time.perf_counter() - began


def report(load, seconds, server):
    kilobytes = int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(server.process.pid)]))
    print(f"| {load} | {seconds:.2f} | {kilobytes / 1024:.1f} |", flush=True)


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        Program(Path(folder)) as program,
        ScriptedModel() as model,
    ):
        program.env |= model.env

        def echo(request, delay=0):
            model.requests.clear()
            time.sleep(delay)
            return says(request.user_texts[0])

        print("| Load | Seconds | Server's memory afterwards (MiB) |\n|---|---|---|")
        model.always(lambda request: echo(request, delay=1))
        server = Server(program)
        at_once = ask(server, STREAMS, STREAMS)
        report(f"{STREAMS} streams at once, the model taking 1 s", at_once, server)
        server.close()

        model.always(echo)
        server = Server(program)
        seconds = ask(server, 1000, CLIENTS)
        report(f"1,000 requests from {CLIENTS} clients", seconds, server)
        seconds += ask(server, 9000, CLIENTS)
        report(f"10,000 requests from {CLIENTS} clients", seconds, server)
        server.close()
    if at_once > STREAMS_SECONDS:
        raise SystemExit(f"{STREAMS} streams took more than {STREAMS_SECONDS} s.")


if __name__ == "__main__":
    main()
