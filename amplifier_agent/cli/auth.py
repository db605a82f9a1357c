"""`auth`: store and inspect providers' credentials. No whole key is ever printed."""

import os
import re
import sys
from argparse import Namespace
from typing import NoReturn

from amplifier_agent.cli.listings import show_warnings
from amplifier_agent.cli.parsing import Parser
from amplifier_agent.cli.tables import table
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.text import printable
from amplifier_agent.core.vendors import Vendor
from amplifier_agent.providers.auth.credentials import (
    Credential,
    all_credentials,
    find_credential,
    is_address,
    vendor_named,
)
from amplifier_agent.providers.auth.key_command import MAX_KEY_BYTES
from amplifier_agent.providers.endpoint import check_key, full_url
from amplifier_agent.store.credentials import (
    changing_credentials,
    credentials_path,
    delete_credentials,
    read_credentials,
)


class _RedactingParser(Parser):
    """A misplaced argument may be a key, so errors do not quote it."""

    def error(self, message: str) -> NoReturn:
        quoting = r"(?s)(unrecognized arguments:|invalid choice:|ignored explicit argument) .*"
        super().error(re.sub(quoting, r"\1 (not shown)", message))


def build_parser(prog: str) -> Parser:
    parser = _RedactingParser(prog, description="Store and inspect providers' credentials.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    store, _, remove, _, clear, login = (
        commands.add_parser(name, help=summary, description=summary)
        for name, summary in {
            "set": "Store a provider's key or address. Environment variables take precedence.",
            "list": "Show each provider's credential, masked, and where it comes from.",
            "remove": "Delete one provider's stored credentials.",
            "status": "Say which credential each provider would use, or how to give it one.",
            "clear": "Delete the whole credentials file.",
            "login": "Log in to openai-chatgpt with a code that you enter in a browser.",
        }.items()
    )
    for command in (store, remove, login):
        command.add_argument("provider", metavar="PROVIDER", help="The provider's name.")
    store.add_argument(
        "key", nargs="?", metavar="API_KEY", help="Other users can see it here; prefer --stdin."
    )
    store.add_argument("--stdin", action="store_true", help="Read the key from standard input.")
    store.add_argument("--endpoint", metavar="URL", help="The address of the server or resource.")
    clear.add_argument("--force", action="store_true", help="Confirm the deletion.")
    return parser


def main(argv: list[str], prog: str) -> int:
    parser = build_parser(prog)
    flags = parser.parse_args(argv)
    match flags.command:
        case "set":
            _set(flags, parser)
        case "remove":
            _remove(flags.provider)
        case "login":
            _log_in(vendor_named(flags.provider))
        case "clear" if not flags.force:
            path = printable(credentials_path(os.environ))
            parser.exit(2, f"[warning] This would delete {path}. Add --force to do it.\n")
        case "clear":
            outcome = "Deleted" if delete_credentials(os.environ) else "There is no"
            _print(f"{outcome} {credentials_path(os.environ)}")
        case _:
            _report(flags.command)
    return 0


def _set(flags: Namespace, parser: Parser) -> None:
    vendor = vendor_named(flags.provider)
    if vendor.needs in ("token", "login"):
        remedy = find_credential(vendor.name, os.environ).remedy
        raise AgentError("runtime", f"{vendor.name} takes no stored key.", remedy)
    if flags.stdin and flags.key is not None:
        parser.error("give the key as an argument or with --stdin, not both")
    key, address = (_read_key() if flags.stdin else flags.key or "").strip(), flags.endpoint
    if vendor.needs == "url" and not address and is_address(key):
        key, address = "", key
    elif not key and (flags.stdin or flags.key is not None):
        parser.error("the key is empty")
    elif not key and not address:
        parser.error("give a key, --stdin or --endpoint")
    if len(key) > MAX_KEY_BYTES:
        parser.error(f"the key is longer than the limit of {MAX_KEY_BYTES >> 10} KiB")
    check_key(key, vendor)
    given = {"api_key": key, "endpoint": address and full_url(address.strip(), vendor)}
    with changing_credentials(os.environ) as entries:
        old = entries.get(vendor.name)
        kept = old if isinstance(old, dict) else {}
        entries[vendor.name] = kept | {name: value for name, value in given.items() if value}
    _print(f"Stored the credentials for {vendor.name} in {credentials_path(os.environ)}")
    credential = find_credential(vendor.name, os.environ)
    if credential.source == "env":
        show_warnings([f"{credential.variable} is set, and takes precedence over the file."])
    if not credential.resolvable:
        show_warnings([f"{vendor.name} needs more than that. {credential.remedy}"])


