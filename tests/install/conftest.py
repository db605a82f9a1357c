import pytest

from tests.install.project import Releases, shared_project


@pytest.fixture
def project(tmp_path_factory):
    return shared_project(tmp_path_factory.getbasetemp())


@pytest.fixture
def releases(project, program):
    with Releases(project) as releases:
        program.env["AMPLIFIER_AGENT_RELEASES"] = releases.url
        yield releases
