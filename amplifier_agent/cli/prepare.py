"""`prepare`: build the start-up cache and fetch skills from git, ahead of the first turn."""

import os
import sys

from amplifier_agent.boot import bytecode_cache
from amplifier_agent.bundle.locations import is_git_url
from amplifier_agent.cli.listings import show_warnings
from amplifier_agent.cli.parsing import Parser
from amplifier_agent.core.config import load_config
from amplifier_agent.core.errors import AgentError, describe_os_error
from amplifier_agent.core.paths import HOME_VARIABLE
from amplifier_agent.core.text import printable


def build_parser(prog: str) -> Parser:
    about = "Build the start-up cache, and fetch the skills that the host config names by git URL."
    parser = Parser(prog, description=about)
    parser.add_argument("--config", metavar="PATH", help="The host config, a JSON file.")
    return parser


def main(argv: list[str], prog: str) -> int:
    flags = build_parser(prog).parse_args(argv)
    try:
        bytecode_cache.warm(os.environ)
    except OSError as error:
        raise AgentError(
            "runtime",
            f"Cannot build the start-up cache. {describe_os_error(error)}",
            f"Point {HOME_VARIABLE} at a writable folder with free space. Turns run without it.",
        ) from error
    print("[ OK ] bundle cache primed", flush=True)
    fetched = [_fetch(entry) for entry in _git_urls(flags.config)]
    return 0 if all(fetched) else 1


def _git_urls(flag: str | None) -> list[str]:
    try:
        config = load_config(flag, os.environ)
    except AgentError as error:
        if flag is not None:
            raise
        # An image may set the variable while it is built, and get the file when it runs.
        show_warnings([f"No skills were fetched. {error.message}"])
        return []
    return list(dict.fromkeys(filter(is_git_url, config.skill_folders)))


def _fetch(entry: str) -> bool:
    from amplifier_agent.bundle.git_skills import SkillRepository
    from amplifier_agent.bundle.skill_fetching import fetch_skills

    try:
        repository = SkillRepository.parse(entry)
        commit = fetch_skills(repository, os.environ, lambda text: show_warnings([text]))
    except AgentError as error:
        print(printable(f"[FAIL] {error.message} {error.remediation}"), file=sys.stderr)
        return False
    print(printable(f"[ OK ] skills of {repository.label} pinned to {commit}"), flush=True)
    return True
