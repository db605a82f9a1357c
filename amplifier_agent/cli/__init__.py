"""Picks the command and ends the process.

A command is a module of this package with `build_parser(prog)` and `main(argv, prog) -> int`.
Every start passes through here, so nothing is imported until a command needs it.
"""

import gc
import posix
import sys

PROGRAM = "amplifier-agent"

COMMANDS = {
    "run": "Run one turn for a host program.",
    "code": "Work with the agent in a terminal, or give it one task.",
    "batch": "Run many checked tasks, each on a fresh clone.",
    "acp": "Work with the agent in an editor, over the Agent Client Protocol.",
    "sessions": "List, show, fork, export and delete stored conversations.",
    "serve": "Serve the agent behind an OpenAI-compatible endpoint.",
    "twin": "Launch and use disposable environments.",
    "awm": "Keep a project's rules, plans and completion gates.",
    "auth": "Store and inspect providers' credentials.",
    "providers": "Show which providers have credentials.",
    "models": "List the models that providers offer.",
    "skills": "List the skills that a user can invoke.",
    "modes": "List the modes.",
    "mcp": "List MCP servers, and sign in to them.",
    "config": "Show the resolved configuration.",
    "doctor": "Check this installation.",
    "verify": "Check that a turn emits the events that hosts rely on.",
    "prepare": "Build the start-up cache, and fetch skills from git.",
    "cache": "Clear the start-up cache.",
    "migrate": "Move data from older storage layouts.",
    "update": "Replace this program with a newer release.",
    "version": "Print the program's and the protocol's versions.",
}

# Called through a link with one of these names, the program is that command.
ALIASES = {
    "nanoPyCodeAgent": ["code"],
    "amplifier-digital-twin": ["twin"],
    "awm": ["awm"],
    "awm-mcp": ["awm", "mcp"],
}

# Leads the arguments of a process that runs one of our modules: see `core.program`.
HELPER_FLAG = "--internal-helper"
# A process that outlives an update starts its helpers in the new file, by their old names.
_RENAMED_HELPERS = {"twin.namespaces.keeper": "twin.namespaces.supervisor"}


def main() -> None:
    # Start-up allocates much and frees little, so early collections are wasted.
    gc.set_threshold(50_000)
    try:
        _prepare_streams()
        status = _dispatch(sys.argv[0].rpartition("/")[2], sys.argv[1:])
        sys.stdout.flush()
    except BaseException as error:
        from amplifier_agent.cli.failures import report

        status = report(error)
    # Commands have closed what they opened. Tearing the interpreter down would only cost time.
    posix._exit(status)


def _prepare_streams() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        stream = getattr(sys, name)
        if stream is None:
            # Fill a closed descriptor, or the next file opened would receive our output.
            setattr(sys, name, open("/dev/null", mode, encoding="utf-8"))  # noqa: SIM115
        elif mode == "w":
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def _dispatch(called_as: str, argv: list[str]) -> int:
    if argv[:1] == [HELPER_FLAG]:
        module = _RENAMED_HELPERS.get(argv[1], argv[1])
        return int(__import__(f"amplifier_agent.{module}", fromlist=["main"]).main(argv[2:]))
    if called_as in ALIASES:
        command, *rest = ALIASES[called_as] + argv
        prog = called_as
    elif argv and argv[0] in COMMANDS:
        command, *rest = argv
        prog = f"{PROGRAM} {command}"
    else:
        command, rest, prog = "overview", argv, PROGRAM
    if command not in ("overview", "version"):
        _restore_after_kill()
    return int(__import__(f"{__name__}.{command}", fromlist=["main"]).main(rest, prog))


def _restore_after_kill() -> None:
    import os

    from amplifier_agent.environments import restore_after_kill

    for message in restore_after_kill(os.environ):
        print(f"[warning] {message}", file=sys.stderr)
