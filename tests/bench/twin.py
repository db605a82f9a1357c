"""Twins on both backends, through the whole command. Needs root and .ci/setup/twin.sh."""

import os
import statistics
import subprocess
import time
from contextlib import closing
from pathlib import Path

from tests.support.images import OciLayout
from tests.twin.site import site_for
from tests.twin.users import ORDINARY
from tests.twin.world import World, need_image

LAUNCHES, COMMANDS, AT_ONCE = 5, 4, 20


def timed(site, *args):
    started = time.perf_counter()
    site.json(*args)
    return (time.perf_counter() - started) * 1000


def measure(site):
    times = {"launch": [], "exec": [], "destroy": []}
    for _ in range(LAUNCHES):
        times["launch"].append(timed(site, "launch", site.profile(), "--name=timed"))
        times["exec"] += [timed(site, "exec", "timed", "true") for _ in range(COMMANDS)]
        times["destroy"].append(timed(site, "destroy", "timed"))
    return {step: statistics.median(values) for step, values in times.items()}


def use_cached_image(site):
    """The same Debian as Incus gets, as a container image."""
    files = subprocess.check_output(["tar", "-C", need_image() / "rootfs", "-cf", "-", "."])
    layout = OciLayout(site.project / "layout")
    site.image = layout.tag(layout.manifest([files]))
    seconds = timed(site, "images", "--pull", site.image) / 1000
    return f"Verifying and unpacking the image's {len(files) >> 20} MiB took {seconds:.1f} s, once."


def mebibytes(pid):
    """With shared pages counted in proportion."""
    own = int(Path(f"/proc/{pid}/smaps_rollup").read_text().partition("\nPss:")[2].split()[0])
    return own / 1024


def crowd(site):
    started = time.perf_counter()
    launches = [site.start("launch", "host", f"--name=crowd-{n}") for n in range(AT_ONCE)]
    assert [launch.wait() for launch in launches] == [0] * AT_ONCE
    seconds = time.perf_counter() - started
    for name in (f"crowd-{n}" for n in range(AT_ONCE)):
        assert site.json("exec", name, "--", "uname", "-n")["stdout"] == f"{name}\n"
    each = sum(map(mebibytes, site.processes())) / AT_ONCE
    return f"{AT_ONCE} host twins launched at once in {seconds:.1f} s; {each:.0f} MiB each."


def main():
    with closing(World()) as world:
        rows = {}
        for label, kind in (("Incus", "incus"), ("host, root", "root"), ("host, user", ORDINARY)):
            with site_for(kind, world) as site:
                rows[label] = measure(site)
        for label, kind in (("image, root", "root"), ("image, user", ORDINARY)):
            with site_for(kind, world) as site:
                pulled = use_cached_image(site)
                os.sync()  # Or writing back the unpacked files would slow the launches.
                rows[label] = measure(site)
        with site_for("root", world) as site:
            verdict = crowd(site)
    print("| Twin | launch, ms | exec, ms | destroy, ms |\n|---|---|---|---|")
    for label, row in rows.items():
        cells = (f"{ms:.0f} ({ms / rows['Incus'][step]:.2f})" for step, ms in row.items())
        print(f"| {label} | {' | '.join(cells)} |")
    print(f"\nMedians; in brackets, the share of Incus's time. {pulled} {verdict}")


if __name__ == "__main__":
    main()
