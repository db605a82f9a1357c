import pytest

from tests.acp.editor import Editor, installed


@pytest.fixture
def connect(program, model):
    """Starts `acp` with these flags, behind the official SDK unless `raw`."""
    installed("")
    editors = []

    def connect(*flags, raw=False, **capabilities):
        editors.append(Editor(program, flags, capabilities, through_sdk=not raw))
        return editors[-1]

    yield connect
    try:
        for editor in editors:
            editor.close()
    finally:
        for editor in editors:
            editor.child.kill()
