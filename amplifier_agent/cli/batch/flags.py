"""The command line of `batch`."""

import re
from argparse import ArgumentTypeError, Namespace

from amplifier_agent.cli.checked_flags import add_checked_flags
from amplifier_agent.cli.code.flags import add_agent_flags, dollars, positive_integer
from amplifier_agent.cli.parsing import Parser

DEFAULT_JOBS = 4
MAX_JOBS = 1000
_DESCRIPTION = (
    "Run many tasks, each in a sandbox on a fresh clone, and keep their results in a folder. "
    "Flags give the defaults for what a task leaves out. --sandbox, --clean and --no-apply are "
    "always on. The same command again continues where it stopped."
)


def build_parser(prog: str) -> Parser:
    parser = Parser(prog, description=_DESCRIPTION)
    add = parser.add_argument
    add("tasks", metavar="TASKS", nargs="?", help="A file of tasks: JSON lines or CSV.")
    add("--repos", metavar="FILE", help="Do the task of -p in each repository listed here.")
    add("--merge", metavar="DIR", nargs="+", help="Run nothing, and join these shards' results.")
    add("--out", metavar="DIR", required=True, help="The folder for the results and the report.")
    jobs = f"How many tasks run at once (default {DEFAULT_JOBS})."
    add("-j", "--jobs", metavar="N", type=positive_integer, default=DEFAULT_JOBS, help=jobs)
    add("--shard", metavar="I/N", type=_shard, help="Run only share I of N, counting from 1.")
    engine = "Where tasks run: on this machine (the default), or on a Ray cluster."
    add("--engine", type=str.lower, choices=("local", "ray"), default="local", help=engine)
    head = "The cluster's head (default $RAY_ADDRESS, else the cluster that this machine is in)."
    add("--ray-address", metavar="HOST:PORT", help=head)
    add("--branch", metavar="NAME", help="Commit passing work to a new branch. Nothing is pushed.")
    add("--predictions", metavar="FILE", help="Also write the patches in SWE-bench's format.")
    add("--retry-failed", action="store_true", help="Run the tasks that did not pass again.")
    changed = "What to do with finished tasks that have been edited since."
    add("--changed", type=str.lower, choices=("rerun", "keep"), help=changed)
    total = "Start no task once this much has been spent in --out."
    add("--max-total-cost", metavar="USD", type=dollars, help=total)

    either = parser.add_mutually_exclusive_group().add_argument
    either("-p", "--prompt", metavar="TEXT", help="The task.")
    either("--prompt-file", metavar="PATH", help="Take the task from a UTF-8 file.")
    add("--repo", metavar="PATH_OR_URL", help="The repository to work on.")
    add("--ref", metavar="NAME", help="The branch, tag or commit to start from (default HEAD).")
    hosts = "Fetch submodules from this host too, not only from their repository's. Repeatable."
    add("--submodule-host", metavar="HOST[:PORT]", type=_host, action="append", help=hosts)
    add_agent_flags(parser)
    add_checked_flags(parser)
    # What `code` decides by flags that make no sense here.
    parser.set_defaults(interactive=False, yes=True, no=False, resume=None, latest=False)
    return parser


def parse_flags(argv: list[str], prog: str) -> Namespace:
    parser = build_parser(prog)
    flags = parser.parse_args(argv)
    flags.program = prog.split()[0]
    if [flags.tasks, flags.repos, flags.merge].count(None) != 2:
        parser.error("give one of these: a file of tasks, --repos FILE or --merge DIR...")
    if not flags.out.strip():
        parser.error("--out needs a folder's name")
    if flags.ray_address is not None and flags.engine != "ray":
        parser.error("--ray-address needs --engine ray")
    if flags.jobs > MAX_JOBS:
        parser.error(f"-j may be at most {MAX_JOBS}")
    if flags.repos is not None and flags.prompt is None and flags.prompt_file is None:
        parser.error("--repos needs a task: give one with -p or --prompt-file")
    if flags.merge and (flags.branch or flags.shard or flags.retry_failed):
        parser.error("--merge runs nothing. Merge first, then run the batch with the same --out")
    return flags


def _shard(text: str) -> tuple[int, int]:
    parts = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise ArgumentTypeError(f"{text[:100]!r} is not I/N with I from 1 to N, such as 1/8")
    return int(parts[1]), int(parts[2])


def _host(text: str) -> str:
    if not re.fullmatch(r"(\w[\w.-]*|\[[\w:]+\])(:[0-9]+)?", text):
        raise ArgumentTypeError("give only a host's name, such as git.example.com")
    return text
