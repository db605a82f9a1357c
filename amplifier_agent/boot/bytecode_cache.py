"""The start-up cache: bytecode for a Python other than the one that built the file.

Where the bytecode at hand already fits, the cache is a manifest alone. Every `run` passes through
`warm_if_missing`, so whatever only builds or inspects a cache is imported late.
"""

import os
import sys
import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, cast

import amplifier_agent
from amplifier_agent.core.paths import agent_home
from amplifier_agent.core.program import archive_path

if TYPE_CHECKING:
    from amplifier_agent.boot.launcher import Importer

_FORMAT = 1
_IMPORTER = cast("Importer", __spec__.loader) if archive_path() else None
# The same, where this Python cannot use the bytecode in the file.
_FOREIGN = _IMPORTER if _IMPORTER and not _IMPORTER.native else None


def cache_root(env: Mapping[str, str]) -> str:
    return f"{agent_home(env)}/cache/prepared"


def cache_folder(env: Mapping[str, str]) -> str:
    return f"{cache_root(env)}/{_build()}"


def warm_if_missing(env: Mapping[str, str]) -> None:
    """Build the cache on a first start. A run works without it, so nothing here may fail one."""
    try:
        # The launcher has already tried the bytecode.
        if _has_manifest(cache_folder(env)) and (not _FOREIGN or _FOREIGN.bytecode):
            return
        warm(env, timeout=0)
    except Exception:
        return


def is_warm(env: Mapping[str, str]) -> bool:
    """Whether all of the cache is there and undamaged."""
    folder = cache_folder(env)
    return _has_manifest(folder) and (not _FOREIGN or _has_bytecode(_FOREIGN, folder))


def warm(env: Mapping[str, str], timeout: float | None = None) -> None:
    """Build what is missing or damaged, waiting `timeout` seconds for another process."""
    from amplifier_agent.core.files import locked, make_private_folder, write_atomic

    folder = cache_folder(env)
    for path in (cache_root(env), os.path.dirname(folder), folder):
        if os.path.lexists(path) and not os.path.isdir(path):
            _remove(path)
    make_private_folder(folder)
    with locked(f"{folder}/.lock", timeout):
        # The manifest comes first: a full disk should fail before the compiling, not after it.
        if not _has_manifest(folder):
            _remove(f"{folder}/manifest.json")
            write_atomic(f"{folder}/manifest.json", _manifest(), mode=None)
        if _FOREIGN and not _has_bytecode(_FOREIGN, folder):
            _remove(_bytecode_path(folder))
            write_atomic(_bytecode_path(folder), _compile_archive(_FOREIGN), mode=None)


def clear(env: Mapping[str, str]) -> bool:
    """Remove the caches of all builds. False where there were none."""
    found = os.path.lexists(cache_root(env))
    _remove(cache_root(env))
    return found


def _build() -> str:
    if _IMPORTER:
        return _IMPORTER.archive.build
    location = os.fsencode(f"{sys.prefix}:{amplifier_agent.__file__}")
    return f"{amplifier_agent.__version__}/{zlib.crc32(location):08x}{zlib.adler32(location):08x}"


def _manifest() -> bytes:
    return f'{{"format": {_FORMAT}, "build": "{_build()}"}}\n'.encode()


def _has_manifest(folder: str) -> bool:
    try:
        with open(f"{folder}/manifest.json", "rb") as file:
            return file.read(1024) == _manifest()
    except OSError:
        return False


def _bytecode_path(folder: str) -> str:
    return f"{folder}/{sys.implementation.cache_tag}.zip"


def _sources(importer: "Importer") -> list[str]:
    from amplifier_agent.boot.archive_files import open_archive

    return [name[:-1] for name in open_archive(importer).namelist() if name.endswith(".pyc")]


def _has_bytecode(importer: "Importer", folder: str) -> bool:
    from importlib.util import MAGIC_NUMBER

    # The launcher's own reader, so that we accept exactly what a start can use.
    if not (cache := importer.open_cache(_bytecode_path(folder))):
        return False
    try:
        return all(cache.read(f"{name}c")[:4] == MAGIC_NUMBER for name in _sources(importer))
    except (OSError, ValueError, zlib.error):
        return False
    finally:
        os.close(cache.fd)


def _compile_archive(importer: "Importer") -> bytes:
    import io
    import marshal
    import zipfile
    from importlib.util import MAGIC_NUMBER

    header = MAGIC_NUMBER.ljust(16, b"\0")
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as cache:
        cache.comment = _build().encode()
        for name in _sources(importer):
            code = compile(importer.archive.read(name), name, "exec", dont_inherit=True)
            cache.writestr(zipfile.ZipInfo(f"{name}c"), header + marshal.dumps(code))
    return packed.getvalue()


def _remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        import shutil

        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)
