"""Under protocol 0.3.0 no event is longer than the line that Microsoft's Python SDK can read."""

import asyncio
import json

import pytest

from amplifier_agent.protocol.line_limit import MAX_LINE_BYTES, short_lines
from tests.support.model import calls, says, thinks

OLD = {"AMPLIFIER_AGENT_PROTOCOL_VERSION": "0.3.0"}
CHINESE = ("汉字文本" * 10 + "\n") * 390  # 47 kB, and twice that in JSON.


async def read_with_asyncio(program, argv):
    """As the SDK does: `readline` raises an error at a line over its default limit."""
    pipes = dict.fromkeys(("stdout", "stderr"), asyncio.subprocess.PIPE)
    child = await asyncio.create_subprocess_exec(
        program.executable, *argv, cwd=program.project, env=program.env | OLD, **pipes
    )
    reply = asyncio.create_task(child.stdout.read())
    events = [json.loads(line) async for line in child.stderr]
    assert await child.wait() == 0
    return events, json.loads(await reply)["reply"]


def test_deltas_are_split_and_other_texts_truncated(agent, program, model):
    program.write("a.txt", CHINESE)
    answer = CHINESE + "😀" * 30_000
    steps = [calls("read_file", file_path="a.txt")]
    steps += [
        calls("write_file", file_path="b.txt", content=CHINESE),
        thinks(answer) + says(answer),
    ]
    model.script(*steps, *steps)

    events, reply = asyncio.run(read_with_asyncio(program, agent.argv((), "Go.", "-y", None)))

    def params(method):
        return [event["params"] for event in events if event["method"] == method]

    for method in ("result/delta", "thinking/delta"):
        assert "".join(one["text"] for one in params(method)) == answer == reply
    read, written = params("tool/completed")[0], params("tool/started")[1]
    for text in (read["result"], written["args"]["content"], params("result/final")[0]["text"]):
        assert "characters left out" in text
        assert text.count("汉") > 500
    assert (read["truncated"], written["args"]["file_path"]) == (True, "b.txt")
    assert (program.project / "b.txt").read_text() == CHINESE
    assert "left out" not in model.requests[1].results[0]
    assert "left out" not in agent.run().stderr


@pytest.mark.parametrize(
    "arguments",
    [
        {"many": list(range(100_000))},
        {"😀" * 20_000: 1},
        {str(n): ["😀" * 300] * 30 for n in range(30)},
        *({"edge": "a" * size} for size in (MAX_LINE_BYTES - 350, MAX_LINE_BYTES - 325)),
    ],
)
def test_arguments_of_any_shape_fit_and_stay_an_object(arguments):
    (line,) = short_lines("tool/started", {"sessionId": "s" * 255, "args": arguments})

    fields = json.loads(line)["params"]
    assert len(f"{line}\n".encode()) <= MAX_LINE_BYTES
    assert (fields["sessionId"], type(fields["args"])) == ("s" * 255, dict)
    assert fields["args"] == arguments or "left out" in line


def test_a_mismatch_names_the_variable_to_set_or_remove(agent):
    too_new = agent.run("--protocol-version", "0.3.0").error["remediation"]
    too_old = agent.run("--protocol-version", "0.4.0", env=OLD).error["remediation"]

    assert "set AMPLIFIER_AGENT_PROTOCOL_VERSION=0.3.0" in too_new
    assert "Remove AMPLIFIER_AGENT_PROTOCOL_VERSION=0.3.0" in too_old
