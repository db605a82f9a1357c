"""What the model is offered, however odd the server's lists, and what it gets back."""

import json
import random
import re

import pytest
from jsonschema import Draft202012Validator

from amplifier_agent.mcp.schemas import portable_schema
from tests.support.model import calls

ACT = "mcp_s_act"
TEXT = {"type": "string"}


def test_odd_names_become_legal_distinct_and_stable(mcp):
    names = ["a.b", "a_b", "a/b", "files.read", "日本", "中国", "x" * 80, "x" * 79 + "y", "t_u"]

    def called_by_name(names):
        mcp.declare(s=mcp.quirky(*names, names[0]), s_t=mcp.quirky("u"), **{"m y": mcp.quirky()})
        turn = mcp.turn(
            lambda request: sum(
                (calls(name) for name in request.tools if name.startswith("mcp_s")),
                calls("mcp_m_y_act"),
            )
        )
        assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in turn.tools)
        return dict(zip(turn.tools, (json.loads(text)[0] for text in turn.results), strict=True))

    offered = called_by_name(names)

    assert sorted(offered.values()) == sorted([*names, "u", "act"])
    assert offered["mcp_s_a_b"] == "a_b" and offered["mcp_s_files_read"] == "files.read"
    assert called_by_name(names[::-1]) == offered


def test_top_level_any_of_and_odd_properties(mcp):
    branches = [
        {"properties": {"kind": {"const": "id"}, "$id": TEXT}, "required": ["kind", "$id"]},
        {"$ref": "#/definitions/ByName"},
    ]
    by_name = {"properties": {"kind": {"const": "name"}, "tags": {"type": "array"}}}
    schema = {"anyOf": branches, "definitions": {"ByName": by_name | {"required": ["kind"]}}}
    odd = [{"name": "none", "inputSchema": None, "description": 7}, {"name": None}, "text"]
    mcp.declare(s=mcp.quirky(tools=[{"name": "act", "inputSchema": schema}, *odd]))

    turn = mcp.turn(calls(ACT, kind="id", _id="7"))

    schemas = {tool["name"]: tool["input_schema"] for tool in turn.request.body["tools"]}
    assert schemas[ACT] == {
        "type": "object",
        "properties": {
            "kind": {"anyOf": [{"const": "id"}, {"const": "name"}]},
            "_id": TEXT,
            "tags": {"type": "array", "items": {}},
        },
        "required": ["kind"],
    }
    assert schemas["mcp_s_none"] == {"type": "object", "properties": {}}
    assert json.loads(turn.results[0]) == ["act", {"kind": "id", "$id": "7"}]


def test_recursive_schema_keeps_its_meaning():
    node = {"type": "object", "properties": {"n": TEXT, "next": {"$ref": "#/$defs/Node"}}}
    schema, _ = portable_schema({"$ref": "#/$defs/Node", "$defs": {"Node": node}})

    assert Draft202012Validator(schema).is_valid({"next": {"next": {"n": "x"}}})
    assert not Draft202012Validator(schema).is_valid({"next": {"next": {"n": 1}}})


def test_any_schema_becomes_a_valid_one():
    dice = random.Random(1)
    keys = "type properties required items anyOf allOf oneOf $ref enum minimum maxLength pattern"
    keys = [*keys.split(), "additionalProperties", "exclusiveMinimum", "description", "a", "b c"]
    leaves = [None, True, -1, 1.5, "array", "any", "a", "#", "#/anyOf/0", "#/properties/a", "#/no"]

    def value(depth):
        kind = dice.random() if depth else 0
        if kind < 0.3:
            return dice.choice(leaves)
        if kind < 0.5:
            return [value(depth - 1) for _ in range(dice.randrange(3))]
        return {key: value(depth - 1) for key in dice.sample(keys, 5)}

    for _ in range(300):
        schema, _ = portable_schema({"properties": value(4), "anyOf": value(4)})
        Draft202012Validator.check_schema(schema)
        assert schema.keys() <= {"type", "properties", "required", "$defs"}
        for name in re.findall(r'"\$ref": "#/\$defs/(\w+)"', json.dumps(schema)):
            assert name in schema["$defs"]


def test_huge_schema_costs_only_its_own_tool(mcp):
    huge = {"name": "huge", "inputSchema": {"description": "x" * 100_000}}
    mcp.declare(s=mcp.quirky(tools=[huge, {"name": "act", "description": "y" * 8200}]))

    turn = mcp.turn()

    assert turn.tools == [ACT] and "mcp_s_huge was left out" in turn.warnings[0]
    assert b"200 characters left out" in turn.request.raw


def test_too_many_tools(mcp):
    mcp.declare(s=mcp.quirky(more_tools=2000, page=300) | {"disabledTools": ["act"]})

    turn = mcp.turn()

    assert turn.tools == [f"mcp_s_t{number}" for number in range(500)]
    assert "limit of 2,000" in turn.warnings[0] and "first 500" in turn.warnings[1]


@pytest.mark.parametrize("count", [20, 21])
def test_many_resources_share_one_tool(mcp, count):
    mcp.declare(s=mcp.quirky(resources=[{"uri": f"db://{n}", "name": "row"} for n in range(count)]))

    turn = mcp.turn(lambda request: calls(request.tools[-3], uri="db://19"))

    assert len(turn.tools) == (21 if count == 20 else 2) and not turn.warnings
    assert turn.results == ["inside db://19"]


def test_every_kind_of_content(mcp):
    png = {"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgo="}
    cases = [
        ({}, "(no output)"),
        ({"content": [], "structuredContent": {"n": "é"}}, '{"n":"é"}'),
        ({"content": [{"type": "audio", "data": ""}]}, "type audio was left out"),
        ({"content": [png | {"data": "AAAA"}]}, "not a PNG"),
        ({"content": [png] * 11}, "[Image 10]\n[An image was left out"),
        ({"content": [{"type": "resource_link", "name": "a", "uri": "db://a"}]}, "db://a"),
        ({"content": [{"type": "resource", "resource": {"text": "inside"}}]}, "inside"),
        ({"resultType": "input_required", "inputRequests": {"a": {}}}, "input from the user"),
        ({"resultType": "input_required", "requestState": ""}, "after 10 attempts"),
    ]
    mcp.declare(s=mcp.quirky())

    turn = mcp.turn(*(calls(ACT, result=result) for result, _ in cases))

    for text, (_, expected) in zip(turn.results, cases, strict=True):
        assert expected in text


def test_max_content_size(mcp):
    mcp.declare(s=mcp.quirky())

    turn = mcp.turn(calls(ACT, size=101), config={"mcp": {"max_content_size": "100"}})

    assert turn.results[0].count("x") == 100
