"""Gives `importlib.resources` and `importlib.metadata` the files inside the executable."""

import io
import os
import re
import sys
import zipfile
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

if sys.version_info >= (3, 11):
    from importlib.resources.abc import TraversableResources
else:
    from importlib.abc import TraversableResources

if TYPE_CHECKING:
    from importlib.metadata import Distribution

    from amplifier_agent.boot.launcher import Importer


@cache
def open_archive(importer: "Importer") -> zipfile.ZipFile:
    """Read through the launcher's descriptor: an update may have replaced the file at its path."""
    fd = importer.archive.fd
    archive = zipfile.ZipFile(io.BytesIO(os.pread(fd, os.fstat(fd).st_size, 0)))
    archive.filename = importer.archive_path
    return archive


class ResourceReader(TraversableResources):
    def __init__(self, importer: "Importer", folder: str) -> None:
        self._importer = importer
        self._folder = folder

    def files(self) -> zipfile.Path:
        return zipfile.Path(open_archive(self._importer), f"{self._folder}/")


def distributions(importer: "Importer", name: str | None) -> Iterator["Distribution"]:
    """The bundled libraries, or the one with that name."""
    from importlib.metadata import PathDistribution

    for folder in zipfile.Path(open_archive(importer), "site-packages/").iterdir():
        is_wanted = name is None or _normalize(folder.name.partition("-")[0]) == _normalize(name)
        if is_wanted and folder.name.endswith(".dist-info"):
            yield PathDistribution(folder)


def _normalize(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()
