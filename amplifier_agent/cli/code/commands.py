"""The slash commands, and `!command`."""

import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from amplifier_agent.bundle.manifest import built_in_text
from amplifier_agent.bundle.modes import find_mode, list_modes
from amplifier_agent.bundle.skills import Skills
from amplifier_agent.cli.code.conversation_view import FAILURE_ROWS
from amplifier_agent.cli.code.repl import Repl
from amplifier_agent.cli.code.settings import switched_provider
from amplifier_agent.cli.formatting import format_usage
from amplifier_agent.core.config import EFFORTS, PROVIDER_NAMES
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.text import one_line, truncate_middle
from amplifier_agent.engine.conversation import Conversation, size_of
from amplifier_agent.environments.local import LocalEnvironment
from amplifier_agent.store.session import SessionChoice
from amplifier_agent.store.workspaces import workspace_name

_SHELL_ROWS = 50
_SHARED_CHARACTERS = 30_000
_LISTED_FILES = 20
_KEYS = {
    "@path": "Attach a file. Tab completes.",
    "!command": "Run it, and share the output with the model.",
    "Enter": "Send, also while the agent works.",
    "Alt-Enter": "Begin a new line. So does \\ and Enter.",
    "Esc": "Interrupt the turn.",
    "Ctrl-C": "Interrupt, clear the line, or exit.",
    "Ctrl-O": "Show the latest output whole.",
    "Ctrl-R": "Search earlier messages.",
    "Ctrl-G": "Write the message in $EDITOR.",
}
_REWIND_SCOPES = {
    "The conversation and the files": (True, True),
    "Only the conversation": (True, False),
    "Only the files": (False, True),
}


class SlashCommand(NamedTuple):
    run: Callable[[Repl, str], None]  # Gets the text after the name.
    summary: str
    arguments: str = ""


def skill_commands(repl: Repl) -> dict[str, str]:
    """Their descriptions, by names with the slash."""
    skills = Skills(repl.spec.config, repl.spec.cwd, repl.env, lambda warning: None)
    return {f"/{s.name}": s.description for s in skills if f"/{s.name}" not in COMMANDS}


def run_shell_command(repl: Repl, command: str) -> None:
    if not command:
        raise AgentError("argv_command", "Write a command after the !, such as !git status.")
    result, output = repl.run_command(command)
    repl.view.show_end(output, _SHELL_ROWS)
    ending = f"[Exit status {result.status}]"
    if result.status:
        repl.console.line(f"  └ {ending}", "red")
    _share(repl, command, f"{output}{ending}")


def _share(repl: Repl, command: str, output: str) -> None:
    shared = truncate_middle(output, _SHARED_CHARACTERS)
    repl.opened().note(f"[The user ran a command:]\n$ {command}\n{shared}")


def _list(repl: Repl, rows: dict[str, str]) -> None:
    width = max(map(len, rows), default=0)
    for name, summary in rows.items():
        if repl.console.columns >= width + 50:
            repl.console.row(f"  {name:<{width}}  {summary}")
        else:
            repl.console.line(f"  {name.strip()}")
            repl.console.line(f"    {one_line(summary, 200)}", "dim")


def _help(repl: Repl, text: str) -> None:
    own = {f"{name} {command.arguments}": command.summary for name, command in COMMANDS.items()}
    for title, rows in (("Commands", own), ("Skills", skill_commands(repl)), ("Input", _KEYS)):
        repl.console.line(title, "bold")
        _list(repl, rows)


def _model(repl: Repl, text: str) -> None:
    if words := text.split():
        names_provider = words[0].lower() in PROVIDER_NAMES
        provider = words.pop(0).lower() if names_provider else repl.spec.config.provider.module
        if len(words) > 1:
            providers = f"The providers are: {', '.join(PROVIDER_NAMES)}."
            raise AgentError("argv_command", "Write /model [PROVIDER] [NAME].", providers)
        choice = switched_provider(repl.flags, repl.env, repl.spec, provider, "".join(words))
        repl.set_provider(choice)
    repl.console.line(f"The model is {repl.model_label}.")


