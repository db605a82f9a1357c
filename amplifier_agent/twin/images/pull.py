"""Bringing an image into the cache."""

import json
import os
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import TypeVar

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.network import run_detached
from amplifier_agent.core.parallel import parallel_map
from amplifier_agent.core.program import helper_command
from amplifier_agent.core.sizes import format_size
from amplifier_agent.twin.daemons import helper_env
from amplifier_agent.twin.folders import remove_tree
from amplifier_agent.twin.images import TRANSIENT, image_error
from amplifier_agent.twin.images.cache import PARTIAL, ImageCache, load_tree, save
from amplifier_agent.twin.images.manifests import (
    Descriptor,
    ImageManifest,
    ImageSource,
    read_manifest,
    verified,
)
from amplifier_agent.twin.images.names import ImageName, LocalImage
from amplifier_agent.twin.twins import Report

_RETRY_PAUSES = (0.5, 2)
_BAR_WIDTH = 20

T = TypeVar("T")


class _ProgressBar:
    """Reports a line for each step of the bar, but at most four in a second."""

    def __init__(self, report: Report, label: str, total: int) -> None:
        self._report, self._label, self._total = report, label, total
        self._done: dict[str, int] = {}
        self._shown, self._shown_at = 0, time.monotonic()
        self._lock = threading.Lock()

    def update(self, part: str, done: int) -> None:
        with self._lock:
            self._done[part] = done
            share = min(sum(self._done.values()) / (self._total or 1), 1)
            steps, now = int(share * _BAR_WIDTH), time.monotonic()
            if steps > self._shown and (share == 1 or now > self._shown_at + 0.25):
                self._shown, self._shown_at = steps, now
                bar, size = ("#" * steps).ljust(_BAR_WIDTH, "."), format_size(self._total)
                self._report(f"[{bar}] {int(share * 100):3}% {self._label} {size}")


def pull(name: ImageName, cache: ImageCache) -> Json:
    """Returns the record of the unpacked tree."""
    cache.report(f"Pulling {name}")
    try:
        with closing(_open(name, cache)) as source, cache.cancel.on_cancel(source.abort):
            # On another thread, as nothing interrupts an attempt to connect.
            read = partial(run_detached, partial(read_manifest, source), cache.cancel)
            manifest = _with_retries(read, cache.cancel)
            with cache.lock(tree := cache.tree_path(manifest.id)) as lock:
                if not (image := load_tree(tree)):
                    _download(source, manifest.layers, cache)
                    image = _build_tree(manifest, tree, cache, lock)
                return image
    except (AgentError, OSError) as error:
        cache.cancel.check()
        failure = AgentError.wrap(error)
        message = f"Could not pull {name}. {failure.message}"
        raise AgentError(failure.code, message, failure.remediation) from error


def _open(name: ImageName, cache: ImageCache) -> ImageSource:
    if isinstance(name, LocalImage):
        from amplifier_agent.twin.images.local import LocalSource

        return LocalSource(name)
    from amplifier_agent.twin.images.registry import RegistrySource

    return RegistrySource(name, cache.env, cache.report)


def _with_retries(attempt: Callable[[], T], cancel: CancelToken) -> T:
    for pause in _RETRY_PAUSES:
        try:
            return attempt()
        except AgentError as error:
            if error.code != TRANSIENT:
                raise
        cancel.sleep(pause)
    return attempt()


def _download(source: ImageSource, layers: Sequence[Descriptor], outer: ImageCache) -> None:
    # One layer's failure ends the other downloads, but must not cancel the caller.
    cache = ImageCache(outer.env, outer.report, stop := CancelToken())
    missing = [
        layer
        for layer in dict.fromkeys(layers)
        if not os.path.exists(cache.layer_path(layer.digest))
    ]
    bar = _ProgressBar(cache.report, "Downloading", sum(layer.size for layer in missing))

    def fetch(layer: Descriptor) -> None:
        with cache.lock(path := cache.layer_path(layer.digest)):
            if not os.path.exists(path):
                _with_retries(partial(store, layer, path), stop)
        bar.update(layer.digest, layer.size)

    def store(layer: Descriptor, path: str) -> None:
        try:
            with closing(source.blob(layer.digest)) as chunks, open(path + PARTIAL, "wb") as file:
                for chunk in verified(chunks, layer):
                    stop.check()
                    file.write(chunk)
                    bar.update(layer.digest, file.tell())
                file.flush()
                os.fsync(file.fileno())
            os.rename(path + PARTIAL, path)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(path + PARTIAL)

    with outer.cancel.on_cancel(stop.cancel), stop.on_cancel(source.abort):
        list(parallel_map(fetch, missing, stop))


def _build_tree(manifest: ImageManifest, tree: str, cache: ImageCache, lock: int) -> Json:
    for leftover in filter(os.path.lexists, (tree, new := tree + PARTIAL)):
        remove_tree(leftover)
    os.mkdir(new)
    try:
        image = {
            "id": manifest.id,
            "layers": [layer.digest for layer in manifest.layers],
            "size": _unpack(manifest, f"{new}/rootfs", cache, lock),
            "pulled_at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            "variables": manifest.variables,
            "working_dir": manifest.working_dir,
            "user": manifest.user,
        }
        save(f"{new}/image.json", image)
        os.rename(new, tree)
    except BaseException:
        remove_tree(new)
        raise
    return image


def _unpack(manifest: ImageManifest, root: str, cache: ImageCache, lock: int) -> int:
    """Returns the size of the files."""
    paths = [cache.layer_path(layer.digest) for layer in manifest.layers]
    total = sum(layer.size for layer in manifest.layers)
    bar, result = _ProgressBar(cache.report, "Unpacking", total), None
    argv, pipe = [*helper_command("twin.images.layers"), root], subprocess.PIPE
    env = helper_env(cache.env)
    with subprocess.Popen(
        argv, env=env, cwd="/", stdin=pipe, stdout=pipe, pass_fds=[lock], start_new_session=True
    ) as child:
        assert child.stdin and child.stdout
        try:
            with cache.cancel.on_cancel(child.kill):
                with child.stdin:
                    layers = list(zip(paths, manifest.diff_ids, strict=True))
                    child.stdin.write(json.dumps(layers).encode())
                for line in child.stdout:
                    if isinstance(result := json.loads(line), int):
                        bar.update("", min(result, total - 1))
        finally:
            child.kill()
            child.wait()
    if not isinstance(result, dict):
        raise image_error("The process that unpacks it was killed.")
    if "error" in result:
        raise AgentError(*result["error"])
    bar.update("", total)
    return int(result["size"])
