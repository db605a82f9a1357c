"""Checking whether a twin is ready: its profile's checks inside, and its ports from the host."""

import json
import shlex
import time
from typing import Any

from amplifier_agent.core import jsonio
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.text import truncate_middle
from amplifier_agent.twin.machine import ExecResult, Machine
from amplifier_agent.twin.twins import url_host
from amplifier_agent.twin.variables import redact_secrets

_CONNECT_SECONDS, _COMMAND_SECONDS = 10, 30


def check_readiness(machine: Machine, verify_access: bool = True) -> Json:
    record = machine.record
    ports = [port for port in record.ports if verify_access and port.get("verify", True)]
    if not (record.readiness or ports):
        return {"ready": None, "message": "profile has no readiness checks"}
    checks = {
        check["name"]: _entry(machine, _run_check(machine, check)) for check in record.readiness
    }
    started = time.monotonic()
    reached = {str(port["host"]): _entry(machine, _await_port(port, started)) for port in ports}
    ready, message = _summarize(checks, "checks passed")
    verified, access_message = _summarize(reached, "access ports verified")
    result: Json = {"ready": ready and verified}
    result["message"] = access_message if ready and not verified else message
    if not result["ready"]:
        result["checks"] = checks
    if ports:
        result["access"] = {"verified": verified, "message": access_message, "ports": reached}
    return result


def await_ready(machine: Machine, timeout: float = 120, cancel: CancelToken | None = None) -> None:
    """Wait until the checks inside the twin pass."""
    deadline, pause = time.monotonic() + timeout, 0.05
    while (result := check_readiness(machine, verify_access=False))["ready"] is False:
        if time.monotonic() >= deadline:
            failing = (
                f"{n}: {c['message']}" for n, c in result["checks"].items() if not c["passed"]
            )
            message = (
                f"{machine.record.id} was not ready after {timeout:g} s ({'; '.join(failing)})."
            )
            raise AgentError("twin_not_ready", message)
        (cancel or CancelToken()).sleep(pause)
        pause = min(2 * pause, 2)


def _entry(machine: Machine, failure: str | None) -> Json:
    if failure is None:
        return {"passed": True}
    return {
        "passed": False,
        "message": truncate_middle(redact_secrets(failure, machine.record.secrets), 1000),
    }


def _summarize(entries: Json, words: str) -> tuple[bool, str]:
    passed = sum(entry["passed"] for entry in entries.values())
    count = "all" if passed == len(entries) else f"{passed}/{len(entries)}"
    return passed == len(entries), f"{count} {words}"


def _run_check(machine: Machine, check: Json) -> str | None:
    """Why the check fails, if it does."""
    if http := check.get("http"):
        return _check_http(machine, http["url"], http.get("expect_json") or {})
    if tcp := check.get("tcp"):
        port = int(tcp["port"])
        return None if _accepts(machine, port) else f"could not connect to port {port}"
    return _failure(machine.shell(check["command"], _COMMAND_SECONDS))


def _accepts(machine: Machine, port: int) -> bool:
    if not machine.record.image:
        argv = ["bash", "-c", f": < /dev/tcp/localhost/{port}"]
        return machine.run(argv, timeout=_CONNECT_SECONDS).status == 0
    try:  # A container image may have no bash.
        machine.connect(port).close()
    except OSError:
        return False
    return True


def _failure(result: ExecResult) -> str | None:
    if result.status is None:
        return "timed out"
    reason = f"exit code {result.status}: {result.stderr.text().strip()}"
    return reason.removesuffix(": ") if result.status else None


def _check_http(machine: Machine, url: str, expected: Json) -> str | None:
    curl = ["curl", "-sSg", "-m", str(_CONNECT_SECONDS), "-w", r"\n%{http_code}", "--url", url]
    # The NUL separates the reply from whatever the login files print.
    result = machine.shell(rf"printf '\0'; {shlex.join(curl)}", _COMMAND_SECONDS)
    if result.status != 0:
        return _failure(result)
    body, _, status = result.stdout.data().partition(b"\0")[2].rpartition(b"\n")
    if status >= b"400":
        return f"HTTP {status.decode(errors='replace')}"
    return _mismatch(body, expected) if expected else None


def _mismatch(body: bytes, expected: Json) -> str | None:
    try:
        found = jsonio.loads(body)
    except ValueError:
        return "the body is not JSON"
    for key, value in expected.items():
        if not isinstance(found, dict) or key not in found:
            return f"the body has no {key!r}"
        if found[key] != value:
            return f"{key!r} is {json.dumps(found[key])}, not {json.dumps(value)}"
    return None


def _await_port(port: dict[str, Any], started: float) -> str | None:
    deadline = started + port.get("verify_timeout", 30)
    while (failure := _get(port)) and (left := deadline - time.monotonic()) > 0:
        time.sleep(min(left, port.get("verify_interval", 2) or 0.1))
    return failure


def _get(port: dict[str, Any]) -> str | None:
    from http.client import HTTPConnection, HTTPException
    from urllib.parse import quote

    connection = HTTPConnection(url_host(port), port["host"], timeout=_CONNECT_SECONDS)
    try:
        connection.request("GET", quote(port.get("path") or "/", safe="/?&=%+:@,;"))
        status = connection.getresponse().status
    except (OSError, HTTPException) as error:
        return f"no HTTP reply ({error})"
    finally:
        connection.close()
    return None if 200 <= status < 400 else f"HTTP {status}"
