import pytest

from tests.admin.broken import break_file

SILENCE = """
_all = JsonEventEncoder._translate
JsonEventEncoder._translate = lambda self, event: [
    n for n in _all(self, event) if n[0] != {!r}
]
"""


def test_without_the_flag_nothing_is_checked(program):
    result = program("verify")
    assert result.returncode == 0 and "nothing to check" in result.stdout


def test_it_needs_no_key_no_home_and_none_of_the_users_settings(program, model):
    env = {"AMPLIFIER_AGENT_CONFIG": "missing", "CHAT_COMPLETIONS_BASE_URL": model.url}
    result = program("verify", "--check-hooks", env=env | {"http_proxy": model.url})
    assert (result.returncode, result.stdout[:6], result.stderr) == (0, "[ OK ]", "")
    assert not model.connections and not program.agent_home.exists()


@pytest.mark.parametrize(
    "event", ["result/delta", "result/final", "tool/started", "tool/completed", "usage"]
)
def test_a_missing_event_fails(program, event):
    break_file(program, "protocol/events.py", SILENCE.format(event))
    result = program("verify", "--check-hooks")
    assert result.returncode == 1
    assert result.stdout == f"[FAIL] hook coverage: a turn did not emit {event}\n"


def test_a_turn_that_cannot_run_fails(program):
    break_file(program, "providers/adapters/chat_completions.py")
    result = program("verify", "--check-hooks")
    assert result.returncode == 1 and "the turn failed" in result.stdout
