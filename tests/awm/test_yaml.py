"""The four files as people write them."""

import pytest

TESTS = """\
version: awm.tests.v1
defaults: {cwd: src, timeout_sec: "0"}
tests:
  - id: Unit
    summary: 2024-01-01
    command:
      argv: [sh, -c, 'echo $0 $1 $2 $A ${PWD##*/}', 3.10, no, 010]
      env: {A: true, B: }
    select:
      phases: [Execute]
      always_run: "False"
"""
A_TEST = "version: awm.tests.v1\ntests:\n  - id: a\n    summary: s\n    command: {argv: [x]}\n"
A_GATE = "version: awm.workflows.v1\ncompletion:\n  required_tasks:\n    - key: k\n"
A_RULE = "version: awm.rules.v1\nrules:\n  - id: a\n    summary: s\n"


@pytest.mark.parametrize(
    "save",
    [str.encode, lambda text: text.replace("\n", "\r\n\r\n").encode("utf-8-sig")],
    ids=["clean", "windows"],
)
def test_values_are_taken_as_typed(awm, save):
    (awm.root / ".awm/awm-tests.yaml").unlink()
    awm.write("awm-tests.yaml", save(TESTS))

    (result,) = awm("verify", "--phase=execute")["results"]

    assert (result["test_id"], result["stdout_excerpt"]) == ("unit", "3.10 no 010 true src")


def test_a_no_break_space_is_named(awm):
    awm.write(".awm/awm-tests.yaml", A_TEST.replace("id: ", "id:\xa0"))

    assert "line 3 has a no-break space" in awm.error("verify", "--phase=plan")["message"]


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("tests", "", "line 1: version is required"),
        ("tests", "version: awm.tests.v2\n", "line 1: version must be awm.tests.v1"),
        ("tests", A_TEST + "    selct: {}\n", "line 6: tests[0].selct is not a known key"),
        ("tests", A_TEST + A_TEST.split("tests:\n")[1], "line 6: tests[1].id repeats"),
        (
            "tests",
            A_TEST.replace("[x]", "make test"),
            "line 5: tests[0].command.argv must be a list",
        ),
        ("tests", A_TEST.replace("]}", "], cwd: ..}"), "line 5: tests[0].command.cwd must be"),
        (
            "tests",
            A_TEST + "    select: {always_run: true, phases: [plan]}",
            "line 6: tests[0].sel",
        ),
        ("tests", A_TEST + "\tselect: {}\n", "line 6: while scanning"),
        ("tests", "version: awm.tests.v1\ntests: [" + "{}," * 513 + "]", "line 2: tests is over"),
        (
            "workflows",
            A_GATE + "      max_attempts: 2\n",
            "line 5: completion.required_tasks[0].max",
        ),
        (
            "rules",
            A_RULE + "    enforcement: firm\n",
            "line 5: rules[0].enforcement must be hard or",
        ),
        ("rules", A_RULE.replace("summary: s", "tags: []"), "line 3: rules[0] needs summary"),
        (
            "tags",
            "version: awm.tags.v1\ncanonical_tags:\n  a: b\n",
            "line 3: canonical_tags.a must",
        ),
        ("workflows", A_GATE + "    - key: k\n" * 128, "line 3: completion.required_tasks is over"),
        ("tests", A_TEST.replace("[x]", str(["x"] * 257)), "line 5: tests[0].command.argv is over"),
        ("rules", A_RULE + "  - title: t\n" * 10_000, "line 2: rules is over"),
    ],
    ids=lambda value: value[-30:],
)
def test_an_error_names_the_file_the_line_and_the_key(awm, kind, text, expected):
    if kind in ("tests", "workflows"):
        awm.open()
        call, code = ["done", "--receipt-id", awm.receipt, "--outcome=x"], "INVALID_INPUT"
    else:
        call, code = ["context", "--task-text=x"], "INTERNAL_ERROR"
    awm.write(f".awm/awm-{kind}.yaml", text)

    error = awm.error(*call)

    assert error["code"] == code
    assert error["message"].startswith(f".awm/awm-{kind}.yaml, {expected}")
