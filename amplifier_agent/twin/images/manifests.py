"""An image's documents: its index of platforms, its manifest and its configuration."""

import hashlib
import os
import re
from collections.abc import Generator, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

from amplifier_agent.core import jsonio
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.sizes import format_size
from amplifier_agent.twin.images import image_error
from amplifier_agent.twin.images.names import DIGEST

MAX_DOCUMENT_BYTES = 4 << 20
MAX_LAYERS = 256
MAX_IMAGE_BYTES = 64 << 30
_MAX_INDEX_DEPTH = 4
# For each `uname -m`: the architecture, and the variants that it surely runs, best first.
_PLATFORMS = {
    "x86_64": ("amd64", "", "v1"),
    "aarch64": ("arm64", "", "v8"),
    "armv8l": ("arm", "v8", "v7", "", "v6", "v5"),
    "armv7l": ("arm", "v7", "", "v6", "v5"),
    "armv6l": ("arm", "v6", "v5"),
    "i686": ("386", ""),
    "loongarch64": ("loong64", ""),
}


Chunks = Generator[bytes, None, None]


class Descriptor(NamedTuple):
    digest: str
    size: int


class ImageSource(Protocol):
    """Nothing that it returns is verified yet. Threads may call `blob` at the same time."""

    def top(self) -> Json:
        """The index or manifest that the image's name stands for."""

    def manifest(self, digest: str) -> Iterable[bytes]: ...

    def blob(self, digest: str) -> Chunks: ...

    def abort(self) -> None:
        """Wake the threads that wait for data."""

    def close(self) -> None: ...


class ImageManifest(NamedTuple):
    id: str  # The digest of the configuration, which lists the next field.
    diff_ids: list[str]  # The digests of the layers without compression.
    layers: list[Descriptor]
    variables: dict[str, str]
    working_dir: str
    user: str


def read_manifest(source: ImageSource) -> ImageManifest:
    try:
        return _read_manifest(source)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else error
        raise image_error(f"It is not a valid container image: {reason}.") from error


def _read_manifest(source: ImageSource) -> ImageManifest:
    manifest = source.top()
    for _ in range(_MAX_INDEX_DEPTH):
        if "manifests" in manifest:
            chosen = _descriptor(_choose_platform(manifest["manifests"]))
            manifest = read_document(verified(source.manifest(chosen.digest), chosen))
    if manifest.get("schemaVersion") == 1:
        raise image_error("It has Docker's obsolete schema 1.", "Build and push it again.")
    layers = [_descriptor(layer) for layer in manifest["layers"] or ()]
    if len(layers) > MAX_LAYERS or sum(layer.size for layer in layers) > MAX_IMAGE_BYTES:
        limit = f"{MAX_LAYERS} layers and {format_size(MAX_IMAGE_BYTES)}"
        raise image_error(f"It is past the limit of {limit}.")
    described = _descriptor(manifest["config"])
    config = read_document(verified(source.blob(described.digest), described))
    diff_ids = [_digest(text) for text in config["rootfs"]["diff_ids"] or ()]
    if len(diff_ids) != len(layers):
        raise ValueError("its manifest and its configuration list different layers")
    _choose_platform([{"platform": config | {"variant": ""}}])
    settings = config.get("config") or {}
    pairs = (text.partition("=") for text in settings.get("Env") or () if "\0" not in text)
    variables = {name: value for name, equals, value in pairs if name and equals}
    working_dir, user = (str(settings.get(key) or "") for key in ("WorkingDir", "User"))
    return ImageManifest(described.digest, diff_ids, layers, variables, working_dir, user)


def _choose_platform(entries: list[Json]) -> Json:
    machine = os.uname().machine
    architecture, *variants = _PLATFORMS.get(machine, (machine, ""))
    offered: dict[str, Json] = {}
    for entry in entries:
        platform = entry.get("platform") or {}
        words = (platform.get(key) for key in ("os", "architecture", "variant"))
        offered.setdefault("/".join(filter(None, words)), entry)
    for wanted in (*(f"linux/{architecture}/{variant}".rstrip("/") for variant in variants), ""):
        if wanted in offered:
            return offered[wanted]
    others = ", ".join(sorted(offered.keys() - {"unknown/unknown"})[:20]) or "no platform"
    raise image_error(f"It is built for {others}, and this machine is linux/{architecture}.")


def _digest(text: str) -> str:
    if not re.fullmatch(DIGEST, text):  # It becomes part of a path and of a URL.
        raise ValueError(f"{text[:80]!r} is not a digest")
    return text


def _descriptor(entry: Json) -> Descriptor:
    if not isinstance(size := entry["size"], int) or size < 0:
        raise ValueError("a size is not a number of bytes")
    return Descriptor(_digest(entry["digest"]), size)


def verified(chunks: Iterable[bytes], expected: Descriptor) -> Iterator[bytes]:
    """Raises after the last chunk, or as soon as there are more bytes than `expected.size`."""
    algorithm, _, value = expected.digest.partition(":")
    hashed, left = hashlib.new(algorithm), expected.size
    for chunk in chunks:
        if (left := left - len(chunk)) < 0:
            break
        hashed.update(chunk)
        yield chunk
    if left < 0 or hashed.hexdigest() != value:
        message = f"The content of {expected.digest} does not match its digest and size."
        raise image_error(message, "The image is damaged or was tampered with.")


def read_document(chunks: Iterable[bytes]) -> Any:
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > MAX_DOCUMENT_BYTES:
            limit = format_size(MAX_DOCUMENT_BYTES)
            raise image_error(f"One of its JSON documents is past the limit of {limit}.")
    return jsonio.loads(bytes(data))
