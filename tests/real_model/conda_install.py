"""`conda_install.py PREFIX SPEC`: install from conda-forge with py-rattler."""

import asyncio
import os
import sys
import tempfile
from pathlib import Path

import rattler


async def install(prefix, spec, cache):
    mirror = os.environ.get("CONDA_CHANNEL_ALIAS")
    config = rattler.ChannelConfig(mirror.rstrip("/") + "/") if mirror else None
    records = await rattler.solve(
        [rattler.Channel("conda-forge", config)],
        [spec],
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    size = sum(record.size or 0 for record in records)
    print(f"Downloading {len(records)} packages ({size / 1e6:.0f} MB)...", file=sys.stderr)
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)


if __name__ == "__main__":
    prefix = Path(sys.argv[1])
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=prefix.parent, prefix=".") as cache:
        try:
            asyncio.run(install(prefix, sys.argv[2], Path(cache)))
        except Exception as error:  # rattler's errors share no other base.
            sys.exit(f"conda-forge: {error}\nCONDA_CHANNEL_ALIAS names a mirror.")
