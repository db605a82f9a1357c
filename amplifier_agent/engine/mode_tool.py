"""The `mode` tool, with which the main agent lists, enters and leaves modes."""

from functools import cached_property

from amplifier_agent.bundle.locations import MODE_TOOL
from amplifier_agent.bundle.modes import RULES, Mode, load_modes, match_mode
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.text import one_line
from amplifier_agent.engine.runtime import Runtime
from amplifier_agent.tools.arguments import choice, define_tool, string, tool_spec
from amplifier_agent.tools.base import Question, ToolContext, ToolError, ToolResult

SPEC = tool_spec(
    MODE_TOOL,
    "List, show, enter or leave the user's modes. Change the mode only if the user asks for that.",
    required={"operation": choice("list", "current", "set", "clear")},
    optional={"name": string("For set")},
)
_DESCRIPTION_CHARACTERS = 300


class ModeTool:
    def __init__(self, runtime: Runtime) -> None:
        self.tool = define_tool(SPEC, self._run, self._question, kind="other")
        self._runtime = runtime
        if runtime.restore_project:  # Read them while that is safe.
            self._modes = self._load()

    @cached_property
    def _modes(self) -> list[Mode]:
        """Read once a turn, so the mode that was approved is the one that is entered."""
        return self._load()

    def _load(self) -> list[Mode]:
        return load_modes(self._runtime.spec.cwd, self._runtime.env, self._runtime.log.emit)

    def _question(self, arguments: Json, context: ToolContext) -> Question | None:
        current, wanted = self._runtime.mode, self._wanted(arguments)
        if not (current and self._runtime.is_mode_the_users) or wanted is current:
            return None
        change = f" for {wanted.name} mode" if wanted else ""
        return Question(MODE_TOOL, f"Leave {current.name} mode{change}")

    def _run(self, arguments: Json, context: ToolContext) -> ToolResult:
        if arguments["operation"] == "list":
            rows = {mode.name: _row(mode) for mode in reversed(self._modes)}
            return ToolResult("\n".join([*sorted(rows.values()), self._status()]))
        if arguments["operation"] == "current" and (mode := self._runtime.mode):
            lists = (f"{rule}: {', '.join(mode.tools[rule])}" for rule in RULES if mode.tools[rule])
            rest = f"other tools: {mode.default_rule}"
            return ToolResult("\n".join([self._status(), *lists, rest]))
        if (wanted := self._wanted(arguments)) is not self._runtime.mode:
            self._runtime.switch_mode(wanted)
        return ToolResult(self._status())

    def _status(self) -> str:
        mode = self._runtime.mode
        return f"The mode is {mode.name}." if mode else "No mode is on."

    def _wanted(self, arguments: Json) -> Mode | None:
        """The mode after the call, which is the current one itself if nothing changes."""
        current = self._runtime.mode
        if arguments["operation"] == "clear":
            if current and not current.allows_clear:
                raise ToolError(f"{current.name} mode cannot be cleared. Continue in it.")
            return None
        if arguments["operation"] != "set":
            return current
        if not (wanted := match_mode(arguments.get("name", ""), self._modes)):
            names = ", ".join(sorted({mode.name for mode in self._modes}))
            raise ToolError(f"set needs a name, one of: {names}.")
        if not current:
            return wanted
        if wanted.name == current.name:
            return current
        allowed = current.next_modes
        if allowed is not None and not {wanted.name.lower(), *wanted.aliases} & set(allowed):
            names = ", ".join(allowed) or "none"
            raise ToolError(f"The modes that may follow {current.name} mode are: {names}.")
        return wanted


def _row(mode: Mode) -> str:
    return f"- {mode.name}: {one_line(mode.description, _DESCRIPTION_CHARACTERS)}"
