"""The action's one step: install the agent, run the task, and publish outputs and a summary."""

import hashlib
import html
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

SOURCE = Path(__file__).resolve().parents[3]
USER_NAMESPACE_SETTING = "kernel.apparmor_restrict_unprivileged_userns"
# In characters. A comment on GitHub holds 65,536, and a summary over 1 MiB is dropped.
TEXT_LIMIT = 30_000
ENV = {name: value for name, value in os.environ.items() if not name.startswith("INPUT_")}

Json = dict[str, Any]


class ActionError(Exception):
    pass


def read_input(name: str) -> str:
    return os.environ.get(f"INPUT_{name.upper().replace('-', '_')}", "").strip()


def agent_flags() -> list[str]:
    if bool(read_input("prompt")) == bool(read_input("prompt-file")):
        raise ActionError("Give the task in exactly one of the inputs prompt and prompt-file.")
    # An expression with no value gives an empty input, which must not turn the sandbox off.
    if (sandbox := read_input("sandbox").lower()) not in ("", "true", "false"):
        raise ActionError(f"The input sandbox must be true or false, not {sandbox!r}.")
    flags = [] if sandbox == "false" else ["--sandbox"]
    for name in ("prompt-file", "provider", "model", "max-cost"):
        if value := read_input(name):
            flags.append(f"--{name}={value}")
    for name in ("check", "setup", "protect", "allow-host"):
        lines = map(str.strip, read_input(name).split("\n"))
        flags += [f"--{name}={line}" for line in lines if line]
    try:
        return flags + shlex.split(read_input("args").replace("\\\n", ""))
    except ValueError as error:
        raise ActionError(f"The input args cannot be split into words: {error}.") from error


def find_or_install() -> str:
    if name := read_input("executable"):
        if not (found := shutil.which(name)):
            raise ActionError(f"The input executable names no program that can be run: {name}")
        return os.path.abspath(found)
    # The source's path names the action's ref, so each version is installed once for a job.
    folder = Path(ENV["RUNNER_TEMP"], f"agent-{hashlib.sha256(bytes(SOURCE)).hexdigest()[:12]}")
    if not (folder / "amplifier-agent").exists():
        install(folder)
        append("GITHUB_PATH", f"{folder}\n")
    return str(folder / "amplifier-agent")


def install(folder: Path) -> None:
    """Download the release if the action is used at its tag, else build the action's source."""
    installer = ["bash", str(SOURCE / "install.sh"), "--dir", str(folder)]
    env = ENV.copy()
    env.pop("AMPLIFIER_AGENT_REPO", None)
    mirror, ref = env.pop("AMPLIFIER_AGENT_RELEASES", ""), env.get("ACTION_REF", "")
    if f'__version__ = "{ref[1:]}"' in (SOURCE / "amplifier_agent/__init__.py").read_text():
        releases = mirror or f"{env['GITHUB_SERVER_URL']}/{env['ACTION_REPOSITORY']}/releases"
        if run([*installer, "--tag", ref], env | {"AMPLIFIER_AGENT_RELEASES": releases}) == 0:
            return
    if run(installer, env):
        raise ActionError("amplifier-agent could not be installed. The log above says why.")


def allow_user_namespaces() -> None:
    """Ubuntu denies them to ordinary users. Only GitHub's disposable machines are changed."""
    if ENV.get("RUNNER_ENVIRONMENT") != "github-hosted":
        return
    if shutil.which("sysctl") and shutil.which("sudo"):
        setting = subprocess.run(["sysctl", "-n", USER_NAMESPACE_SETTING], capture_output=True)
        if setting.stdout.strip() == b"1":
            # If this fails, the agent refuses to run and names the remedy.
            run(["sudo", "-n", "sysctl", "-w", f"{USER_NAMESPACE_SETTING}=0"], ENV)


def run(argv: list[str], env: dict[str, str], stdin: bytes = b"") -> int:
    # The runner obeys lines such as `::add-mask::` in a step's output, whoever wrote them.
    token = os.urandom(16).hex()
    print(f"::stop-commands::{token}", flush=True)
    try:
        child = subprocess.Popen(argv, env=env, stdin=subprocess.PIPE, stderr=subprocess.STDOUT)
        # Cancelling a job signals only the step's first process.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda received, _: child.send_signal(received))
        child.communicate(stdin)
    finally:
        print(f"\n::{token}::", flush=True)
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


