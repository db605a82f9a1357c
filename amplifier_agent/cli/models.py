"""`models list`: the models that providers offer right now."""

import json
import os
import sys
from argparse import ArgumentTypeError, Namespace
from collections.abc import Sequence

from amplifier_agent.cli.listings import add_list_command, show_warnings, wants_json
from amplifier_agent.cli.parsing import Parser
from amplifier_agent.cli.tables import table
from amplifier_agent.core.clock import timestamp
from amplifier_agent.core.config import ProviderChoice
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.text import printable
from amplifier_agent.providers.auth.credentials import (
    all_credentials,
    find_credential,
    vendor_named,
)
from amplifier_agent.providers.listing import (
    DEFAULT_SECONDS,
    Listing,
    as_json,
    latest,
    list_models,
    with_provider_prefix,
)

_MAX_SECONDS = 3600


def build_parser(prog: str) -> Parser:
    parser = Parser(prog, description="List the models that providers offer.")
    command = add_list_command(parser, "Ask one provider, or all that have credentials.")
    command.add_argument("--provider", metavar="ID", help="Ask only this provider.")
    command.add_argument(
        "--timeout",
        type=_seconds,
        default=DEFAULT_SECONDS,
        metavar="SECONDS",
        help=f"How long to wait for the answers (default: {DEFAULT_SECONDS:g}).",
    )
    command.add_argument(
        "--latest", action="store_true", help="Show only the newest model of each family."
    )
    return parser


def main(argv: list[str], prog: str) -> int:
    flags = build_parser(prog).parse_args(argv)
    return _list_all(flags) if flags.provider is None else _list_one(flags)


def _list_one(flags: Namespace) -> int:
    name = vendor_named(flags.provider).name
    show_warnings([find_credential(name, os.environ).warning])
    (listing,) = _fetch_listings([name], flags)
    if listing.error:
        _print_problem(name, _error_text(listing.error))
        return 2
    if not listing.models:
        _print_problem(name, "It lists no models. Name yours in provider.config.default_model.")
    if wants_json(flags):
        _print_json(provider=name, models=[as_json(info) for info in listing.models])
    elif listing.models:
        _print_table([listing])
    return 0


def _list_all(flags: Namespace) -> int:
    found = all_credentials(os.environ)
    show_warnings(credential.warning for credential in found)
    answers = {
        a.provider: a
        for a in _fetch_listings([a.vendor.name for a in found if a.resolvable], flags)
    }
    listings = []
    for credential in found:
        name = credential.vendor.name
        missing = AgentError("provider_not_configured", "No credentials.", credential.remedy)
        listing = answers.get(name) or Listing(name, "credentials_missing", error=missing)
        listings.append(
            listing._replace(models=[with_provider_prefix(name, m) for m in listing.models])
        )
    any_answered = any(listing.status == "ok" for listing in listings)
    if wants_json(flags):
        _print_json(results=[_result(listing) for listing in listings])
    elif any_answered:
        _print_table(listings)
    for listing in listings:
        if listing.error and (listing.status == "error" or not any_answered):
            _print_problem(listing.provider, _error_text(listing.error))
    return 0 if any_answered else 2


def _fetch_listings(names: Sequence[str], flags: Namespace) -> list[Listing]:
    listings = list_models([ProviderChoice(name) for name in names], os.environ, flags.timeout)
    return [one._replace(models=latest(one.models)) if flags.latest else one for one in listings]


def _result(listing: Listing) -> Json:
    models = [as_json(info) for info in listing.models]
    result: Json = {"provider": listing.provider, "status": listing.status, "models": models}
    return result | ({"error": _error_text(listing.error)} if listing.error else {})


def _print_json(**fields: object) -> None:
    print(json.dumps({"schema_version": 1, "fetched_at": timestamp(), **fields}, indent=2))


def _print_table(listings: Sequence[Listing]) -> None:
    rows = [
        (
            listing.provider,
            info.id,
            info.display_name,
            info.context_window or "-",
            info.max_output_tokens or "-",
            ", ".join(info.capabilities),
        )
        for listing in listings
        for info in listing.models
    ]
    print(table(("PROVIDER", "ID", "NAME", "CONTEXT", "OUTPUT", "CAPABILITIES"), rows))


def _error_text(error: AgentError) -> str:
    return f"{error.message} {error.remediation or ''}".strip()


def _print_problem(provider: str, message: str) -> None:
    print(printable(f"# {provider}: {message}"), file=sys.stderr)


def _seconds(text: str) -> float:
    try:
        if 0 < (seconds := float(text)) <= _MAX_SECONDS:
            return seconds
    except ValueError:
        pass
    raise ArgumentTypeError(f"give a number of seconds above 0, and at most {_MAX_SECONDS}")
