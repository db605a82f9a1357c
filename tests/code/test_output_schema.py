import json

import jsonschema
import pytest

from tests.support.model import calls, says

SCHEMA = {
    "type": "object",
    "properties": {"count": {"type": "integer"}, "name": {"type": "string", "default": "x"}},
    "required": ["count"],
    "additionalProperties": False,
}


def run(program, schema, *flags):
    program.write("schema.json", schema if isinstance(schema, str) else json.dumps(schema))
    return program("code", "-p", "Count.", "--output-schema", "schema.json", *flags)


def test_stdout_holds_only_the_valid_answer(program, model):
    model.script(
        says("Counting.") + calls("bash", command="echo 3"),
        says("There are three."),
        says('{"count": "3", "name": 5}'),
        says('Here:\n```json\n{"count": 3}\n```'),
    )

    result = run(program, SCHEMA)

    assert (result.returncode, result.stdout) == (0, '{"count":3}\n')
    assert "echo 3" in result.stderr
    assert '"required":["count"]' in model.requests[0].system
    _, first, second = model.requests[-1].user_texts
    assert "not JSON" in first
    assert "count must be integer" in second
    assert "name must be string" in second


def test_corrections_are_bounded(program, model):
    model.always(says('{"count": NaN}'))

    result = run(program, SCHEMA, "--trajectory", "t.json")

    assert (result.returncode, result.stdout, len(model.requests)) == (1, "", 4)
    trajectory = json.loads((program.project / "t.json").read_text())
    assert trajectory["extra"]["terminal"]["error"]["code"] == "output_invalid"


def test_a_limit_that_leaves_no_answer_is_a_failure(program, model):
    model.always(calls("todo", action="list"))

    result = run(program, SCHEMA, "--max-turns", "1")

    assert (result.returncode, result.stdout) == (1, "")


@pytest.mark.parametrize(
    ("schema", "bad", "good"),
    [
        ({"prefixItems": [{"type": "integer"}], "items": {"type": "string"}}, ["a"], [1, "a"]),
        ({"dependentRequired": {"a": ["b"]}}, {"a": 1}, {"a": 1, "b": 2}),
        ({"dependentSchemas": {"a": {"required": ["b"]}}}, {"a": 1}, {"b": 2}),
        ({"$defs": {"n": {"type": "integer"}}, "$ref": "#/$defs/n", "minimum": 5}, 4, 5),
        ({"properties": {"minContains": {"format": "uuid", "const": 1}}}, {"minContains": 2}, {}),
        ({"type": "array", "items": {"$ref": "#"}}, [[1]], [[]]),
    ],
)
def test_the_latest_draft_is_judged_as_an_independent_validator_does(
    program, model, schema, bad, good
):
    judge = jsonschema.Draft202012Validator(schema)
    assert (judge.is_valid(bad), judge.is_valid(good)) == (False, True)
    model.script(says(json.dumps(bad)), says(json.dumps(good)))

    assert json.loads(run(program, schema).stdout) == good


@pytest.mark.parametrize(
    "schema",
    [
        "{",
        "[]",
        {"type": "objekt"},
        {"properties": ["a"]},
        {"properties": {"a": "string"}},
        {"required": "a"},
        {"minimum": "1"},
        {"pattern": "("},
        {"$ref": "#/$defs/missing"},
        {"items": {"unevaluatedProperties": False}},
    ],
    ids=str,
)
def test_a_bad_schema_is_a_usage_error(program, model, schema):
    result = run(program, schema)

    assert (result.returncode, result.stdout, model.requests) == (2, "", [])
    assert "schema.json" in result.stderr


def test_a_reference_is_never_fetched(program, model):
    result = run(program, {"$ref": f"{model.url}/schema.json"})

    assert (result.returncode, model.connections) == (2, 0)
    assert "outside the file" in result.stderr


@pytest.mark.parametrize(
    ("pattern", "invalid", "valid"),
    [
        (r"^[A-Za-z_$][\w$]*$", "aé", "$a_1"),
        (r"^\p{L}[^\P{Nd}]$", "a²", "é٣"),
        (r"^(?<word>[\w-.]+) \k<word>\u{1F600}[^]$", "a b😀\n", "a-. a-.😀\n"),
        (r"^\d\S.$", "1a\r", "1ab"),
    ],
)
def test_a_pattern_has_its_ecmascript_meaning(program, model, pattern, invalid, valid):
    model.script(says(json.dumps(invalid)), says(json.dumps(valid)))

    result = run(program, {"type": "string", "pattern": pattern})

    assert json.loads(result.stdout) == valid
    assert f"must match pattern {pattern}\n" in model.requests[1].user_texts[-1]


@pytest.mark.parametrize(
    ("inner", "message"),
    [
        ({"type": "Integer"}, 'the type "Integer" at #/properties/count is none of'),
        ({"pattern": "(a"}, 'the pattern "(a" at #/properties/count is invalid'),
        ({"pattern": r"\p{Script=Greek}"}, "is not supported"),
    ],
)
def test_a_mistake_in_a_schema_is_named_with_its_place(program, model, inner, message):
    result = run(program, {"properties": {"count": inner}})

    assert (result.returncode, message in result.stderr) == (2, True)
