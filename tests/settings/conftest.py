import json

import pytest


@pytest.fixture
def settings(program):
    """Writes a settings file outside the project, and names it in the variable."""

    def write(hooks=None, **permissions):
        document = {"permissions": permissions, "hooks": hooks or {}}
        path = program.write(program.folder / "settings.json", json.dumps(document))
        program.env["AMPLIFIER_AGENT_SETTINGS"] = str(path)

    return write
