"""The flags of `twin`."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable

from amplifier_agent import __version__
from amplifier_agent.cli.parsing import Parser
from amplifier_agent.twin.records import INCUS, NAMESPACES

LABEL_CHARACTERS, MAX_LABEL_LENGTH = "A-Za-z0-9._:/-", 40
_STREAM_SECONDS, _TRANSFER_SECONDS = 600, 120


def build_parser(prog: str, only: str | None = None) -> Parser:
    """If `only` names a command, only its flags are built."""
    parser = Parser(prog, description="Launch and use disposable environments, called twins.")
    parser.add_argument("--version", action="version", version=f"{prog}, version {__version__}")
    commands = parser.add_subparsers(dest="action", required=True, metavar="COMMAND")
    for name, (summary, add_flags) in _COMMANDS.items():
        if only == name or only not in _COMMANDS:
            command = commands.add_parser(name, help=summary, description=summary)
            if name not in ("launch", "list", "images"):
                command.add_argument("id", help="The twin's id.")
            add_flags(command)
    return parser


def parse(argv: list[str], prog: str) -> Namespace:
    parser = build_parser(prog, only=argv[0] if argv else None)
    if argv[:1] != ["exec"]:
        return parser.parse_args(argv)
    # argparse would drop a further `--` from the command, and refuse one that follows `ID --flag`.
    cut = argv.index("--") if "--" in argv else len(argv)
    args, words = parser.parse_known_args(argv[:cut])
    if flags := [word for word in words if word.startswith("-")]:
        parser.error(f"No such option: {flags[0]}. Put `--` before a command that has flags.")
    args.command = [*args.command, *words, *argv[cut + 1 :]]
    return args


def _seconds(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", text) or not float(text):
        raise ArgumentTypeError(f"{text!r} is not a positive number of seconds")
    return float(text)


def _seconds_or_none(text: str) -> float | None:
    return None if text.lower() in ("none", "null") else _seconds(text)


def _label(text: str) -> str:
    if len(text) > MAX_LABEL_LENGTH or re.search(f"[^{LABEL_CHARACTERS}]", text):
        raise ArgumentTypeError(
            f"use at most {MAX_LABEL_LENGTH} characters of [{LABEL_CHARACTERS}]"
        )
    return text


def _mode(text: str) -> int:
    if not re.fullmatch(r"0?[0-7]{1,4}", text):
        raise ArgumentTypeError(f"{text!r} is not a mode in octal, such as 0644")
    return int(text, 8)


def _path(text: str) -> str:
    if not text:  # An unset variable of the caller's shell must not come to mean `/`.
        raise ArgumentTypeError("a path cannot be empty")
    return text


def _owner(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise ArgumentTypeError(f"{text!r} is not a numeric id")
    return int(text)


def _variables(parser: ArgumentParser) -> None:
    about = "The value of ${KEY} in the profile. Repeatable."
    parser.add_argument("--var", action="append", default=[], metavar="KEY=VALUE", help=about)


def _launch(parser: ArgumentParser) -> None:
    add = parser.add_argument
    about = "A YAML file, image:NAME, or host, offline, web-demo, debian or amplifier-user-sim."
    add("profile", help=about)
    _variables(parser)
    add("--name", help="The twin's id. Default: dtu- and eight hex digits.")
    add("--hostname", help="Announce HOSTNAME.local through Avahi.")
    add("--backend", choices=(NAMESPACES, INCUS), help="Default: chosen by the profile's image.")
    about = "Let a namespace twin reach this host, and no others; `*.` is allowed. Repeatable."
    add("--allow-host", action="append", default=[], metavar="HOST[:PORT]", help=about)


def _exec(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("command", nargs="*", default=[], help="After `--`. Without one, a shell opens.")
    add("--stream", action="store_true", help="Pass the output and the exit code through.")
    about = (
        "With --stream, end the command after this long. "
        f"Default: {_STREAM_SECONDS}; `none` waits forever."
    )
    add("--timeout", type=_seconds_or_none, default=_STREAM_SECONDS, metavar="SECONDS", help=about)
    about = "Mark the shell's prompt with (dtu:LABEL); \"\" takes the profile's name."
    add("--visual-id", type=_label, metavar="LABEL", help=about)
    add("--cwd", default="", metavar="DIR", help="Where it starts. Default: the user's home.")
    add("--user", default="", metavar="USER[:GROUP]", help="A name or an id. Default: root.")
    about = "Set a variable. A bare NAME takes your own value, and keeps it private. Repeatable."
    add("--env", action="append", default=[], metavar="NAME[=VALUE]", help=about)
    add("--env-json", metavar="PATH", help="Set the variables in this JSON object, privately.")


def _check_readiness(parser: ArgumentParser) -> None:
    about = "Do not try the forwarded ports from the host."
    parser.add_argument("--skip-access-check", action="store_true", help=about)


def _update(parser: ArgumentParser) -> None:
    _variables(parser)
    parser.add_argument("--skip-readiness", action="store_true", help="Run no checks afterwards.")


def _images(parser: ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--pull", type=_path, metavar="IMAGE", help="Fetch this image, or what its tag now names.")
    add("--prune", action="store_true", help="Remove the images and layers that no twin uses.")


def _copy(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", type=_path, metavar="source", help="What to copy.")
    about = "The new file; for several sources or with -r, the folder to put them in."
    add("dest", type=_path, help=about)
    add("-r", "--recursive", action="store_true", help="Copy folders, each under its own name.")
    about = "Do not copy folders (the default)."
    add("-R", "--no-recursive", action="store_false", dest="recursive", default=False, help=about)
    about = "Create missing folders (the default)."
    add("-p", "--create-dirs", action="store_true", default=True, help=about)
    add(
        "-P",
        "--no-create-dirs",
        action="store_false",
        dest="create_dirs",
        help="Do not create them.",
    )
    about = f"Default: {_TRANSFER_SECONDS}."
    add("--timeout", type=_seconds, default=_TRANSFER_SECONDS, metavar="SECONDS", help=about)


def _push(parser: ArgumentParser) -> None:
    _copy(parser)
    parser.add_argument("--mode", type=_mode, help="The files' mode. Default: as on the host.")
    parser.add_argument("--uid", type=_owner, default=0, help="The owner. Default: 0.")
    parser.add_argument("--gid", type=_owner, default=0, help="The group. Default: 0.")


_COMMANDS: dict[str, tuple[str, Callable[[ArgumentParser], None]]] = {
    "launch": ("Create a twin from a profile.", _launch),
    "exec": ("Run a command in a twin, or open a shell there.", _exec),
    "check-readiness": ("Run the profile's checks once. Exits 1 if any fails.", _check_readiness),
    "update": ("Run the profile's `update` block.", _update),
    "status": ("Show one twin.", lambda _: None),
    "list": ("Show all twins.", lambda _: None),
    "images": ("Show the cached container images.", _images),
    "file-push": ("Copy files from the host into a twin.", _push),
    "file-pull": ("Copy files from a twin to the host.", _copy),
    "destroy": ("Remove a twin and all that belongs to it.", lambda _: None),
}
