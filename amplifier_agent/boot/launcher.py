"""The first code that the built file runs: an importer for the archive behind it.

`build.py` stores this module as the archive's `__main__.py`. Unlike `zipimport` it holds the file
open, so a turn outlives an update, and it looks names up without parsing the whole directory.
It is compiled on every start, so it stays short, and its syntax suits the Pythons that it refuses.
"""

import sys

if sys.version_info < (3, 10):  # noqa: UP036
    import os
    import shutil

    for python in filter(None, (shutil.which("python3." + str(n)) for n in range(20, 9, -1))):
        os.execv(python, [python, "-IS", *sys.argv])
    sys.exit("amplifier-agent needs Python 3.10 or later. Install one and put it on PATH.")

if not sys.flags.isolated:
    # Started as `python3 FILE`: PYTHONPATH and installed packages must not shadow anything.
    import os

    library = os.path.dirname(os.__file__)
    sys.path[:] = [library, *(p for p in sys.path if p.endswith("lib-dynload"))]

import marshal
import posix
import zlib
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import MAGIC_NUMBER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from importlib.metadata import Distribution, DistributionFinder
    from types import CodeType, ModuleType

ROOT = "site-packages/"


def read_int(data: bytes, at: int, size: int = 4) -> int:
    return int.from_bytes(data[at : at + size], "little")


class Archive:
    """A zip file whose comment names the build that it belongs to."""

    def __init__(self, path: str) -> None:
        self.fd = posix.open(path, posix.O_RDONLY)
        tail = posix.pread(self.fd, 256, max(posix.fstat(self.fd).st_size - 256, 0))
        end = tail[tail.rindex(b"PK\5\6") :]
        self.build = end[22:].decode()
        size = min(read_int(end, 12), 1 << 22)
        self.directory = posix.pread(self.fd, size, read_int(end, 16)) + b"PK\1\2"

    def entry(self, name: str) -> bytes:
        # Entries have no extra fields, so a name is followed by the next signature.
        at = self.directory.find(name.encode() + b"PK\1\2")
        return self.directory[at - 46 : at] if at >= 46 else b""

    def read(self, name: str) -> bytes:
        entry = self.entry(name)
        if not entry:
            raise FileNotFoundError(2, "No such file in the archive", name)
        data = posix.pread(self.fd, read_int(entry, 20), read_int(entry, 42) + 30 + len(name))
        data = zlib.decompress(data, -15) if read_int(entry, 10, 2) else data
        if zlib.crc32(data) != read_int(entry, 16):
            raise OSError(5, "Damaged file in the archive", name)
        return data


class Importer:
    def __init__(self, path: str) -> None:
        self.archive_path = path
        self.archive = Archive(path)
        self.native = self.archive.read(ROOT + "amplifier_agent/__init__.pyc")[:4] == MAGIC_NUMBER
        self.bytecode = self.archive if self.native else self.find_cache()

    def find_cache(self) -> "Archive | None":
        """The bytecode that `prepare` made for this Python, which did not build the file."""
        import os

        home = os.environ.get("AMPLIFIER_AGENT_HOME", "").strip() or "~/.amplifier-agent"
        path = f"{home}/cache/prepared/{self.archive.build}/{sys.implementation.cache_tag}.zip"
        # A user who has no home has `/`, and not a folder named ~ in the project.
        return self.open_cache(os.path.expanduser(path).removeprefix("~"))

    def open_cache(self, path: str) -> "Archive | None":
        try:
            cache = Archive(path)
        except (OSError, ValueError):
            return None
        return cache if cache.build == self.archive.build else None

    def member(self, name: str) -> str:
        """The archive's source file for a module, or "" if it has none."""
        stem = ROOT + name.replace(".", "/")
        return next(filter(self.archive.entry, (stem + ".py", stem + "/__init__.py")), "")

    def find_spec(self, name: str, path: object, target: object = None) -> "ModuleSpec | None":
        member = "" if name.partition(".")[0] in sys.stdlib_module_names else self.member(name)
        if not member:
            return None
        origin, is_package = f"{self.archive_path}/{member}", member.endswith("/__init__.py")
        spec = ModuleSpec(name, self, origin=origin, loader_state=member, is_package=is_package)  # type: ignore[arg-type]
        spec.has_location = True
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: "ModuleType") -> None:
        exec(self.code(module.__spec__.loader_state), vars(module))  # type: ignore[union-attr]

    def code(self, member: str) -> "CodeType":
        try:
            compiled = self.bytecode.read(member + "c") if self.bytecode else b""
        except (OSError, zlib.error):
            compiled = b""
        if compiled[:4] == MAGIC_NUMBER:
            return marshal.loads(compiled[16:])  # type: ignore[no-any-return]
        if self.archive.entry(member + "c"):  # Some modules have no bytecode anywhere.
            self.bytecode = None  # A damaged cache is a miss, which `run` rebuilds.
        return compile(self.archive.read(member), member, "exec", dont_inherit=True)

    def get_data(self, path: str) -> bytes:
        return self.archive.read(path[len(self.archive_path) + 1 :])

    def get_source(self, name: str) -> str:
        from importlib.util import decode_source

        return decode_source(self.archive.read(self.member(name)))

    def get_resource_reader(self, name: str) -> object:
        from amplifier_agent.boot.archive_files import ResourceReader

        return ResourceReader(self, self.member(name).rpartition("/")[0])

    def find_distributions(self, context: "DistributionFinder.Context") -> "Iterator[Distribution]":
        from amplifier_agent.boot.archive_files import distributions

        return distributions(self, context.name)


def start() -> None:
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if stream is None:  # It is closed, and the archive must not take its number.
            posix.set_inheritable(posix.open("/dev/null", posix.O_RDWR), True)
    path = sys.argv[0]
    sys.meta_path.insert(0, Importer(path if path[0] == "/" else f"{posix.getcwd()}/{path}"))
    from amplifier_agent.cli import main

    main()


if __name__ == "__main__":
    start()
