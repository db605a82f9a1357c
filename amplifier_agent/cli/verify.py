"""`verify`: check that a turn emits the events that hosts rely on."""

from amplifier_agent.cli.parsing import Parser
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.text import printable

REQUIRED_EVENTS = ("result/delta", "result/final", "tool/started", "tool/completed", "usage")


def build_parser(prog: str) -> Parser:
    parser = Parser(prog, description="Check that a turn emits the events that hosts rely on.")
    hint = "Run a turn against a built-in mock model, and look at its events."
    parser.add_argument("--check-hooks", action="store_true", help=hint)
    return parser


def main(argv: list[str], prog: str) -> int:
    if not build_parser(prog).parse_args(argv).check_hooks:
        print("[ OK ] nothing to check; --check-hooks checks the events of a turn")
        return 0
    try:
        emitted = _events_of_a_turn()
    except Exception as error:
        print(printable(f"[FAIL] hook coverage: the turn failed: {AgentError.wrap(error).message}"))
        return 1
    if missing := [event for event in REQUIRED_EVENTS if event not in emitted]:
        print(f"[FAIL] hook coverage: a turn did not emit {', '.join(missing)}")
        return 1
    print(f"[ OK ] hook coverage: a turn emitted {', '.join(REQUIRED_EVENTS)}")
    return 0


def _events_of_a_turn() -> set[str]:
    from amplifier_agent.cli.selftest import run_selftest
    from amplifier_agent.protocol.events import JsonEventEncoder

    emitted: set[str] = set()
    run_selftest(listener=JsonEventEncoder(lambda kind, fields: emitted.add(kind)))
    return emitted
