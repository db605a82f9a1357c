"""Shortening long output."""

import pytest

from amplifier_agent.core.failure_lines import failure_excerpt


def among(passing, text):
    noise = "".join(passing % number + "\n" for number in range(1000))
    return f"{noise}{text}\n{noise}the end\n"


@pytest.mark.parametrize(
    ("passing", "failure"),
    [
        ("ok %d - reports an error", "not ok 7 - adds\n  ---\n  expected: 3\n  actual: 4"),
        ("t.py::test_error[%d] PASSED", "t.py::test_a FAILED"),
        ("t.py::test_a[%d] PASSED", ">       assert f() == 3\nE       assert 4 == 3"),
        ("test fail::case_%d ... ok", "thread 'a' panicked at src/a.rs:2:5:\nleft: 4"),
        ("--- PASS: TestError%d (0.00s)", "    a_test.go:9: got 4\n--- FAIL: TestA (0.00s)"),
        ("  \x1b[32m✓\x1b[0m throws an error %d", "  ● cart adds\n\n    Expected: 3"),
        ("cc -Werror -c src/error/error.c -o %d.o", "a.c:3:1: error: expected ';'"),
        ("Tests run: %d, Failures: 0, Errors: 0", "Tests run: 3, Failures: 1, Errors: 0"),
        ("step %d: 0 failed", "Traceback (most recent call last):\n  File 'a'\nKeyError: 'b'"),
    ],
)
def test_failures_are_kept_and_successes_are_not(passing, failure):
    shown = failure_excerpt(among(passing, failure))

    assert failure in shown and shown.endswith("the end")
    assert len(shown) < 4000 and "look like failures" not in shown


def test_gaps_name_their_lines():
    lines = [f"ok {number}" for number in range(1, 5001)]
    lines[2499] = "not ok 2500"

    shown = failure_excerpt("\n".join(lines))

    assert "-2499 omitted ...]\nnot ok 2500\n[... lines 2501-" in shown


def test_failure_lines_take_precedence_over_their_context():
    blocks = [f"error: number {n}\n" + "  some detail of it\n" * 30 for n in range(200)]

    shown = failure_excerpt("".join(blocks))

    assert shown.count("error: number") == 200


def test_failures_past_the_limit_are_counted():
    shown = failure_excerpt("error: no\n" * 100_000, 4000)

    assert len(shown) < 4100
    assert f"; {100_000 - shown.count('error: no'):,} look like failures" in shown


def test_a_long_line_shows_its_failure_and_a_long_last_line_its_end():
    shown = failure_excerpt(f"{'x ' * 500_000}fatal: disk{' x' * 500_000}\n{'y' * 100_000}end")

    assert "fatal: disk" in shown and shown.endswith("end") and len(shown) < 1000
