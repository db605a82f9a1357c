import functools
import operator

import pytest


@pytest.fixture
def answers(agent):
    """What the tools answer to these calls, all made in one reply."""

    def run(*calls, **options):
        return agent.results(functools.reduce(operator.add, calls), **options)[-len(calls) :]

    return run
