"""Tests drive the built file, so every pytest run starts by building it."""

import os
import subprocess
import sys

import pytest

from tests.real_model import downloads, server
from tests.support.agent import Agent
from tests.support.model import ScriptedModel
from tests.support.program import ROOT, Program


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        subprocess.run([sys.executable, ROOT / "build.py"], check=True, stdout=subprocess.DEVNULL)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"No test may skip in CI: {report.longrepr}"
    return report


@pytest.fixture
def program(tmp_path):
    with Program(tmp_path) as program:
        yield program


@pytest.fixture
def model(program):
    """The scripted model, which `program` is set up to use."""
    with ScriptedModel() as model:
        program.env |= model.env
        yield model
    assert not model.problems


@pytest.fixture
def agent(program, model):
    return Agent(program, model)


@pytest.fixture(scope="session")
def ollama_program():
    if not (found := downloads.find_ollama()) or not downloads.have_weights():
        pytest.skip("the real model is not installed; `python3 build.py demo` gets it")
    return found


@pytest.fixture(scope="session")
def ollama(ollama_program):
    """A real server with a real model. Tests that use it belong to `xdist_group("ollama")`."""
    with server.serving(ollama_program) as running:
        yield running