def _read_key() -> str:
    if sys.stdin.isatty():
        from getpass import getpass

        try:
            return getpass("Key (not shown): ")
        except EOFError:
            return ""
    return sys.stdin.buffer.read(2 * MAX_KEY_BYTES).decode("utf-8-sig", "replace")


def _remove(name: str) -> None:
    stored = read_credentials(os.environ)
    if name not in stored.entries:  # Another program's entry can be removed too.
        name = vendor_named(name).name
    if name in stored.entries or stored.problem:
        with changing_credentials(os.environ) as entries:
            entries.pop(name, None)
        _print(f"Removed {name} from {credentials_path(os.environ)}")
    elif vendor_named(name).needs == "login":
        from amplifier_agent.providers.auth.chatgpt_tokens import TokenFile

        _print(f"Nothing is stored for {name}. To log out, delete {TokenFile('', os.environ).path}")
    else:
        _print(f"Nothing is stored for {name}.")


def _log_in(vendor: Vendor) -> None:
    from amplifier_agent.core.cancel import CancelToken
    from amplifier_agent.core.network import Network
    from amplifier_agent.providers.auth.chatgpt_login import LOG_IN_AGAIN, ChatGptLogin
    from amplifier_agent.providers.errors import ProviderError, parsing

    if vendor.needs != "login":
        remedy = find_credential(vendor.name, os.environ).remedy
        raise AgentError("runtime", f"{vendor.name} has no login.", remedy)
    with Network(os.environ) as network:
        login = ChatGptLogin(network, os.environ)
        try:
            with parsing("a response"):
                login.begin(
                    lambda message: print(printable(message), file=sys.stderr), CancelToken()
                )
        except ProviderError as failure:
            raise failure.as_error(login.issuer, LOG_IN_AGAIN) from None
    _print(f"Logged in. The tokens are in {login.file.path}")


def _report(command: str) -> None:
    found = all_credentials(os.environ)
    show_warnings(credential.warning for credential in found)
    if command == "list":
        rows = [
            (credential.vendor.name, _masked(credential), _source(credential))
            for credential in found
        ]
        print(table(("PROVIDER", "VALUE", "SOURCE"), rows))
    else:
        for credential in found:
            _print(f"{credential.vendor.name:<18}{_status_text(credential)}")


def _masked(credential: Credential) -> str:
    if credential.vendor.needs == "url":
        from amplifier_agent.core.network_policy import shown_url

        return shown_url(credential.url or credential.vendor.base_url) or "-"
    if len(key := credential.key) >= 20:
        return f"{key[:6]}...{key[-4:]}"
    return "***" if key else "-"


def _source(credential: Credential) -> str:
    return {"env": f"env={credential.variable}", "none": "not set"}.get(
        credential.source, credential.source
    )


def _status_text(credential: Credential) -> str:
    if credential.source == "default":
        return f"USING built-in default ({credential.vendor.base_url})"
    if not credential.resolvable:
        return f"NOT SET{'' if credential.source == 'none' else ' in full'}. {credential.remedy}"
    return "USING file entry" if credential.source == "file" else f"USING {_source(credential)}"


def _print(message: str) -> None:
    print(printable(message))
