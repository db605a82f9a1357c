"""`doctor`: try each part of this installation, and change nothing."""

import os
from collections.abc import Iterator
from functools import partial

from amplifier_agent.cli.doctor import program, settings, storage
from amplifier_agent.cli.doctor.findings import FAIL, Check, Env, Finding, explain
from amplifier_agent.cli.parsing import Parser
from amplifier_agent.core.text import one_line


def build_parser(prog: str) -> Parser:
    parser = Parser(prog, description="Try each part of this installation, and change nothing.")
    add = partial(parser.add_argument, action="store_true")
    add("--strict", help="Fail if the start-up cache is missing, as an image's build should.")
    add("--quick", help="Check only Python and the start-up cache.")
    add("--emit-sha", help="Also print the SHA-256 of each built-in module's source name.")
    return parser


def main(argv: list[str], prog: str) -> int:
    flags = build_parser(prog).parse_args(argv)
    checks: dict[str, Check] = {"python": program.python}
    if not flags.quick:
        checks |= {
            "program": program.archive,
            "bundle default_provider": program.default_provider,
            "bundle modules": program.modules,
            "routing matrix": program.routing,
            "approval": program.approval,
            "config root": partial(storage.root, "config"),
            "cache root": partial(storage.root, "cache"),
            "state root": partial(storage.root, "state"),
            "session store": storage.sessions,
            "host config": settings.host_config,
            "credentials": settings.credentials,
            "mcp": settings.mcp,
            "twins": settings.twins,
        }
    checks["prepared cache"] = partial(storage.cache, flags.strict)
    if flags.emit_sha:
        checks["module"] = program.source_hashes
    failed = False
    for subject, check in checks.items():
        for mark, text in _findings(check, os.environ):
            print(f"[{mark}] {subject}: {one_line(text, 2000)}", flush=True)
            failed = failed or mark == FAIL
    return int(failed)


def _findings(check: Check, env: Env) -> Iterator[Finding]:
    try:
        yield from check(env)
    except Exception as error:
        yield FAIL, explain(error)
