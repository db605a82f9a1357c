import pytest

from tests.awm.workspace import Workspace, check


@pytest.fixture
def folder(program):
    """An empty folder, without git."""
    return Workspace(program)


@pytest.fixture
def awm(folder):
    """A repository with a little code and one check, all committed."""
    folder.git("init", "-q", "-b", "main")
    folder.write("src/app.py", "one\n")
    folder.write("other.txt", "other\n")
    folder.checks(check("unit"))
    folder.commit()
    return folder
