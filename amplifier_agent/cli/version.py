"""`version`: the probe that hosts run before every spawn."""

from amplifier_agent import __version__
from amplifier_agent.protocol.version import protocol_version

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amplifier_agent.cli.parsing import Parser


def build_parser(prog: str) -> "Parser":
    from amplifier_agent.cli.parsing import Parser

    parser = Parser(prog, description="Print the program's and the protocol's versions.")
    parser.add_argument("--json", action="store_true", help="Print them as one JSON object.")
    return parser


def main(argv: list[str], prog: str) -> int:
    # Importing argparse and json would double the time of the probe.
    if argv == ["--json"] or (argv and build_parser(prog).parse_args(argv).json):
        print(f'{{"version": "{__version__}", "protocolVersion": "{protocol_version()}"}}')
    else:
        print(f"amplifier-agent {__version__} (wire {protocol_version()})")
    return 0
