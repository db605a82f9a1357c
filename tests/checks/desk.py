"""A user with a project, who starts checked runs."""

import os
import shutil
import stat
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.model import ScriptedModel, calls, says
from tests.support.program import EXECUTABLE, Program
from tests.twin.users import account, open_folder, switch_to


def snapshot(folder):
    """All that is in a folder, byte for byte."""

    def describe(path):
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):
            return os.readlink(path)
        return stat.S_IMODE(mode), path.read_bytes() if stat.S_ISREG(mode) else None

    paths = (Path(at, name) for at, folders, files in os.walk(folder) for name in folders + files)
    return {str(path.relative_to(folder)): describe(path) for path in paths}


def shell(command):
    return calls("bash", command=command)


class Desk:
    def __init__(self, program, model, user=None):
        self.program, self.model, self.user = program, model, user
        self.project, self.home, self.write = program.project, program.home, program.write
        program.env |= model.env

    def __call__(self, *args, **options):
        return self.program(*args, **self.as_user(), **options)

    def start(self, *args, **options):
        return self.program.start(*args, **self.as_user(), **options)

    def as_user(self):
        if self.user:
            owner = f"{self.user.pw_uid}:{self.user.pw_gid}"
            own = [path for path in self.program.folder.iterdir() if path.is_dir()]
            # A sandbox that is being removed meanwhile makes it report missing files.
            subprocess.run(["chown", "-fhR", "--from=0", owner, *own], check=False)
        return switch_to(self.user)

    def code(self, *steps, flags="--sandbox", check=None, **options):
        """A task in which the model takes these steps, and from then on only says "Done."."""
        self.model.script(*steps)
        self.model.always(says("Done."))
        flags = flags.split() if isinstance(flags, str) else flags
        result = self(
            "code", "-p", "Do it.", *flags, *(["--check", check] if check else []), **options
        )
        result.results = self.model.requests[-1].results if self.model.requests else []
        result.session = result.stderr.partition("Session: ")[2].partition("\n")[0]
        return result

    def inside(self, command, **options):
        """What a command prints in the sandbox."""
        result = self.code(shell(command), **options)
        assert result.returncode == 0, result.stderr
        return result.results[-1]

    def sh(self, command):
        """Run a command in the real project."""
        env = {
            **self.program.env,
            "GIT_AUTHOR_NAME": "t",
            "GIT_COMMITTER_NAME": "t",
            "EMAIL": "t@t",
        }
        options = {"cwd": self.project, "env": env, "text": True, **self.as_user()}
        return subprocess.check_output(["bash", "-ec", command], **options)


@contextmanager
def desk_of(name):
    user = account(name)
    with open_folder(user) as folder, Program(folder) as program, ScriptedModel() as model:
        if user:  # The checkout and its Python may lie in root's home.
            program.executable = Path(shutil.copy(EXECUTABLE, folder))
            program.env["PATH"] = "/usr/bin:/bin"
        yield Desk(program, model, user)
        assert not model.problems
