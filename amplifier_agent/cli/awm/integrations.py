"""The commands that are not requests: the MCP server, evidence, import and the hooks."""

import argparse
import os
import sys

from amplifier_agent import __version__
from amplifier_agent.awm.project import Project
from amplifier_agent.awm.settings import AwmSettings
from amplifier_agent.awm.values import readable_json
from amplifier_agent.cli.awm.flags import add_switch
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import dumps, loads


def add_mcp_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-v", "--version", action="version", version=f"awm-mcp {__version__}")


def mcp(options: argparse.Namespace) -> int:
    from amplifier_agent.awm.mcp import serve

    serve(sys.stdin.buffer, sys.stdout.buffer, os.environ)
    return 0


def add_evidence_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("range", metavar="RANGE", help="The commits, such as origin/main...HEAD.")
    parser.add_argument("--project", default="", metavar="ID", help="The project.")
    note = "Exit with 1 if a file is uncovered. Also AWM_EVIDENCE_ENFORCE=true."
    add_switch(parser, "--enforce", note)


def evidence(options: argparse.Namespace) -> int:
    from amplifier_agent.awm.evidence import gather

    settings = AwmSettings(os.environ)
    found = gather(Project(settings, options.project), options.range)
    sys.stdout.write(found.as_markdown())
    enforce = (
        settings.enabled("AWM_EVIDENCE_ENFORCE") if options.enforce is None else options.enforce
    )
    return int(enforce and bool(found.uncovered))


def add_import_flags(parser: argparse.ArgumentParser) -> None:
    help_text = "The original awm's database. Default: AWM_SQLITE_PATH, or .awm/context.db."
    parser.add_argument("--from", dest="source", metavar="PATH", help=help_text)


def import_original(options: argparse.Namespace) -> int:
    from amplifier_agent.awm.importer import import_database

    print(readable_json(import_database(AwmSettings(os.environ), options.source)))
    return 0


def add_hook_flags(parser: argparse.ArgumentParser) -> None:
    from amplifier_agent.awm.hooks import HOOKS

    parser.add_argument("name", choices=HOOKS, metavar="NAME", help=f"One of {', '.join(HOOKS)}.")


def hook(options: argparse.Namespace) -> int:
    from amplifier_agent.awm.hooks import HOOKS, HarnessSession

    try:
        event = loads(sys.stdin.buffer.read())
    except ValueError:
        event = None
    if not isinstance(event, dict):
        # Not a usage error: to a harness, exit status 2 means that the action is refused.
        raise AgentError("runtime", "A hook reads its event, a JSON object, from stdin.")
    if answer := HOOKS[options.name](HarnessSession(Project(AwmSettings(os.environ)), event)):
        print(dumps(answer))
    return 0
