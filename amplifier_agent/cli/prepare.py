"""`prepare`: build the start-up cache ahead of the first turn."""

import os

from amplifier_agent.boot import bytecode_cache
from amplifier_agent.cli.parsing import Parser
from amplifier_agent.core.errors import AgentError, describe_os_error
from amplifier_agent.core.paths import HOME_VARIABLE


def build_parser(prog: str) -> Parser:
    return Parser(prog, description="Build the start-up cache, so that the first turn need not.")


def main(argv: list[str], prog: str) -> int:
    build_parser(prog).parse_args(argv)
    try:
        bytecode_cache.warm(os.environ)
    except OSError as error:
        raise AgentError(
            "runtime",
            f"Cannot build the start-up cache. {describe_os_error(error)}",
            f"Point {HOME_VARIABLE} at a writable folder with free space. Turns run without it.",
        ) from error
    print("[ OK ] bundle cache primed")
    return 0
