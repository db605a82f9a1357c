"""The commands that send one request: by flags, or as a whole envelope."""

import argparse
import os
import sys
from collections.abc import Callable

from amplifier_agent.awm import envelope
from amplifier_agent.awm.errors import AwmError
from amplifier_agent.awm.payloads import COMMANDS, EXPORTABLE
from amplifier_agent.awm.values import readable_json
from amplifier_agent.cli.awm.flags import (
    UsageError,
    add_payload_flags,
    add_switch,
    collect,
    flag_of,
    read_input,
)
from amplifier_agent.core.errors import AgentError, describe_os_error
from amplifier_agent.core.files import write_atomic
from amplifier_agent.core.jsonio import Json

# For --exit-code: which results of each command count as a failure.
_IS_FAILURE: dict[str, Callable[[Json], bool]] = {
    "verify": lambda result: result["status"] == "failed",
    "review": lambda result: result["review_status"] == "blocked",
    "done": lambda result: not result["accepted"],
}
_HEALTH_EXAMPLES = (
    "sync_working_tree indexes uncommitted changes, index_unindexed_files indexes what is missing, "
    "and sync_ruleset reloads the rules. Preview them with `--fix all --dry-run`."
)


def add_flags(parser: argparse.ArgumentParser, command: str) -> None:
    add_payload_flags(parser, COMMANDS[command].payload)
    parser.add_argument("--request-id", metavar="ID", help="The id that the result repeats.")
    if command in EXPORTABLE:
        formats = ("json", "markdown")
        parser.add_argument("--format", choices=formats, help="Print a document, not an envelope.")
        parser.add_argument("--out-file", metavar="PATH", help="Write that document to a file.")
        add_switch(parser, "--force", "Overwrite that file.")
    if command in _IS_FAILURE:
        add_switch(parser, "--exit-code", "Exit with 1 when failed, blocked or not accepted.")
    if command == "context":
        parser.set_defaults(phase="execute")
    elif command == "fetch":
        help_text = "The version that you hold of a key. Repeatable."
        parser.add_argument("--expect", action="append", metavar="KEY=VERSION", help=help_text)
    elif command == "health":
        add_switch(parser, "--dry-run", "Only show what the fixers would do.")
        parser.epilog = _HEALTH_EXAMPLES


def send(command: str, options: argparse.Namespace) -> int:
    payload = _payload(command, options)
    if command in EXPORTABLE:
        if options.out_file and not options.format:
            raise UsageError("--out-file needs --format.")
        if options.force and not options.out_file:
            raise UsageError("--force needs --format and --out-file.")
        if options.format:
            return _export({"format": options.format, command: payload}, options)
    reply = envelope.answer_call(command, payload, os.environ, options.request_id)
    failed = _print(reply)
    strict = command in _IS_FAILURE and options.exit_code
    return int(failed or bool(strict and _IS_FAILURE[command](reply["result"])))


def add_envelope_flags(parser: argparse.ArgumentParser) -> None:
    help_text = "The request's file. Default: stdin."
    parser.add_argument("--in", dest="path", default="-", metavar="PATH", help=help_text)


def run(options: argparse.Namespace) -> int:
    try:
        request = _read_envelope(options.path)
    except AwmError as error:
        return _print(envelope.failure(error))
    return _print(envelope.answer(request, os.environ))


def validate(options: argparse.Namespace) -> int:
    try:
        envelope.read_request(_read_envelope(options.path))
    except AwmError as error:
        return _print({"ok": False, "error": {"code": error.code, "message": error.message}})
    return _print({"ok": True})


def _read_envelope(path: str) -> object:
    try:
        return envelope.parse_json(read_input(path))
    except UsageError as error:
        if path == "-":
            raise AwmError("READ_FAILED", str(error)) from error
        raise


def _payload(command: str, options: argparse.Namespace) -> Json:
    validator = COMMANDS[command].payload
    payload = collect(options, validator)
    for name, field in validator.fields.items():
        if field.required and name not in payload:
            raise UsageError(f"{flag_of(name, field)} or --{field.source}-file is required.")
    if command in ("review", "done") and not payload.keys() & validator.any_of:
        raise UsageError("--receipt-id or --plan-key is required.")
    if command == "fetch":
        for pair in options.expect or ():
            key, _, version = pair.rpartition("=")
            if not key or not version:
                raise UsageError(f"--expect takes KEY=VERSION, not {pair!r}.")
            payload.setdefault("expected_versions", {})[key] = version
    if command == "health":
        if options.dry_run and options.apply:
            raise UsageError("Give only one of --dry-run and --apply.")
        if options.dry_run or "fixers" in payload:
            payload.setdefault("apply", not options.dry_run)
    return payload


def _export(payload: Json, options: argparse.Namespace) -> int:
    target = options.out_file
    if target and os.path.lexists(target) and not options.force:
        raise AgentError("runtime", f"{target} exists.", "Pass --force to overwrite it.")
    reply = envelope.answer_call("export", payload, os.environ, options.request_id)
    if not reply["ok"]:
        return _print(reply)
    content = reply["result"]["content"]
    if not target:
        sys.stdout.write(content)
        return 0
    try:
        if os.path.exists(target) and not os.path.isfile(target):  # Such as /dev/stdout.
            with open(target, "w", encoding="utf-8") as stream:
                stream.write(content)
        else:
            write_atomic(os.path.realpath(target), content.encode(), mode=None)
    except OSError as error:
        remedy = "Check that its folder exists and can be written to."
        raise AgentError("runtime", describe_os_error(error), remedy) from error
    return 0


def _print(reply: Json) -> int:
    print(readable_json(reply))
    return int(not reply["ok"])
