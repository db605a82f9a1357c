"""`acp`: the agent inside an editor."""

import os
import sys
from argparse import Namespace
from functools import partial

from amplifier_agent.cli import PROGRAM
from amplifier_agent.cli.checked_flags import add_checked_flags
from amplifier_agent.cli.code.flags import add_agent_flags
from amplifier_agent.cli.parsing import Parser
from amplifier_agent.core.cancel import CancelToken, cancel_on_signals, interruption
from amplifier_agent.core.config import DEFAULT_PROVIDER, PROVIDER_NAMES, load_config
from amplifier_agent.core.errors import AgentError

_DESCRIPTION = "Serve an editor over the Agent Client Protocol, on standard input and output."


def build_parser(prog: str) -> Parser:
    parser = Parser(prog, description=_DESCRIPTION)
    parser.add_argument("--login", action="store_true", help="Store a provider's key, and exit.")
    add_agent_flags(parser, "The most model replies for one prompt.")
    either = parser.add_mutually_exclusive_group().add_argument
    either("-y", "--yes", action="store_true", help="Approve every call.")
    either("-n", "--no", action="store_true", help="Decline every call that needs approval.")
    add_checked_flags(parser, attempts=False)
    parser.set_defaults(program=PROGRAM, interactive=True, resume=None, latest=False)
    return parser


def main(argv: list[str], prog: str) -> int:
    flags = build_parser(prog).parse_args(argv)
    if flags.login:
        return _log_in(flags)
    from amplifier_agent.acp.methods import AcpAgent
    from amplifier_agent.acp.options import SpecSource
    from amplifier_agent.cli.code.settings import build_spec, switched_provider, variables
    from amplifier_agent.core.frozen import replace

    if sys.stdin.isatty():
        print("This command is for an editor to start. Ctrl-D ends it.", file=sys.stderr)
    env, stop = variables(), CancelToken()
    source = SpecSource(
        env,
        lambda cwd: replace(build_spec(flags, env, cwd), max_turns=flags.max_turns),
        partial(switched_provider, flags, env),
    )
    with cancel_on_signals(stop) as signals:
        AcpAgent(source, argv).serve(stop)
    if signals:
        raise interruption(signals)
    return 0


def _log_in(flags: Namespace) -> int:
    """Editors take the exit status 0 to mean that a session can start."""
    from amplifier_agent.cli import auth
    from amplifier_agent.providers.auth.credentials import find_credential, vendor_named

    name, config = flags.provider, load_config(flags.config, os.environ)
    if not name and config.document.get("provider") is not None:
        name = config.provider.module
    if not name and sys.stdin.isatty():
        name = _ask(f"Providers: {', '.join(PROVIDER_NAMES)}\nProvider [{DEFAULT_PROVIDER}]: ")
    vendor = vendor_named(name or DEFAULT_PROVIDER)
    command = ["login" if vendor.needs == "login" else "set", vendor.name]
    if vendor.needs == "url" or not vendor.base_url:
        command.append(f"--endpoint={_ask('Address: ') or vendor.base_url}")
    if vendor.needs == "key":
        command.append("--stdin")
    auth.main(command, f"{PROGRAM} auth")
    if not (credential := find_credential(vendor.name, os.environ)).resolvable:
        raise AgentError("runtime", f"{vendor.name} is not set up yet.", credential.remedy)
    return 0


def _ask(question: str) -> str:
    print(question, end="", file=sys.stderr, flush=True)
    return sys.stdin.buffer.readline(4096).decode("utf-8-sig", "replace").strip()