def run_task(results: Path) -> tuple[int, Json]:
    flags, agent = agent_flags(), find_or_install()
    if not os.path.isdir(folder := read_input("working-directory") or "."):
        raise ActionError(f"The input working-directory names no folder: {folder}")
    os.chdir(folder)
    if "--sandbox" in flags or any(flag.startswith("--twin") for flag in flags):
        allow_user_namespaces()
    files = [f"--{name}={results / name}.json" for name in ("result", "trajectory")]
    status = run([agent, "code", *flags, *files], ENV, os.fsencode(read_input("prompt")))
    if not (results / "result.json").exists():
        raise ActionError(f"The agent exited with {status} and no result. The log above says why.")
    result = json.loads((results / "result.json").read_bytes())
    if result["files"] and not result["applied"]:
        with open(results / "patch.diff", "wb") as patch:
            subprocess.run([agent, "sessions", "diff", result["sessionId"]], env=ENV, stdout=patch)
    return status, result


def shorten(text: str) -> str:
    return text if len(text) <= TEXT_LIMIT else f"{text[:TEXT_LIMIT]}\n[truncated]"


def literal(text: str, language: str = "text") -> str:
    """A code block that nothing in `text` can close, so a model adds no link or image."""
    text = shorten(text)
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def describe_error(result: Json) -> str:
    error = result["error"] or {}
    return " ".join(filter(None, [error.get("message"), error.get("remediation")]))


def summary(result: Json, patch: Path) -> str:
    parts = [f"### amplifier-agent: {result['status'].replace('_', ' ')}"]
    parts += [literal(text) for text in (describe_error(result), result["reply"]) if text]
    if result["checks"]:
        words = {True: "passed", False: "failed", None: "unknown"}
        rows = [
            f"<tr><td><code>{html.escape(' '.join(check['command'].split()))}</code></td>"
            f"<td>{words[check['passedBefore']]}</td><td>{words[check['passed']]}</td></tr>"
            for check in result["checks"]
        ]
        head = "<tr><th>Check</th><th>Before</th><th>After</th></tr>"
        parts.append(f"<table>{head}{''.join(rows)}</table>")
    if result["files"]:
        lines = [f"{file['change']:9}{file['path']}" for file in result["files"]]
        parts += ["Applied:" if result["applied"] else "Not applied:", literal("\n".join(lines))]
    if patch.exists():
        diff = literal(patch.read_text("utf-8", "replace"), "diff")
        parts += ["<details><summary>Patch</summary>", diff, "</details>"]
    if usage := result["usage"]:
        cost = "" if usage["cost"] is None else f", ${float(usage['cost']):.4f}"
        parts.append(f"{usage['inputTokens']:,} tokens in, {usage['outputTokens']:,} out{cost}")
    return "\n\n".join(parts) + "\n"


def publish(result: Json, results: Path) -> None:
    outputs = {
        "status": result["status"],
        "applied": json.dumps(result["applied"]),
        "reply": shorten(result["reply"]),
        "cost": result["usage"].get("cost") or "",
        "session-id": result["sessionId"] or "",
        "results": results,
    }
    end = os.urandom(16).hex()  # With a known delimiter, a reply could set other outputs.
    append("GITHUB_OUTPUT", "".join(f"{k}<<{end}\n{v}\n{end}\n" for k, v in outputs.items()))
    append("GITHUB_STEP_SUMMARY", summary(result, results / "patch.diff"))
    (results / "reply.md").write_text(result["reply"], "utf-8", "replace")


def append(variable: str, text: str) -> None:
    with open(ENV[variable], "a", encoding="utf-8", errors="replace") as file:
        file.write(text)


def main() -> int:
    results = Path(tempfile.mkdtemp(prefix="agent-results-", dir=ENV["RUNNER_TEMP"]))
    try:
        status, result = run_task(results)
    except (ActionError, OSError) as error:
        status, result = 1, {"status": "failed", "error": {"message": str(error)}, "reply": ""}
        result |= {"sessionId": None, "applied": False, "files": [], "checks": [], "usage": {}}
    publish(result, results)
    if message := describe_error(result):
        message = message.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
        line = f"::{'error' if status else 'warning'} title=amplifier-agent::{message}\n"
        sys.stdout.buffer.write(line.encode(errors="replace"))
    return status


if __name__ == "__main__":
    sys.exit(main())
