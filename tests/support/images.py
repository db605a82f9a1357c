"""Container images built on the spot, and a real registry on loopback to serve them."""

import gzip
import hashlib
import io
import json
import os
import re
import subprocess
import tarfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from tests.support.program import need, wait_for

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(os.uname().machine, os.uname().machine)
OCI = "application/vnd.oci.image"
# Like Debian's, it resets PATH.
PROFILE = 'PATH=/usr/bin:/bin\nfor file in /etc/profile.d/*.sh; do . "$file"; done\n'


def entry(name, content="", kind=tarfile.REGTYPE, **fields):
    """A member of a layer. A name that ends in a slash is a folder."""
    member = tarfile.TarInfo(name)
    data = content.encode() if isinstance(content, str) else content
    member.type = tarfile.DIRTYPE if name.endswith("/") else kind
    member.size, member.mode, member.mtime = len(data), 0o755, 1_700_000_000
    for field, value in fields.items():
        setattr(member, field, value)
    return member, data


def symlink(name, target):
    return entry(name, kind=tarfile.SYMTYPE, linkname=str(target))


def hard_link(name, target):
    return entry(name, kind=tarfile.LNKTYPE, linkname=str(target))


def layer(*entries):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for member, data in entries:
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


@cache
def base_layer(bash=False):
    """BusyBox, and no Python."""
    busybox = need("busybox-static")
    listing = subprocess.check_output(["busybox", "--list"], executable=busybox, text=True)
    return layer(
        *(entry(name) for name in ("./", "bin/", "etc/", "root/", "usr/", "usr/bin/")),
        entry("tmp/", mode=0o1777),
        entry("bin/busybox", Path(busybox).read_bytes()),
        *(symlink(f"bin/{name}", "busybox") for name in listing.split() if name != "busybox"),
        symlink("usr/bin/env", "/bin/busybox"),
        *([entry("bin/bash", Path(need("bash-static")).read_bytes())] if bash else []),
        entry("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/tmp:/bin/sh\n"),
        entry("etc/group", "root:x:0:\napp:x:1000:\n"),
        entry("etc/profile", PROFILE),
    )


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class OciLayout:
    def __init__(self, folder):
        self.folder, self._tagged = folder, {}
        (folder / "blobs/sha256").mkdir(parents=True, exist_ok=True)
        (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')

    def blob(self, data, kind):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        self.path(digest(data)).write_bytes(data)
        return {"mediaType": f"{OCI}.{kind}", "digest": digest(data), "size": len(data)}

    def path(self, digest):
        return self.folder / "blobs" / digest.replace(":", "/")

    def manifest(self, layers, architecture=ARCHITECTURE, diff_ids=None, **settings):
        rootfs = {"type": "layers", "diff_ids": diff_ids or list(map(digest, layers))}
        platform = {"os": "linux", "architecture": architecture}
        packed = (gzip.compress(data, 1, mtime=0) for data in layers)
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{OCI}.manifest.v1+json",
            "config": self.blob(
                {**platform, "rootfs": rootfs, "config": settings}, "config.v1+json"
            ),
            "layers": [self.blob(data, "layer.v1.tar+gzip") for data in packed],
        }
        return self.blob(manifest, "manifest.v1+json") | {"platform": platform}

    def index(self, *manifests):
        index = {"schemaVersion": 2, "mediaType": f"{OCI}.index.v1+json", "manifests": manifests}
        return self.blob(index, "index.v1+json")

    def tag(self, descriptor, tag="latest"):
        self._tagged[tag] = descriptor | {"annotations": {"org.opencontainers.image.ref.name": tag}}
        index = {"schemaVersion": 2, "manifests": list(self._tagged.values())}
        (self.folder / "index.json").write_text(json.dumps(index))
        return self.folder


def tiny_image(folder, files=None, env=(), working_dir="", bash=False):
    """An OCI layout with one image, tagged `latest`."""
    layout, own = OciLayout(folder), layer(*(entry(*pair) for pair in (files or {}).items()))
    return layout.tag(layout.manifest([base_layer(bash), own], Env=env, WorkingDir=working_dir))


def skopeo_copy(source, target, *flags):
    argv = [need("skopeo"), "--insecure-policy", "copy", "-q", *flags, source, target]
    result = subprocess.run(argv, capture_output=True, text=True, env={"HOME": "/nonexistent"})
    assert result.returncode == 0, result.stderr


class Registry:
    def __init__(self, host, log):
        self.host, self.url, self._log = host, f"http://{host}", log

    def push(self, layout, name, *flags):
        """Returns the image's full name."""
        target = f"docker://{self.host}/{name}"
        skopeo_copy(f"oci:{layout}", target, "--all", "--dest-tls-verify=false", *flags)
        return f"{self.host}/{name}"

    def downloads(self):
        """The digests of the blobs that this program has fetched."""
        return re.findall(
            r'"GET /v2/\S+/blobs/(\S+) .* 200 .*amplifier-agent', self._log.read_text()
        )


@contextmanager
def running_registry(folder, http=None, **settings):
    """Debian's docker-registry. `settings` are sections of its configuration."""
    folder.mkdir(parents=True, exist_ok=True)
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "storage")}},
        "http": {"addr": "127.0.0.1:0", **(http or {})},
    }
    (folder / "config.yml").write_text(json.dumps(config | settings))
    argv, log = [need("docker-registry"), "serve", folder / "config.yml"], folder / "log"
    with open(log, "w") as file, subprocess.Popen(argv, stdout=file, stderr=file) as server:
        try:
            listening = wait_for(lambda: re.search(r"listening on ([\d.:]+)", log.read_text()))
            yield Registry(listening[1], log)
        finally:
            server.kill()
