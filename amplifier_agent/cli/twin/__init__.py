"""`twin`: launch and use disposable environments. Results are one line of JSON on stdout."""

import json
import os
import signal
import sys
from argparse import Namespace

from amplifier_agent.cli.twin.flags import build_parser, parse
from amplifier_agent.cli.twin.progress import say, showing_progress
from amplifier_agent.core.cancel import raise_on_signals
from amplifier_agent.core.errors import AgentError
from amplifier_agent.twin import twins

__all__ = ["build_parser", "main"]


def main(argv: list[str], prog: str) -> int:
    args = parse(argv, prog)
    args.prog = prog
    raise_on_signals()
    try:
        if args.action == "exec":
            from amplifier_agent.cli.twin.execute import execute

            return execute(args)
        result = _ACTIONS[args.action](args)
    except BrokenPipeError:
        raise
    except Exception as error:
        if os.environ.get("AMPLIFIER_AGENT_TRACEBACK"):
            raise
        failure = AgentError.wrap(error)
        if args.action == "check-readiness":
            print(json.dumps({"error": failure.message}), file=sys.stderr, flush=True)
            return 2
        say(f"Error: {failure.message}\n{failure.remediation or ''}".strip())
        return 1
    print(json.dumps(result))
    return int(isinstance(result, dict) and result.get("ready") is False)


def _variables(args: Namespace) -> dict[str, str]:
    pairs = [text.partition("=") for text in args.var]
    for number, (name, equals, _) in enumerate(pairs, 1):
        if not (name and equals):  # It is not shown, since it may be a bare secret.
            raise AgentError(
                "twin_invalid", f"Invalid --var (number {number}): expected KEY=VALUE."
            )
    return {name: value for name, _, value in pairs}


def _ignore_signals() -> None:
    """The twin exists, so the caller must now get its id."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)


def _launch(args: Namespace) -> object:
    from amplifier_agent.twin.allowed_hosts import parse_allowed_hosts
    from amplifier_agent.twin.launch import LaunchRequest, launch

    request = LaunchRequest(args.profile, _variables(args), args.name, args.hostname, args.backend)
    request = request._replace(allowed_hosts=parse_allowed_hosts(args.allow_host))
    with showing_progress() as report:
        machine, mocks = launch(request, os.environ, report, on_commit=_ignore_signals)
    record = machine.record
    result = {"id": record.id, "name": record.id, **twins.describe(machine)}
    if record.ports:
        result["container_ip"] = record.address
    if mocks:
        result["mock_services"] = mocks
    hint = f"Readiness checks configured. Poll with: {args.prog} check-readiness {record.id}"
    return result | {"info": [hint] if record.readiness else []}


def _check_readiness(args: Namespace) -> object:
    from amplifier_agent.twin.readiness import check_readiness

    try:
        machine = twins.find_launched(args.id, os.environ)
    except AgentError as error:
        if error.code != twins.STARTING:
            raise
        return {"ready": False, "message": "the launch is under way", "checks": {}}
    return check_readiness(machine, not args.skip_access_check)


def _update(args: Namespace) -> object:
    from amplifier_agent.twin.readiness import check_readiness
    from amplifier_agent.twin.update import update

    variables, machine = _variables(args), twins.find_launched(args.id, os.environ)
    with showing_progress() as report:
        result = update(machine, variables, report)
        return result if args.skip_readiness else result | {"readiness": check_readiness(machine)}


def _copy(args: Namespace) -> object:
    from amplifier_agent.twin import transfer

    machine = twins.find_running(args.id, os.environ)
    options = transfer.TransferOptions(args.recursive, args.create_dirs, args.timeout)
    with showing_progress() as report:
        if args.action == "file-push":
            options = options._replace(mode=args.mode, uid=args.uid, gid=args.gid)
            transfer.push(machine, args.sources, args.dest, options)
        else:
            transfer.pull(machine, args.sources, args.dest, options, report)
    return {
        "instance_id": args.id,
        "sources": args.sources,
        "dest": args.dest,
        "recursive": args.recursive,
    }


def _images(args: Namespace) -> object:
    from amplifier_agent.twin.images.cache import ImageCache
    from amplifier_agent.twin.images.names import parse_name
    from amplifier_agent.twin.namespaces.machine import require_linux

    with showing_progress() as report:
        cache = ImageCache(os.environ, report)
        if not args.pull:
            return {"removed": cache.prune()} if args.prune else cache.describe()
        require_linux()
        if not (name := parse_name(args.pull.strip(), os.getcwd())):
            remedy = "Give a name such as debian:12, an OCI layout or a `docker save` archive."
            raise AgentError("twin_invalid", f"{args.pull} names no container image.", remedy)
        with cache.using(name, refresh=True) as image:
            return next(row for row in cache.describe() if row["id"] == image["id"])


def _destroy(args: Namespace) -> object:
    with showing_progress() as report:
        twins.destroy(twins.find(args.id, os.environ), report)
    return {"id": args.id, "destroyed": True}


_ACTIONS = {
    "launch": _launch,
    "check-readiness": _check_readiness,
    "update": _update,
    "status": lambda args: twins.describe(twins.find(args.id, os.environ)),
    "list": lambda args: twins.list_all(os.environ, say),
    "images": _images,
    "file-push": _copy,
    "file-pull": _copy,
    "destroy": _destroy,
}
