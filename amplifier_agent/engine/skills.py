"""Skills at work in a turn: listed in the system prompt, loaded by the model, or run by a user."""

from collections.abc import Callable
from itertools import islice
from typing import TYPE_CHECKING

from amplifier_agent.bundle.manifest import built_in_text
from amplifier_agent.bundle.skills import Skill, Skills, parse_marker
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import TextDelta, Warned
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import Message, Text, ToolSpec, user_message
from amplifier_agent.core.parallel import parallel_map
from amplifier_agent.core.text import one_line
from amplifier_agent.engine.loop import Agent
from amplifier_agent.engine.workshop import IN_SUB_AGENT, Workshop
from amplifier_agent.tools.base import ToolContext, ToolError, ToolResult

if TYPE_CHECKING:
    from amplifier_agent.engine.subagents import Assignment, Delegation

VISIBLE_SKILLS = 50
SPEC = ToolSpec(
    "load_skill",
    "Load a skill's instructions by name, or list the skills.",
    {
        "type": "object",
        "properties": {"skill_name": {"type": "string"}, "list": {"type": "boolean"}},
    },
)


class SkillUse:
    def __init__(self, workshop: Workshop, delegation: Callable[[], "Delegation"]) -> None:
        request = workshop.request
        self._workshop = workshop
        self._delegation = delegation
        self._skills = Skills(request.config, request.cwd, request.env, workshop.emit)

    def overview(self) -> str:
        """For the system prompt. It reads no more skills than it shows."""
        visibility = self._workshop.request.config.skill_visibility
        most = visibility.get("max_skills_visible")
        most = most if type(most) is int and most >= 0 else VISIBLE_SKILLS
        if visibility.get("enabled") is False or not most:
            return ""
        found = list(islice((skill for skill in self._skills if skill.for_model), most + 1))
        more = ["There are more: call load_skill with list set."] * (len(found) > most)
        heading = "# Skills\n\nWhen one fits the task, load it with load_skill first.\n"
        return "\n".join([heading, *map(_row, found[:most]), *more]) if found else ""

    def run_tool(self, arguments: Json, context: ToolContext) -> ToolResult:
        if not (name := arguments.get("skill_name", "").strip()):
            rows = sorted(_row(skill) for skill in self._skills if skill.for_model)
            return ToolResult("\n".join(rows) or "There are no skills to load.")
        if not (skill := self._skills.find(name)):
            raise ToolError(f"There is no skill {name!r}. Call load_skill with list set.")
        if not skill.for_model:
            raise ToolError(f"Only the user can start the skill {name}.")
        if not skill.forks or context.memory.get(IN_SUB_AGENT):
            return ToolResult(skill.instructions(""))
        task = user_message(skill.instructions(""))
        return self._delegation().as_result(self._assignment(skill, task, context.call_id))

    def invoke(self, prompt: Message, agent: Agent) -> str:
        """Work on a prompt that starts with the marker."""
        conversation, emit = agent.conversation, self._workshop.emit
        name, arguments = parse_marker(prompt.text)
        if not (skill := self._skills.find(name)):
            emit(Warned("skill_unknown", f"There is no skill {name!r}; the prompt runs as text."))
            conversation.add(prompt, is_task=True)
            return agent.work()
        task = user_message(skill.instructions(arguments), *prompt.images)
        conversation.add(prompt if skill.forks else task, is_task=True)
        if not skill.forks:
            return agent.work()
        answer = self._delegation().carry_out(self._assignment(skill, task, ""))
        emit(TextDelta(answer))
        conversation.add(Message("assistant", (Text(answer),)))
        return answer

    def _assignment(self, skill: Skill, task: Message, call_id: str) -> "Assignment":
        """A fork's job. Where the skill has a panel, that is to sum up the members' answers."""
        from amplifier_agent.engine.subagents import Assignment

        def assignment(*sections: str) -> Assignment:
            message = user_message("\n\n".join([task.text, *sections]), *task.images)
            return Assignment(skill.name, message, call_id, skill.model_role)

        failures: list[AgentError] = []

        def consult(name: str) -> str:
            seat = built_in_text("prompts/panel-member.md")
            job = assignment(seat.format(name=name, concern=skill.panel[name]))
            try:
                return f"## {name}\n\n{self._delegation().carry_out(job)}"
            except AgentError as error:
                failures.append(error)
                self._workshop.emit(Warned(error.code, f"No answer from {name}. {error}"))
                return f"## {name}\n\n(No answer: {error})"

        if not skill.panel:
            return assignment()
        answers = list(parallel_map(consult, list(skill.panel), self._workshop.cancel))
        if len(failures) == len(answers):
            raise failures[0]
        return assignment(built_in_text("prompts/panel-chair.md"), *answers)


def _row(skill: Skill) -> str:
    return f"- {skill.name}: {one_line(skill.description, 300)}"