def _effort(repl: Repl, text: str) -> None:
    if level := text.lower():
        if level not in EFFORTS:
            levels = f"The levels are: {', '.join(EFFORTS)}."
            raise AgentError("argv_command", f"There is no effort level {text!r}.", levels)
        repl.set_provider(repl.spec.config.provider.with_settings(reasoning_effort=level))
        repl.flags.effort = level  # For a later /model.
    repl.console.line(f"The effort is {_effort_level(repl)}.")


def _effort_level(repl: Repl) -> str:
    return str(repl.spec.config.provider.config.get("reasoning_effort") or "the model's default")


def _mode(repl: Repl, name: str) -> None:
    if name.lower() in ("off", "none"):
        repl.set_mode(None)
    elif name:
        repl.set_mode(find_mode(name, repl.spec.cwd, repl.env, repl.show).name)
    else:
        modes = list_modes(repl.spec.cwd, repl.env, repl.show)
        _list(repl, {mode["name"]: mode["description"] for mode in modes})
    repl.console.line(f"The mode is {repl.mode}." if repl.mode else "No mode is on.")


def _new(repl: Repl, text: str) -> None:
    earlier = repl.session_id
    repl.switch_to(SessionChoice(workspace_name(None, repl.spec.cwd, repl.env)))
    way_back = " /resume returns to the last one." if earlier else ""
    repl.console.line(f"Started a new conversation.{way_back}")


def _resume(repl: Repl, wanted: str) -> None:
    from amplifier_agent.store import sessions

    cwd, env = repl.spec.cwd, repl.env
    if wanted:
        workspace = workspace_name(None, cwd, env)
        chosen = sessions.find_session_info(wanted, sessions.list_sessions(env), workspace)
    elif others := [s for s in sessions.sessions_of(cwd, env) if s.id != repl.session_id]:
        times = (time.strftime("%b %d %H:%M", time.localtime(s.changed)) for s in others)
        titles = (one_line(sessions.summary_of(s)[2], 200) for s in others)
        options = [f"{when}  {title}" for when, title in zip(times, titles, strict=True)]
        if (index := repl.console.pick("Resume which conversation?", options, repl.cancel)) is None:
            return
        chosen = others[index]
    else:
        repl.console.line("This folder has no other conversation.")
        return
    repl.switch_to(SessionChoice(chosen.workspace, chosen.id, "resume"))


def _compact(repl: Repl, text: str) -> None:
    if not (repl.session or repl.session_id):
        repl.console.line("There is no stored conversation to compact.")
    elif not repl.opened().compact(repl.cancel):
        repl.console.line("The conversation is too short to gain from a summary.", "dim")


def _cost(repl: Repl, text: str) -> None:
    repl.console.line(f"Since this program started: {format_usage(repl.usage)}")


def _status(repl: Repl, text: str) -> None:
    spec, options = repl.spec, repl.spec.checks.with_variables(repl.env)
    sandbox = "on, with network" if options.network else "on, without network"
    approvals = {"yes": "given without asking", "no": "declined", "prompt": "asked for"}
    facts = {
        "Session": repl.session_id or "not stored yet",
        "Folder": spec.cwd,
        "Model": repl.model_label,
        "Effort": _effort_level(repl),
        "Mode": repl.mode or "none",
        "Approvals": approvals[spec.approval],
        "Sandbox": f"twin {options.twin}" if options.twin else sandbox if repl.isolated else "off",
        "Checks": "; ".join(options.checks) or "none",
        "Spent": format_usage(repl.usage),
    }
    for name, value in facts.items():
        repl.console.line(f"  {name + ':':<11}{value}")


def _context(repl: Repl, text: str) -> None:
    if not repl.session_id and not (repl.session and repl.session.has_messages):
        repl.console.line("The conversation is empty.")
        return
    session = repl.opened()
    session.load()
    sizes: Counter[str] = Counter()
    for message in Conversation(session.history, repl.show).view:
        kind = {"user": "Your messages", "assistant": "Replies"}.get(message.role)
        sizes[kind or f"Results of {message.tool_name}"] += size_of(message) // 4
    if (rest := repl.context_tokens - sizes.total()) > 0:
        sizes["Instructions and tools"] = rest
    used, window = repl.context_tokens or sizes.total(), session.runtime.model.context_window
    about = "" if repl.context_tokens else "About "
    repl.console.line(
        f"{about}{used:,} of {window:,} tokens ({used / window:.0%}). Estimated parts:"
    )
    for name, tokens in sizes.most_common():
        repl.console.row(f"  {tokens:>9,}  {name}")


