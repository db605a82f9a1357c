"""The flags of a checked run."""

from argparse import ArgumentParser, Namespace, _ActionsContainer

from amplifier_agent.checks.options import DEFAULT_ROUNDS, DEFAULT_SECONDS, CheckOptions


def add_checked_flags(parser: ArgumentParser, attempts: bool = True) -> None:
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
    repeatable("--setup", "COMMAND", "Run this before the model, and before a sandbox's checks.")
    repeatable(
        "--protect", "GLOB", "Refuse work that changes a path matching this gitignore pattern."
    )
    flag("--clean", "Keep files that git ignores from the checks, and from coming back.")
    flag("--no-baseline", "Do not run the checks on the untouched project too.")
    flag("--sandbox", "Work on a copy of the project, without home, keys or network.")
    about = "Work in this twin, or with image:NAME in that container image."
    group.add_argument("--twin", metavar="PROFILE_OR_ID", default="", help=about)
    about = "How --sandbox isolates: namespaces (default), or landlock inside a container."
    group.add_argument("--isolation", metavar="KIND", default="", help=about)
    flag("--network", "Give the sandbox this machine's network.")
    repeatable("--expose", "PATH", "Show this path in the sandbox, read-only.")
    repeatable("--allow-host", "HOST[:PORT]", "Let the sandbox reach this host; `*.` is allowed.")
    repeatable("--hide", "GLOB", "Keep matching project files from the model, but not the checks.")
    for name, metavar, what in (
        ("memory", "SIZE", "memory, such as 2G,"),
        ("processes", "N", "processes and threads"),
        ("disk", "SIZE", "disk space, such as 5G,"),
    ):
        about = f"The most {what} that the sandbox's commands may use together."
        group.add_argument(f"--max-{name}", metavar=metavar, help=about)
    flag("--outside-tools", "Offer the web and MCP tools, which act outside the sandbox.")
    flag("--no-apply", "Keep the changes as a patch, even if the checks pass.")
    flag("--gate", "Have the project's .awm/ rules, checks and reviews govern the run.")
    repeatable("--scope-path", "PATH", "With --gate, refuse changes outside these paths.")
    if attempts:
        add_attempt_flags(group)
    else:
        parser.set_defaults(attempts=None, attempt_model=None, parallel_attempts=False)


def add_attempt_flags(parser: _ActionsContainer) -> None:
    add = parser.add_argument
    about = "If the checks still fail, start again in a new sandbox, up to N attempts in all."
    add("--attempts", metavar="N", type=int, help=about)
    about = "The model for the next attempt after the first. Repeatable."
    add("--attempt-model", metavar="NAME", action="append", help=about)
    about = "Run the attempts at once, and cancel the rest when one passes."
    add("--parallel-attempts", action="store_true", help=about)


def with_attempt_flags(options: CheckOptions, flags: Namespace) -> CheckOptions:
    return options._replace(
        attempts=flags.attempts,
        attempt_models=tuple(flags.attempt_model or ()),
        parallel_attempts=flags.parallel_attempts,
    )


def checked_options(flags: Namespace) -> CheckOptions:
    options = CheckOptions(
        checks=tuple(flags.check or ()),
        check_rounds=flags.check_rounds,
        check_timeout=flags.check_timeout,
        setup=tuple(flags.setup or ()),
        protect=tuple(flags.protect or ()),
        clean=flags.clean,
        no_baseline=flags.no_baseline,
        sandbox=flags.sandbox,
        twin=flags.twin,
        network=flags.network,
        expose=tuple(flags.expose or ()),
        outside_tools=flags.outside_tools,
        no_apply=flags.no_apply,
        gate=flags.gate,
        scope_paths=tuple(flags.scope_path or ()),
        allow_hosts=tuple(flags.allow_host or ()),
        isolation=flags.isolation,
        hide=tuple(flags.hide or ()),
        max_memory=flags.max_memory,
        max_processes=flags.max_processes,
        max_disk=flags.max_disk,
    )
    return with_attempt_flags(options, flags)
