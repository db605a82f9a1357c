"""The images on this machine: downloaded layers, unpacked trees, and the names that lead to them.

Each is built under a name that ends in `.part` and then renamed, under a lock of its own. Whoever
uses the cache shares its main lock, and `prune` holds that alone.
"""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.files import make_private_folder, write_atomic
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.paths import agent_home
from amplifier_agent.core.program import update_advice
from amplifier_agent.twin import records
from amplifier_agent.twin.folders import remove_tree
from amplifier_agent.twin.images.names import ImageName, LocalImage
from amplifier_agent.twin.namespaces.ids import planned_mapping
from amplifier_agent.twin.records import Env
from amplifier_agent.twin.twins import Report

FORMAT = 1
PARTIAL = ".part"
_FOLDERS = ("layers", "trees", "names", "locks")
_NAME_FIELDS = ("name", "stamp", "id")
_TREE_FIELDS = ("id", "layers", "size", "pulled_at", "variables", "working_dir", "user")


class ImageCache:
    def __init__(self, env: Env, report: Report, cancel: CancelToken | None = None) -> None:
        self.env, self.report, self.cancel = env, report, cancel or CancelToken()
        self._folder = os.path.realpath(os.path.join(agent_home(env), "state", "images"))

    def path(self, *names: str) -> str:
        return os.path.join(self._folder, *names)

    def layer_path(self, digest: str) -> str:
        return self.path("layers", digest.replace(":", "-"))

    def tree_path(self, image_id: str) -> str:
        """Files are stored with the host's ids, which depend on the user's subordinate ranges."""
        return self.path("trees", _hash(f"{image_id} {planned_mapping()}"))

    @contextmanager
    def using(self, name: ImageName, refresh: bool = False) -> Iterator[Json]:
        """The image, pulled if need be. To keep it, put it in a twin's record inside the block."""
        entry = self.path("names", f"{_hash(str(name))}.json")
        with self._main_lock(fcntl.LOCK_SH):
            if refresh or not (image := self._find(name, entry)):
                with self.lock(entry):
                    image = (not refresh and self._find(name, entry)) or self._pull(name, entry)
            yield image

    def _find(self, name: ImageName, entry: str) -> Json | None:
        named = _load(entry, _NAME_FIELDS)
        if not named or named["stamp"] != _stamp(name):
            return None
        image = load_tree(tree := self.tree_path(named["id"]))
        return image and image | {"name": str(name), "rootfs": f"{tree}/rootfs"}

    def _pull(self, name: ImageName, entry: str) -> Json:
        from amplifier_agent.twin.images.pull import pull

        stamp = _stamp(name)
        image = pull(name, self)
        save(entry, {"name": str(name), "stamp": stamp, "id": image["id"]})
        return image | {"name": str(name), "rootfs": f"{self.tree_path(image['id'])}/rootfs"}

    @contextmanager
    def _main_lock(self, kind: int) -> Iterator[None]:
        for name in _FOLDERS:  # Private, as the trees hold setuid programs.
            make_private_folder(self.path(name))
        with self._flock(self.path("lock"), kind):
            yield

    @contextmanager
    def lock(self, path: str) -> Iterator[int]:
        """Yields a descriptor, with which a child can hold the lock beyond our death."""
        with self._flock(self.path("locks", os.path.basename(path)), fcntl.LOCK_EX) as fd:
            yield fd

    @contextmanager
    def _flock(self, path: str, kind: int) -> Iterator[int]:
        fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            if not _try_lock(fd, kind):
                self.report("Waiting for another command that uses the image cache")
                while not _try_lock(fd, kind):
                    self.cancel.sleep(0.05)
            yield fd
        finally:
            os.close(fd)

    def describe(self) -> list[Json]:
        return [row for row, _ in self._rows().values()]

    def _rows(self) -> dict[str, tuple[Json, list[str]]]:
        """For each tree: what to show, and the digests of its layers."""
        names = [entry for path in self._list("names") if (entry := _load(path, _NAME_FIELDS))]
        twins, rows = self._twins(), {}
        for tree in self._list("trees"):
            if not tree.endswith(PARTIAL) and (image := load_tree(tree)):
                row = {
                    "id": image["id"],
                    "names": sorted(entry["name"] for entry in names if entry["id"] == image["id"]),
                    "size": image["size"],
                    "pulled_at": image["pulled_at"],
                    "twins": twins.get(tree, []),
                }
                rows[tree] = row, image["layers"]
        return dict(sorted(rows.items(), key=lambda item: item[1][0]["pulled_at"]))

    def _twins(self) -> dict[str, list[str]]:
        """The ids of the twins that use each tree."""
        found: dict[str, list[str]] = {}
        for record in map(records.load, records.all_folders(self.env)):
            if record and (rootfs := record.image.get("rootfs")):
                tree = self.path("trees", os.path.basename(os.path.dirname(rootfs)))
                found.setdefault(tree, []).append(record.id)
        return found

    def prune(self) -> list[Json]:
        """Remove all that no twin uses, and what killed pulls left. Returns the removed images."""
        with self._main_lock(fcntl.LOCK_EX):
            rows, kept = self._rows(), set(self._twins())
            used = [(row, layers) for row, layers in rows.values() if row["twins"]]
            for row, layers in used:
                kept.update(map(self.layer_path, layers))
                kept.update(self.path("names", f"{_hash(name)}.json") for name in row["names"])
            for path in (path for name in _FOLDERS for path in self._list(name)):
                if path not in kept:
                    with suppress(OSError):  # First, so that half a tree is never taken as whole.
                        os.unlink(f"{path}/image.json")
                    (remove_tree if os.path.isdir(path) else os.unlink)(path)
        return [row for row, _ in rows.values() if not row["twins"]]

    def _list(self, folder: str) -> list[str]:
        with suppress(FileNotFoundError):
            return [self.path(folder, name) for name in os.listdir(self.path(folder))]
        return []


def load_tree(tree: str) -> Json | None:
    return _load(f"{tree}/image.json", _TREE_FIELDS) if os.path.isdir(f"{tree}/rootfs") else None


def save(path: str, fields: Json) -> None:
    write_atomic(path, json.dumps({"format": FORMAT, **fields}).encode())


def _load(path: str, names: tuple[str, ...]) -> Json | None:
    try:
        with open(path, "rb") as file:
            fields = json.load(file)
        if fields["format"] > FORMAT:
            message = f"{path} was written by a newer release (format {fields['format']})."
            raise AgentError("twin_too_new", message, update_advice())
        return {name: fields[name] for name in names}
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


def _stamp(name: ImageName) -> list[int]:
    """It changes when a local image does."""
    if not isinstance(name, LocalImage):
        return []
    found = os.stat(f"{name.path}/index.json" if os.path.isdir(name.path) else name.path)
    return [found.st_ino, found.st_size, found.st_ctime_ns]


def _try_lock(fd: int, kind: int) -> bool:
    try:
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]