def _diff(repl: Repl, text: str) -> None:
    from amplifier_agent.core.git import run_git

    def git(*arguments: str, check: bool = True) -> str:
        cwd, env = repl.spec.cwd, repl.env
        return run_git(arguments, cwd=cwd, env=env, cancel=repl.cancel, check=check).stdout.text()

    if not git("rev-parse", "--show-toplevel", check=False):
        raise AgentError("argv_command", "/diff needs a git repository, and this folder has none.")
    head = git("rev-parse", "--quiet", "--verify", "HEAD", check=False).strip()
    base = head or git("hash-object", "-t", "tree", os.devnull).strip()  # Else the empty tree.
    diff = git("diff", "--no-color", base, "--")
    untracked = git("ls-files", "-z", "--others", "--exclude-standard", ":/").split("\0")[:-1]
    repl.view.show_diff(diff.removesuffix("\n"), indent="")
    _list_files(repl, [f"Untracked: {name}" for name in untracked], "green")
    if not (diff or untracked):
        repl.console.line("Nothing has changed since the last commit.")
    if repl.isolated and repl.session_id:
        command = f"amplifier-agent sessions diff {repl.session_id}"
        repl.console.line(f"For work that is not applied yet: {command}", "dim")


def _list_files(repl: Repl, lines: list[str], style: str = "") -> None:
    for line in lines[:_LISTED_FILES]:
        repl.console.verbatim(line.replace("\n", r"\n"), style)
    if len(lines) > _LISTED_FILES:
        repl.console.line(f"… and {len(lines) - _LISTED_FILES:,} more", "dim")


def _check(repl: Repl, command: str) -> None:
    options = repl.spec.checks.with_variables(repl.env)
    if not (commands := [command] if command else options.checks):
        remedy = "Write /check COMMAND, or start with --check COMMAND."
        raise AgentError("argv_command", "There is no check to run.", remedy)
    for check in commands:
        result, output = repl.run_command(check, options.check_timeout)
        if not (result.status or result.timed_out):
            repl.console.line(f"Check passed: {check}", "green")
            continue
        ending = "[Timed out]" if result.timed_out else f"[Exit status {result.status}]"
        repl.console.line(f"Check failed: {check} {ending}", "red")
        repl.view.show_end(output, FAILURE_ROWS)
        _share(repl, check, f"{output}{ending}")


def _jobs(repl: Repl, text: str) -> None:
    jobs = {str(j.pid): j for j in repl.session.runtime.background.all} if repl.session else {}
    match text.lower().split():
        case [] if not jobs:
            repl.console.line("There are no background commands.")
        case []:
            for pid, job in jobs.items():
                repl.console.row(f"  {pid} {job.state}: {job.command}")
        case [pid] if pid in jobs:
            repl.view.show_end(jobs[pid].tail() or "(no output)", _SHELL_ROWS)
        case ["stop", pid] if pid in jobs:
            jobs[pid].stop()
            repl.console.line(f"Job {pid} {jobs[pid].state}.")
        case _:
            raise AgentError("argv_command", "Write /jobs [stop] [ID].", "/jobs lists the ids.")


def _undo(repl: Repl, text: str) -> None:
    if repl.isolated:
        command = f"amplifier-agent sessions apply {repl.session_id or 'ID'} --undo"
        problem = "/undo is for edits made in place, not for a sandbox's or a twin's."
        raise AgentError("argv_command", problem, f"`{command}` undoes what was applied.")
    with closing(LocalEnvironment(repl.spec.cwd, repl.env)) as environment:
        outcomes = list(repl.undo.undo(environment))
    for path, refusal in outcomes:
        name = os.path.relpath(path, environment.cwd)
        if refusal:
            repl.console.line(f"Left {name} alone: {refusal}.", "yellow")
        else:
            repl.console.line(f"Undid the change to {name}.")
            repl.opened().note(f"[The user undid your last changes to {name}.]")
    if not outcomes:
        repl.console.line("The last turn's file tools left nothing to undo.")


