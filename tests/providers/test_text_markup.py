"""Thinking and tool calls that arrive as a reply's text."""

import pytest

from amplifier_agent.core.events import TextDelta, ThinkingDelta
from amplifier_agent.core.messages import Message, Text, ToolSpec
from amplifier_agent.providers.text_markup import (
    ThinkTagStream,
    has_text_tool_call,
    split_think_tags,
)
from tests.support.model import calls, says

CALL = '{"name": "bash", "arguments": {"command": "ls"}}'


def test_a_think_block_is_thinking(host, api):
    step = says("<think>Look.</think>") + calls("todo", action="list")

    result = host.turn(api, step, says("\n<think>Hm, so.</think>\n\nParis."))

    assert result.reply == "".join(result.result_deltas) == "Paris."
    assert "".join(result.thinking_deltas) == "Look.Hm, so."
    assert "<think>" not in host.requests[1].raw


@pytest.mark.parametrize(
    ("text", "thinking", "answer"),
    [
        (" <think>a < b</think>\r\nSo </think> it is.", "a < b", "So </think> it is."),
        ("<think></think>Yes", "", "Yes"),
        ("<think>cut off </thi", "cut off </thi", ""),
        ("Write <think>a</think>.", "", "Write <think>a</think>."),
        (" <thin>", "", " <thin>"),
        ("<thi", "", "<thi"),
    ],
)
def test_the_tags_are_found_however_the_text_is_split(text, thinking, answer):
    whole = Message("assistant", tuple(split_think_tags([Text(text)])))
    assert (whole.thinking, whole.text) == (thinking, answer)

    for size in range(1, len(text) + 1):
        deltas = []
        stream = ThinkTagStream(deltas.append)
        for start in range(0, len(text), size):
            stream(TextDelta(text[start : start + size]))
        stream.flush()

        kinds = (ThinkingDelta, TextDelta)
        shown = ["".join(d.text for d in deltas if isinstance(d, kind)) for kind in kinds]
        assert shown == [thinking, answer]


@pytest.mark.parametrize(
    ("text", "is_call"),
    [
        (f"Let me look.\n<tool_call>\n{CALL}\n</tool_call>", True),
        ("<tool_call>bash\n<arg_key>command</arg_key>", True),
        ("<function=bash>\n<parameter=command>ls</parameter></function>", True),
        (f"[TOOL_CALLS][{CALL}]", True),
        (f"```xml\n<tool_call>{CALL}</tool_call>\n```", True),
        (f"```json\n{CALL}\n```", True),
        ('{"name": "bash", "parameters": {"command": "ls"}}', True),
        (f"Qwen writes `<tool_call>{CALL}</tool_call>`.", False),
        (f"The parser takes:\n```\n<tool_call>{CALL}</tool_call>\n```\nDone.", False),
        ("I fixed the <tool_call> parser.", False),
        ('{"name": "Ada", "arguments": {}}', False),
        ('["name", "arguments"]', False),
    ],
)
def test_markup_counts_as_a_call_unless_it_is_quoted(text, is_call):
    assert has_text_tool_call(text, [ToolSpec("bash", "", {})]) == is_call
    assert not has_text_tool_call(text, [])


def test_a_call_written_as_text_is_sent_back(host, program):
    written = says(f"<tool_call>{CALL}</tool_call>")

    result = host.turn("chat", written, calls("bash", command="touch ran"), says("Done."))

    assert result.reply == "Done." and (program.project / "ran").exists()
    assert "real tool call" in host.requests[1].history[-1][1]


def test_a_model_that_never_makes_a_real_call_is_no_success(host):
    result = host.turn("ollama", *[says(CALL)] * 3)

    assert (result.returncode, len(host.requests)) == (1, 3)
    assert "tool calls as text" in result.error["message"]
