"""The server that `serve restart` starts. Its settings come on stdin, where `ps` sees no key."""

import json
import sys

from amplifier_agent.server.lifecycle import serve
from amplifier_agent.server.settings import ServerSettings


def main(argv: list[str]) -> int:
    serve(ServerSettings(**json.load(sys.stdin)), show_key=False)  # Its stderr is a log file.
    return 0
