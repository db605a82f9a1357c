"""`update`: replace this program with another version."""

import argparse
import json
import os
import shlex
import sys
from dataclasses import asdict, dataclass

from amplifier_agent import __version__
from amplifier_agent.cli.parsing import Parser
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.text import printable
from amplifier_agent.update import managers, releases, swap
from amplifier_agent.update.installation import Installation, detect
from amplifier_agent.update.refs import as_ref, version_key, version_of
from amplifier_agent.update.source import REPO_VARIABLE, Source


@dataclass
class UpdateReport:
    """The JSON payload. It is filled in step by step, so a failure shows the progress made."""

    current: str = __version__
    latest: str | None = None
    tag: str | None = None
    release_url: str | None = None
    install_method: str = "other"
    action: str = "failed"
    error: str | None = None


def build_parser(prog: str) -> Parser:
    parser = Parser(prog, description="Replace this program with a newer release.")
    add = parser.add_argument
    add("--check", action="store_true", help="Say whether there is one, and change nothing.")
    add("--tag", metavar="REF", type=_ref, help="Install this release, branch or commit.")
    add("--force", action="store_true", help="Reinstall even where the version is the same.")
    add("--rollback", action="store_true", help="Go back to the file that was last replaced.")
    formats = ("text", "json")
    add("--output", choices=formats, default="text", type=str.lower, help="What stdout holds.")
    return parser


def _ref(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("must not be empty")
    if not (ref := as_ref(text)):
        raise argparse.ArgumentTypeError(f"{text[:80]!r} is not a tag, a branch or a commit")
    return ref


def main(argv: list[str], prog: str) -> int:
    parser = build_parser(prog)
    options = parser.parse_args(argv)
    if options.rollback and (options.check or options.tag or options.force):
        parser.error("--rollback conflicts with --check, --tag and --force")
    installation = detect()
    report = UpdateReport(install_method=installation.method)
    try:
        if options.rollback:
            text = _roll_back(installation, report)
        else:
            text = _update(installation, options, report)
    except (AgentError, OSError) as error:
        failure = AgentError.wrap(error)
        report.error = "\n".join(filter(None, (failure.message, failure.remediation)))
        text = f"[error] {report.error}"
    if options.output == "json":
        print(json.dumps(asdict(report)))
    # The payload has no field for the manual command.
    if report.error or (options.output == "json" and report.action == "skipped_other"):
        _print_stderr(text)
    elif options.output == "text":
        print(printable(text))
    return 2 if report.error else 0


def _update(installation: Installation, options: argparse.Namespace, report: UpdateReport) -> str:
    if installation.method == "editable" and not options.check:
        report.action = "skipped_editable"
        message = f"This is an editable install of {installation.path}."
        raise AgentError("runtime", message, _obstacle(installation, Source()))
    source = installation.source().overridden(os.environ)
    obstacle = _obstacle(installation, source)
    if (
        obstacle
        and not source.repository
        and not (options.check and (options.tag or source.mirror))
    ):
        raise AgentError("runtime", "No repository is known for this copy.", obstacle)
    ref = options.tag or releases.latest_tag(source)
    report.tag, report.latest, report.release_url = ref, version_of(ref), source.page(ref) or None
    if options.check:
        report.action = "checked"
        return _status_message(ref, options, obstacle)
    if not _is_wanted(ref, options):
        report.action = "skipped_up_to_date"
        return _status_message(ref, options, obstacle)
    if installation.method == "other":
        command = managers.manual_command(source, ref)
        report.action = "skipped_other"
        return f"This copy in {installation.path} cannot update itself. Run:\n  {command}"
    version = _install(installation, source, ref)
    report.action, report.latest = "updated", report.latest or version
    if version_key(version) != version_key(report.latest):
        _print_stderr(f"[warning] The release {ref} reports version {version}.")
    return f"Updated amplifier-agent from {__version__} to {version} ({ref})."


def _obstacle(installation: Installation, source: Source) -> str | None:
    """What to do instead, where `update` cannot work."""
    if installation.method == "editable":
        return f"Update it there: cd {shlex.quote(installation.path)} && git pull"
    if installation.method != "zipapp" and not source.repository:
        return (
            "Install a newer wheel or source folder in the way that you installed this one, "
            f"or set {REPO_VARIABLE} to the project's git URL or path."
        )
    return None


def _is_wanted(ref: str, options: argparse.Namespace) -> bool:
    if not version_of(ref):
        return True
    if version_key(ref) == version_key(__version__):
        return bool(options.force)
    return bool(options.tag) or version_key(ref) > version_key(__version__)


def _status_message(ref: str, options: argparse.Namespace, obstacle: str | None) -> str:
    here = f"amplifier-agent {__version__}"
    if version_key(ref) == version_key(__version__):
        return f"{here} is up to date."
    if options.tag:
        advice = obstacle or f"`amplifier-agent update --tag {ref}` would replace it."
        return f"{here} is installed. {advice}"
    if version_key(ref) < version_key(__version__):
        return f"{here} is up to date: it is newer than the latest release, {ref}."
    advice = obstacle or "Run `amplifier-agent update`."
    return f"{here} is installed, and {version_of(ref)} is available. {advice}"


def _install(installation: Installation, source: Source, ref: str) -> str:
    if installation.method == "zipapp":
        return swap.install(installation.path, source, ref, _print_stderr)
    _print_stderr(f"Reinstalling {ref} with {installation.method}...")
    return managers.reinstall(installation, source, ref)


def _roll_back(installation: Installation, report: UpdateReport) -> str:
    if installation.method != "zipapp":
        problem = f"Only the single file keeps its previous version; this is {installation.method}."
        raise AgentError("runtime", problem, "Name the version that you want with --tag.")
    version = swap.roll_back(installation.path)
    report.action, report.latest, report.tag = "updated", version, f"v{version}"
    return f"Rolled amplifier-agent back from {__version__} to {version}."


def _print_stderr(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)
