"""A local repository as one file, for workers on other machines."""

import os
import zipfile
from tempfile import TemporaryDirectory

from amplifier_agent.batch.repositories import Env, fetch_commit, git
from amplifier_agent.batch.submodules import pack_submodules
from amplifier_agent.core.cancel import CancelToken


def write_archive(repo: str, ref: str, path: str, env: Env, cancel: CancelToken) -> None:
    """Zip a bare repository in which `ref` can be fetched. A git bundle could not be shallow."""
    with TemporaryDirectory(dir=os.path.dirname(path)) as folder:
        commit = fetch_commit(repo, ref, folder, env, cancel)
        git(folder, env, "update-ref", "--no-deref", "HEAD", commit)
        if ref not in ("", "HEAD", commit):  # A bundle's ref is still a name.
            git(folder, env, "update-ref", f"refs/{ref.removeprefix('refs/')}", commit)
        pack_submodules(repo, folder, commit, env, cancel)
        with zipfile.ZipFile(path, "w", strict_timestamps=False) as archive:
            for parent, folders, files in os.walk(top := f"{folder}/.git"):
                for name in (f"{parent}/{name}" for name in folders + files):
                    archive.write(name, os.path.relpath(name, top))
