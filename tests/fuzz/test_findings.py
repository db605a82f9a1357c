"""The fuzzer's seeds, and the inputs with which it found a fault."""

import pytest

from amplifier_agent.core.user_yaml import YamlError, parse_yaml
from tests.fuzz.targets import TARGETS

FINDINGS = {"front_matter": [b"---\nx: a: b\nz: !!int\n...\n"]}


@pytest.mark.parametrize("name", TARGETS)
def test_known_inputs_pass(name):
    target, seeds = TARGETS[name]
    for data in (*seeds, *FINDINGS.get(name, ())):
        target(data)


@pytest.mark.parametrize(
    "value",
    [
        "2026-13-45",
        "!!bool maybe",
        "!!int",
        "!!float _",
        "!!timestamp soon",
        "!!timestamp {=: x}",
        r'"\UFFFFFFFF"',
        pytest.param("1:" * 400 + "1.0", id="huge float"),
        pytest.param("0x" + "f" * 5000, id="huge integer"),
    ],
)
def test_a_yaml_value_that_python_cannot_hold_is_refused(value):
    with pytest.raises(YamlError, match="a value cannot be read"):
        parse_yaml(f"key: {value}")
