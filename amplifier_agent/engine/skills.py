"""The `load_skill` tool, skills that a user invokes, and their list in the system prompt."""

from collections.abc import Mapping
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

from amplifier_agent.bundle.locations import MAX_DESCRIPTION, SKILL_MARKER, user_skill_roots
from amplifier_agent.bundle.manifest import built_in_text
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import TextDelta, Warned
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import Message, Text, ToolSpec, user_message
from amplifier_agent.core.parallel import parallel_map
from amplifier_agent.core.text import one_line
from amplifier_agent.engine.loop import Agent
from amplifier_agent.engine.runtime import TurnContext
from amplifier_agent.engine.spec import EngineSpec
from amplifier_agent.engine.subagents import IS_SUBAGENT, Subagents, SubagentTask
from amplifier_agent.tools.arguments import fit_arguments
from amplifier_agent.tools.base import Tool, ToolContext, ToolError, ToolResult

if TYPE_CHECKING:
    from amplifier_agent.bundle.skills import Skill, Skills

VISIBLE_SKILLS = 50
SPEC = ToolSpec(
    "load_skill",
    "Load a skill's instructions by name, or list the skills.",
    {
        "type": "object",
        "properties": {"skill_name": {"type": "string"}, "list": {"type": "boolean"}},
    },
)


class SkillRunner:
    def __init__(self, turn: TurnContext, subagents: Subagents) -> None:
        self.tool = Tool(SPEC, self._load_skill, parallel=True)
        self._turn = turn
        self._spec, self._env = turn.runtime.spec, turn.runtime.env
        self._subagents = subagents
        if turn.runtime.restore_project:  # Read them while that is safe.
            list(self._skills)
        elif self._spec.config.skill_folders:  # Report any that `prepare` has yet to fetch.
            next(iter(self._skills), None)

    @cached_property
    def _skills(self) -> "Skills":
        from amplifier_agent.bundle.skills import Skills

        return Skills(self._spec.config, self._spec.cwd, self._env, self._turn.emit)

    def overview(self) -> str:
        """For the system prompt. It reads no more skills than it shows."""
        visibility = self._spec.config.skill_visibility
        most = visibility.get("max_skills_visible")
        most = most if type(most) is int and most >= 0 else VISIBLE_SKILLS
        has_skills = user_skill_roots(self._spec.config, self._spec.cwd, self._env)
        if visibility.get("enabled") is False or not most or not has_skills:
            return ""
        found = list(islice((skill for skill in self._skills if skill.for_model), most + 1))
        more = ["There are more: call load_skill with list set."] if len(found) > most else []
        heading = "# Skills\n\nWhen one fits the task, load it with load_skill first.\n"
        return "\n".join([heading, *map(_row, found[:most]), *more]) if found else ""

    def _load_skill(self, arguments: Json, context: ToolContext) -> ToolResult:
        if not (name := fit_arguments(SPEC, arguments).get("skill_name", "").strip()):
            rows = sorted(_row(skill) for skill in self._skills if skill.for_model)
            return ToolResult("\n".join(rows) or "There are no skills to load.")
        if not (skill := self._skills.find(name)):
            raise ToolError(f"There is no skill {name!r}. Call load_skill with list set.")
        if not skill.for_model:
            raise ToolError(f"Only the user can start the skill {name}.")
        if not skill.forks or context.memory.get(IS_SUBAGENT):
            return ToolResult(skill.instructions(""))
        prompt = user_message(skill.instructions(""))
        return self._subagents.run_as_tool(self._task(skill, prompt, context.call_id))

    def invoke(self, prompt: Message, agent: Agent) -> str:
        """Work on a prompt that starts with the skill marker."""
        from amplifier_agent.bundle.skills import parse_marker

        conversation, emit = agent.conversation, self._turn.emit
        name, arguments = parse_marker(prompt.text)
        if not (skill := self._skills.find(name)):
            emit(Warned("skill_unknown", f"There is no skill {name!r}; the prompt runs as text."))
            conversation.add(prompt, is_task=True)
            return agent.run()
        expanded = user_message(skill.instructions(arguments), *prompt.images)
        conversation.add(prompt if skill.forks else expanded, is_task=True)
        if not skill.forks:
            return agent.run()
        answer = self._subagents.run(self._task(skill, expanded, ""))
        emit(TextDelta(answer))
        conversation.add(Message("assistant", (Text(answer),)))
        return answer

    def _task(self, skill: "Skill", prompt: Message, call_id: str) -> SubagentTask:
        """A forked skill's task. If it has a panel, the task is to sum up the members' answers."""

        def task(*sections: str) -> SubagentTask:
            message = user_message("\n\n".join([prompt.text, *sections]), *prompt.images)
            return SubagentTask(skill.name, message, call_id, skill.model_role)

        failures: list[AgentError] = []

        def consult(name: str) -> str:
            role = built_in_text("prompts/panel-member.md")
            question = task(role.format(name=name, concern=skill.panel[name]))
            try:
                return f"## {name}\n\n{self._subagents.run(question)}"
            except AgentError as error:
                failures.append(error)
                self._turn.emit(Warned(error.code, f"No answer from {name}. {error}"))
                return f"## {name}\n\n(No answer: {error})"

        if not skill.panel:
            return task()
        answers = list(parallel_map(consult, list(skill.panel), self._turn.cancel))
        if len(failures) == len(answers):
            raise failures[0]
        return task(built_in_text("prompts/panel-chair.md"), *answers)


def _row(skill: "Skill") -> str:
    return f"- {skill.name}: {one_line(skill.description, MAX_DESCRIPTION)}"


def as_skill_call(text: str, spec: EngineSpec, env: Mapping[str, str]) -> str | None:
    """What the engine takes for `/NAME ARGUMENTS`, if there is a skill of that name."""
    if not text.startswith("/"):
        return None
    from amplifier_agent.bundle.skills import Skills

    # The turn itself warns of skills that it cannot read.
    skills = Skills(spec.config, spec.cwd, env, lambda warning: None)
    return f"{SKILL_MARKER} {text[1:]}" if skills.find(text.split()[0][1:]) else None