def _rewind(repl: Repl, text: str) -> None:
    console, cwd = repl.console, os.path.realpath(repl.spec.cwd)
    if text.lower() not in ("", "undo"):
        raise AgentError("argv_command", "Write /rewind, or /rewind undo.")
    if text:
        if not (plan := repl.rewind.plan_undo()):
            raise AgentError("argv_command", "There is no rewind to undo.")
    else:
        has_messages = repl.session_id or (repl.session and repl.session.has_messages)
        if not (points := repl.rewind.points(repl.opened()) if has_messages else []):
            raise AgentError("argv_command", "There is no message to go back to.")
        options = [one_line(point.text, 200) for point in points]
        if (
            index := console.pick("Go back to before which message?", options, repl.cancel)
        ) is None:
            return
        plan = repl.rewind.plan(repl.opened(), points[index])
        if repl.isolated:
            console.line("With a sandbox, only the conversation goes back.", "yellow")
        elif gap := repl.rewind.gap(points[index]):
            console.line(gap, "yellow")
        if plan.files:
            console.line("Changed since then:")
            _list_files(repl, [f"  {os.path.relpath(path, cwd)}" for path in plan.files])
            if (
                scope := console.pick("What goes back?", list(_REWIND_SCOPES), repl.cancel)
            ) is None:
                return
            plan = plan.only(*list(_REWIND_SCOPES.values())[scope])

    def may_overwrite(path: str) -> bool:
        name = os.path.relpath(path, cwd)
        console.line(f"{name} also has changes that the agent did not make.", "yellow")
        return console.confirm("Overwrite them? [y]es, [n]o", repl.cancel)

    outcomes = repl.rewind.apply(repl.opened(), plan, may_overwrite)
    for path, refusal in outcomes.items():
        if refusal:
            console.line(f"Left {os.path.relpath(path, cwd)} alone: {refusal}.", "yellow")
    restored = sum(not refusal for refusal in outcomes.values())
    done = [f"{restored:,} file{'' if restored == 1 else 's'}"] if plan.files else []
    if plan.order is not None:
        repl.context_tokens = 0
        done.insert(0, "the conversation")
    console.line(f"Restored {' and '.join(done) or 'nothing'}. /rewind undo reverses this.")


def _init(repl: Repl, text: str) -> None:
    repl.send(built_in_text("prompts/init.md"))


def _exit(repl: Repl, text: str) -> None:
    raise EOFError


COMMANDS = {
    "/help": SlashCommand(_help, "Show this list."),
    "/new": SlashCommand(_new, "Start a new conversation."),
    "/clear": SlashCommand(_new, "The same as /new."),
    "/resume": SlashCommand(_resume, "Pick an earlier conversation.", "[ID]"),
    "/rewind": SlashCommand(_rewind, "Go back to before an earlier message.", "[undo]"),
    "/undo": SlashCommand(_undo, "Undo the last turn's file edits."),
    "/diff": SlashCommand(_diff, "Show the changes since the last commit."),
    "/check": SlashCommand(_check, "Run the checks, or this command.", "[COMMAND]"),
    "/jobs": SlashCommand(_jobs, "List, read or stop background commands.", "[stop] [ID]"),
    "/model": SlashCommand(_model, "Show the model, or change it.", "[PROVIDER] [NAME]"),
    "/effort": SlashCommand(_effort, "Show or set how hard the model thinks.", "[LEVEL]"),
    "/mode": SlashCommand(_mode, "List the modes, or change to one.", "[NAME|off]"),
    "/status": SlashCommand(_status, "Show the session and its settings."),
    "/context": SlashCommand(_context, "Show what fills the context window."),
    "/compact": SlashCommand(_compact, "Summarise the conversation to make room."),
    "/cost": SlashCommand(_cost, "Show the tokens and money spent."),
    "/init": SlashCommand(_init, "Draft an AGENTS.md."),
    "/exit": SlashCommand(_exit, "Leave. Ctrl-D does so too."),
}
