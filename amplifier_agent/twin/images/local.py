"""Images in an OCI layout, an archive of one, or an archive from `docker save`."""

import os
import re
import tarfile
import threading
import zlib
from collections.abc import Sequence
from typing import IO

from amplifier_agent.core.jsonio import Json
from amplifier_agent.twin.images import image_error
from amplifier_agent.twin.images.manifests import Chunks, read_document
from amplifier_agent.twin.images.names import LocalImage, parse_registry_name

_NAME_ANNOTATIONS = ("org.opencontainers.image.ref.name", "io.containerd.image.name")
_DAMAGE = (tarfile.TarError, EOFError, zlib.error)


class LocalSource:
    def __init__(self, name: LocalImage) -> None:
        self._name = name
        self._archive: tarfile.TarFile | None = None
        self._members: dict[str, tarfile.TarInfo] = {}
        self._paths: dict[str, str] = {}  # By digest, where they are not in `blobs`.
        self._lock = threading.Lock()

    def top(self) -> Json:
        if os.path.isfile(self._name.path):
            try:
                self._archive = tarfile.open(self._name.path)  # noqa: SIM115
                self._members = {os.path.normpath(entry.name): entry for entry in self._archive}
            except _DAMAGE as error:
                raise image_error(f"The archive is damaged ({error}).") from error
        # Docker may write an index too, but that lists platforms which were not saved.
        if "manifest.json" in self._members:
            return self._docker_manifest()
        entries = read_document(self._read("index.json"))["manifests"]
        notes = (entry.get("annotations") or {} for entry in entries)
        tags = [[note[key] for key in _NAME_ANNOTATIONS if key in note] for note in notes]
        return {"manifests": self._choose(entries, tags)}

    def _docker_manifest(self) -> Json:
        entries = read_document(self._read("manifest.json"))
        entry = self._choose(entries, [entry.get("RepoTags") or [] for entry in entries])[0]
        diff_ids = read_document(self._read(entry["Config"]))["rootfs"]["diff_ids"]
        layers = [self._describe(*pair) for pair in zip(entry["Layers"], diff_ids, strict=False)]
        return {"config": self._describe(entry["Config"], ""), "layers": layers}

    def _describe(self, path: str, diff_id: str) -> Json:
        """A file is named after its digest, except `ID/layer.tar`, which is not compressed."""
        named = re.search(r"([0-9a-f]{64})[.a-z]*$", path)
        self._paths[digest := f"sha256:{named[1]}" if named else diff_id] = path
        with self._open(path) as file:
            return {"digest": digest, "size": file.seek(0, os.SEEK_END)}

    def _choose(self, entries: list[Json], tags: Sequence[list[str]]) -> list[Json]:
        """The entries with the wanted tag. There may be one for each platform."""
        wanted = self._name.tag
        if not wanted and len({tuple(names) for names in tags}) == 1:
            return entries
        spellings = {wanted, parse_registry_name(wanted)} - {None}
        if chosen := [
            entry
            for entry, names in zip(entries, tags, strict=True)
            if spellings & {*names, *map(parse_registry_name, names)}
        ]:
            return chosen
        known = ", ".join(sorted({name for names in tags for name in names})[:20]) or "none"
        problem = "It has no such image" if wanted or not entries else "It holds several images"
        prefix = "docker-archive" if "manifest.json" in self._members else "oci"
        remedy = f"Choose one as {prefix}:{self._name.path}:TAG."
        raise image_error(f"{problem}. Its tags: {known}.", remedy)

    def blob(self, digest: str) -> Chunks:
        return self._read(self._paths.get(digest) or f"blobs/{digest.replace(':', '/')}")

    manifest = blob

    def _read(self, path: str) -> Chunks:
        # One at a time: an archive has one position, and seeking in a compressed one is slow.
        with self._lock, self._open(path) as file:
            while chunk := file.read(1 << 20):
                yield chunk

    def _open(self, path: str) -> IO[bytes]:
        if not self._archive and os.path.isfile(whole := f"{self._name.path}/{path}"):
            return open(whole, "rb")
        member = self._members.get(os.path.normpath(path))
        if self._archive and member and (file := self._archive.extractfile(member)):
            return file
        raise image_error(f"It lacks the file {path}.")

    def abort(self) -> None:
        """Reading a file never blocks for long."""

    def close(self) -> None:
        if self._archive:
            self._archive.close()
