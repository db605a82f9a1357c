"""The flags of a checked run."""

from argparse import ArgumentParser, Namespace

from amplifier_agent.checks.options import DEFAULT_ROUNDS, DEFAULT_SECONDS, CheckOptions


def add_checked_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("checked runs")

    def flag(name: str, help: str) -> None:
        group.add_argument(name, action="store_true", help=help)

    def repeatable(name: str, metavar: str, help: str) -> None:
        group.add_argument(name, metavar=metavar, action="append", help=f"{help} Repeatable.")

    repeatable("--check", "COMMAND", "Accept the work only if this passes.")
    rounds = f"How often failing checks go back to the model (default {DEFAULT_ROUNDS})."
    group.add_argument("--check-rounds", metavar="N", type=int, help=rounds)
    seconds = f"When a check counts as failed (default {DEFAULT_SECONDS})."
    group.add_argument("--check-timeout", metavar="SECONDS", type=int, help=seconds)
    flag("--sandbox", "Work on a copy of the project, without home, keys or network.")
    group.add_argument("--twin", metavar="PROFILE_OR_ID", default="", help="Work in this twin.")
    flag("--network", "Give the sandbox this machine's network.")
    repeatable("--expose", "PATH", "Show this path in the sandbox, read-only.")
    flag("--outside-tools", "Offer the web and MCP tools, which act outside the sandbox.")
    flag("--no-apply", "Keep the changes as a patch, even if the checks pass.")
    flag("--gate", "Have the project's .awm/ rules, checks and reviews govern the run.")
    repeatable("--scope-path", "PATH", "With --gate, refuse changes outside these paths.")


def checked_options(flags: Namespace) -> CheckOptions:
    return CheckOptions(
        tuple(flags.check or ()),
        flags.check_rounds,
        flags.check_timeout,
        flags.sandbox,
        flags.twin,
        flags.network,
        tuple(flags.expose or ()),
        flags.outside_tools,
        flags.no_apply,
        flags.gate,
        tuple(flags.scope_path or ()),
    )
