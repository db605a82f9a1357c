"""The fuzzer's seeds, and the inputs with which it found a fault."""

import pytest

from tests.fuzz.targets import TARGETS

FINDINGS = {}


@pytest.mark.parametrize("name", TARGETS)
def test_known_inputs_pass(name):
    target, seeds = TARGETS[name]
    for data in (*seeds, *FINDINGS.get(name, ())):
        target(data)
