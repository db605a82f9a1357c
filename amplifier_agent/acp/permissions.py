"""Asking the user, through `session/request_permission`."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from amplifier_agent.acp import content
from amplifier_agent.acp.updates import SessionUpdates
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.jsonrpc import RpcError
from amplifier_agent.core.text import one_line, truncate_middle
from amplifier_agent.engine.approval import ALLOW, ApprovalRequest, Decision
from amplifier_agent.tools.changes import EditQuestion

if TYPE_CHECKING:
    from amplifier_agent.environments.patches.patch import Patch
    from amplifier_agent.settings.files import Settings

MAX_PATCH_BYTES = 4 << 20
_OWN_QUESTION = "a question"  # In place of a call's id.


class EditorApprover:
    """Only an option that was offered is an approval. An error or a cancel is none."""

    def __init__(self, updates: SessionUpdates) -> None:
        self._updates = updates

    def __call__(self, request: ApprovalRequest, cancel: CancelToken) -> Decision:
        """Nothing is truncated: a person must see all that they agree to."""
        question, updates = request.question, self._updates
        shown: Json = {"content": content.code_content(f"{question.summary}\n{question.detail}")}
        if isinstance(question, EditQuestion):
            shown = content.describe_changes(question.changes, updates.folder)
        options = {"allow_once": "Allow"}
        if request.always_scope:
            options["allow_always"] = f"Always allow {one_line(request.always_scope, 200)}"
        options["reject_once"] = "Reject"
        title = question.detail if request.kind == "execute" else ""
        shown["title"] = one_line(title or question.summary, 200)
        shown["kind"] = "execute" if request.kind == "mcp_server" else request.kind
        if shown["kind"] != "execute":
            shown["title"] = content.literal(shown["title"])
        if tool_call_id := updates.find_call(request.call_id):
            updates.send("tool_call_update", toolCallId=tool_call_id, content=shown["content"])
            answer = self._ask(tool_call_id, shown, options, cancel)
        else:
            answer = self._announce_and_ask(shown, options, cancel)
        decisions = {"allow_once": ALLOW, "allow_always": Decision("always")}
        return decisions.get(answer, Decision("deny", skips_rest=True))

    def confirm_patch(self, patch: "Patch", cancel: CancelToken) -> bool:
        from amplifier_agent.environments.patches.diffing import as_diff, content_changes

        changes, size = {}, 0
        for change in filter(content.fits_diff_view, content_changes(patch)):
            if (
                size := size + len(change.before or b"") + len(change.after or b"")
            ) > MAX_PATCH_BYTES:
                break
            changes[change.path] = change._replace(path=os.path.join(patch.project, change.path))
        shown = content.describe_changes(changes.values(), self._updates.folder, is_titled=False)
        rest = as_diff(patch, without=changes).decode(errors="replace")
        advice = f"`amplifier-agent sessions diff {patch.session_id}` shows them"
        shown["content"] += content.code_content(
            truncate_middle(rest, MAX_PATCH_BYTES, advice), "diff"
        )
        shown |= {"title": "Apply the changes to the project", "kind": "edit"}
        options = {"allow_once": "Apply", "reject_once": "Not yet"}
        return self._announce_and_ask(shown, options, cancel) == "allow_once"

    def confirm_trust(self, settings: "Settings", cancel: CancelToken) -> bool:
        """It has no "allow_once", which is what an editor that approves by itself would pick."""
        warning = "Their hooks and allowed commands would run without a question."
        text = f"{settings.describe_untrusted()}\n{warning}"
        shown = {"title": "Trust this project's settings", "content": content.code_content(text)}
        options = {"allow_always": "Trust", "reject_once": "Continue without them"}
        return self._announce_and_ask(shown, options, cancel) == "allow_always"

    def _announce_and_ask(
        self, shown: Json, options: Mapping[str, str], cancel: CancelToken
    ) -> str:
        """For a question that belongs to no call of the model's."""
        tool_call_id = self._updates.start_call(_OWN_QUESTION, **shown)
        answer = self._ask(tool_call_id, shown, options, cancel)
        self._updates.end_call(_OWN_QUESTION, answer.startswith("allow"))
        return answer

    def _ask(
        self, tool_call_id: str, shown: Json, options: Mapping[str, str], cancel: CancelToken
    ) -> str:
        """The kind of the option that was chosen, or nothing."""
        params = {
            "sessionId": self._updates.session_id,
            "toolCall": {"toolCallId": tool_call_id, **shown},
            "options": [{"optionId": k, "kind": k, "name": name} for k, name in options.items()],
        }
        try:
            result = self._updates.editor.peer.request("session/request_permission", params, cancel)
        except (RpcError, ConnectionError):
            result = None
        cancel.check()
        match result:
            case {"outcome": {"outcome": "selected", "optionId": str(kind)}} if kind in options:
                return kind
        return ""
