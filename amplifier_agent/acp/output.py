"""A running command's output, as fields of its call's updates."""

import re
from collections.abc import Iterable

from amplifier_agent.acp import content
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import Image
from amplifier_agent.core.text import printable, truncate_middle, without_colors

_LIVE_CHARACTERS = 4000


class CallOutput:
    """Each update replaces the call's content."""

    def __init__(self) -> None:
        self._text = ""

    def announced(self) -> Json:
        return {}

    def started(self) -> Json:
        return {}

    def add(self, text: str) -> None:
        self._text = (self._text + text)[-_LIVE_CHARACTERS:]

    def so_far(self) -> Json:
        return self.ended(self._text, True)

    def ended(self, result: str | None, succeeded: bool, images: Iterable[Image] = ()) -> Json:
        """Without a result, as after a cancel, what is shown stays."""
        return {} if result is None else {"content": content.output_content(result, images)}


class TerminalOutput(CallOutput):
    """Zed shows a command's output only in a terminal, to which its extension appends text."""

    def __init__(self, terminal_id: str, cwd: str) -> None:
        super().__init__()
        self._id, self._cwd = terminal_id, cwd
        self._has_sent = False

    def announced(self) -> Json:
        info = {"terminal_id": self._id, "cwd": self._cwd}
        return self.started() | {"_meta": {"terminal_info": info}}

    def started(self) -> Json:
        """A permission request has shown the whole command in its place."""
        return {"content": [{"type": "terminal", "terminalId": self._id}]}

    def add(self, text: str) -> None:
        self._text += text
        if len(self._text) > content.MAX_OUTPUT_CHARACTERS:
            self._text = "\n[...]\n" + self._text[-content.MAX_OUTPUT_CHARACTERS // 2 :]

    def so_far(self) -> Json:
        text, self._text, self._has_sent = self._text, "", True
        output = {"terminal_id": self._id, "data": printable(without_colors(text))}
        return {"_meta": {"terminal_output": output}}

    def ended(self, result: str | None, succeeded: bool, images: Iterable[Image] = ()) -> Json:
        last_line = (result or "").rstrip().rpartition("\n")[2]
        if result is not None and not self._has_sent:
            self._text = truncate_middle(result, content.MAX_OUTPUT_CHARACTERS)
        elif last_line and not succeeded:  # It says why.
            self._text += f"\n{last_line}"
        status = re.match(r"\[Exit status (\d{1,3})\b", last_line)
        code = 0 if succeeded else int(status[1]) if status else 1
        fields = self.started() | self.so_far()
        fields["_meta"]["terminal_exit"] = {"terminal_id": self._id, "exit_code": code}
        return fields
