"""Governing work that happens elsewhere, from Python."""

from amplifier_agent.awm.commands import call
from amplifier_agent.awm.project import Project
from amplifier_agent.awm.runner import InvocationResult
from amplifier_agent.awm.settings import AwmSettings
from amplifier_agent.awm.tree import TreeChanges
from tests.awm.workspace import check, reviewer


class Elsewhere:
    def __init__(self):
        self.files = {}
        self.ran = []

    def baseline(self):
        return {}

    def changes(self, baseline):
        return TreeChanges(dict(self.files))

    def run(self, command):
        self.ran.append(command.argv[-1])
        return InvocationResult(0)


def test_definitions_runner_and_tree_can_be_replaced(awm, capfd):
    awm.checks(check("unit", "the check"))
    awm.gates({"key": "verify:tests"}, reviewer("the reviewer"))
    sandbox = Elsewhere()
    project = Project(AwmSettings(awm.program.env, str(awm.root)))
    project.definitions.load()
    project.runner, project.tree, project.enforces_scope = sandbox.run, sandbox, False
    opened = call(project, "context", {"task_text": "Fix it", "phase": "execute"})
    receipt = {"receipt_id": opened["receipt"]["_meta"]["receipt_id"]}
    closing = receipt | {"outcome": "Fixed", "scope_mode": "strict"}
    awm.checks(check("unit", "a weaker check"))
    awm.gates()

    sandbox.files["lib/a.py"] = "first"
    assert call(project, "verify", receipt)["passed"]
    assert call(project, "review", receipt | {"run": True})["executed"]
    sandbox.files["lib/a.py"] = "second"
    assert len(call(project, "done", closing)["definition_of_done_issues"]) == 2
    sandbox.files["lib/a.py"] = "first"
    assert call(project, "done", closing)["accepted"]

    assert sandbox.ran == ["the check", "the reviewer"]
    assert capfd.readouterr() == ("", "")
    assert awm.content("run:1")["files_changed"] == ["lib/a.py"]
