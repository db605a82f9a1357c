"""`code`: the agent for people at a terminal, and for scripts that have one task."""

from amplifier_agent.cli.code.flags import build_parser, parse_flags
from amplifier_agent.core.cancel import raise_on_signals

__all__ = ["build_parser", "main"]


def main(argv: list[str], prog: str) -> int:
    raise_on_signals()
    flags = parse_flags(argv, prog)
    if flags.explain:
        from amplifier_agent.cli.code.explain import explain

        return explain(flags)
    if flags.interactive:
        from amplifier_agent.cli.code.startup import start_conversation

        return start_conversation(flags)
    from amplifier_agent.cli.code.headless import run_headless

    return run_headless(flags)
