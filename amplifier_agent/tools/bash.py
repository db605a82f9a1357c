"""`bash`: run a command."""

from contextlib import suppress

from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.output_buffer import OutputBuffer
from amplifier_agent.core.text import truncate_middle
from amplifier_agent.tools.arguments import boolean, define_tool, integer, string, tool_spec
from amplifier_agent.tools.base import Question, ToolContext, ToolError, ToolResult
from amplifier_agent.tools.read_tracking import ReadTracker

DEFAULT_SECONDS = 120
JOB_SECONDS = 5  # How long to wait for a background command's next output.
STOP = "^C"
MAX_SECONDS = 86_400
MAX_COMMAND_BYTES = 120_000  # Linux takes 128 KiB in one argument.
SHORT_BYTES = 8000  # Longer output is reduced to its failures and its ends.
FULL_BYTES = 30_000
_VIEWERS = ("cat", "head", "tail", "nl", "sed")

SPEC = tool_spec(
    "bash",
    "Run a shell command in the working directory. Each call is a new shell with no input.",
    required={"command": string()},
    optional={
        "timeout": integer("Seconds, default 120"),
        "run_in_background": boolean("For servers; returns a job"),
        "job": integer("Get its new output. command is then a line of input, empty, or ^C to stop"),
        "full_output": boolean("Else output over 8 kB keeps only failures and the end"),
    },
)


def question(arguments: Json, context: ToolContext) -> Question | None:
    if pid := arguments.get("job"):
        if arguments["command"] in ("", STOP):
            return None
        # The job may be a shell, so its input is judged as a command.
        return Question("bash", f"Send input to job {pid}", arguments["command"], is_command=True)
    return Question("bash", "Run a command", arguments["command"], is_command=True)


def run(arguments: Json, context: ToolContext) -> ToolResult:
    command: str = arguments["command"]
    if "\0" in command or len(command.encode(errors="replace")) > MAX_COMMAND_BYTES:
        raise ToolError(
            f"A command must be under {MAX_COMMAND_BYTES:,} bytes and hold no NUL character. "
            "Put long text in a file with write_file."
        )
    timeout = min(max(arguments.get("timeout", 0), 0), MAX_SECONDS)
    if pid := arguments.get("job"):
        return _use_job(pid, command, timeout or JOB_SECONDS, context)
    if arguments.get("run_in_background"):
        return _start_in_background(command, context)
    seconds = timeout or DEFAULT_SECONDS
    finished = context.environment.run(command, seconds, context.cancel, context.on_output)
    lines = [_shown(finished.stdout, arguments.get("full_output", False), context)]
    if finished.timed_out:
        lines.append(
            f"[Timed out after {seconds} s and was killed. Raise timeout or use run_in_background.]"
        )
    elif finished.status < 0:
        lines.append(f"[Killed by signal {-finished.status}]")
    elif finished.status:
        lines.append(f"[Exit status {finished.status}]")
    failed = finished.timed_out or finished.status != 0
    if not failed:
        _track_shown_files(command, context)
    return ToolResult("\n".join(filter(None, lines)) or "(no output)", failed)


def _track_shown_files(command: str, context: ToolContext) -> None:
    """Models often read with `cat`, and a later write must not discard changes made since."""
    program, *words = command.split() or [""]
    if program not in _VIEWERS or any(mark in command for mark in ";&>\n"):
        return
    environment = context.environment
    for word in [word.strip("'\"") for word in words if not word.startswith("-")][:8]:
        with suppress(OSError):
            if (info := environment.info(word)) and info.kind == "file" and info.size < 1 << 20:
                tracker = ReadTracker(context.memory, environment.resolve(word))
                saw_all = program == "cat" and "|" not in command and info.size <= SHORT_BYTES
                if saw_all or not tracker.is_tracked:
                    tracker.mark_current(environment.read(word, 0, info.size))


def _shown(output: OutputBuffer, in_full: bool, context: ToolContext) -> str:
    limit = FULL_BYTES if in_full else SHORT_BYTES
    text = output.data(FULL_BYTES).decode(errors="backslashreplace").removesuffix("\n")
    # Each byte that is not text takes four characters.
    text = truncate_middle(text, FULL_BYTES) if len(text) > FULL_BYTES + 100 else text
    if output.total <= limit:
        return text
    advice = "Filter the output, or send it to a file and search that."
    with suppress(OSError):
        path = context.environment.save(output.data())
        kept = "More of both ends" if output.omitted else "All of it"
        advice = f"{kept} is in {path}; use grep or read_file."
    if not in_full:
        from amplifier_agent.core.failure_lines import failure_excerpt

        text = failure_excerpt(output.data().decode(errors="backslashreplace"))
    return f"{text}\n[The output was {output.total:,} bytes. {advice}]"


def _start_in_background(command: str, context: ToolContext) -> ToolResult:
    job = context.background.start(command, context.environment, context.memory)
    return ToolResult(
        f"Started as process {job.pid}. Its output goes to {job.log}. It runs until the session "
        f"ends, and you are told if it exits. Use it with job={job.pid}."
    )


def _use_job(pid: int, text: str, seconds: int, context: ToolContext) -> ToolResult:
    if not (job := context.background.find(pid)):
        running = ", ".join(str(job.pid) for job in context.background.running) or "none"
        raise ToolError(f"There is no job {pid}. Running: {running}. For a new command, omit job.")
    is_refused = False
    if text == STOP:
        job.stop()
    elif text:
        is_refused = bool(job.ending) or not job.send(text, context.cancel)
    job.wait(seconds, context.cancel)
    job.is_reported = bool(job.ending)
    state = f"[Job {pid} {job.state}{'; it did not take the input' if is_refused else ''}]"
    return ToolResult(f"{job.read() or '(no new output)'}\n{state}", is_refused)


TOOL = define_tool(SPEC, run, question, kind="execute")
