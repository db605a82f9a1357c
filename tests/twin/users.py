"""The users that twins are tried as."""

import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from amplifier_agent.twin.folders import remove_tree

ORDINARY = "twin-tester"  # Made by .ci/setup/twin.sh, with a range of subordinate ids.


def need_root():
    if sys.platform != "linux" or os.geteuid() != 0:
        pytest.skip("needs root on Linux")


def account(name):
    """The account to switch to; None to stay as we are."""
    if sys.platform != "linux":
        pytest.skip("namespaces need Linux")
    if name == "root":
        need_root()
        return None
    if os.geteuid() != 0:
        if subprocess.run(["unshare", "--user", "true"]).returncode:
            pytest.skip("user namespaces are turned off")
        return None
    try:
        return pwd.getpwnam(name)
    except KeyError:
        pytest.skip(f"there is no user {name}; .ci/setup/twin.sh makes one")


def switch_to(user):
    """Options of `Popen`."""
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []} if user else {}


def hand_over(path, user):
    if user:
        shutil.chown(path, user.pw_uid, user.pw_gid)


@contextmanager
def open_folder(user=None, parent=None):
    """A scratch folder that, unlike pytest's, another user can enter."""
    folder = Path(tempfile.mkdtemp(prefix="twin-test-", dir=parent)).resolve()
    folder.chmod(0o755)
    hand_over(folder, user)
    try:
        yield folder
    finally:
        remove_tree(str(folder))
