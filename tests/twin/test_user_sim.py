"""The built-in profile `amplifier-user-sim`, with a fork that is served on loopback."""

import shutil

from tests.twin import origin
from tests.twin.site import Twin, site_for
from tests.twin.users import need_root

PROJECT = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
# A build backend of its own, since no package index can be reached.
BACKEND = """
import zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    name, info = "helper-1-py3-none-any.whl", "helper-1.dist-info"
    with zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
        wheel.write("helper.py")
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\\nName: helper\\nVersion: 1")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr(f"{info}/entry_points.txt", "[console_scripts]\\nhelper = helper:main")
        wheel.writestr(f"{info}/RECORD", "")
    return name
"""


def publish_fork(site, greeting):
    for folder in ("fork", "files"):
        shutil.rmtree(site.project / folder, ignore_errors=True)
    site.write("fork/pyproject.toml", PROJECT), site.write("fork/backend.py", BACKEND)
    site.write("fork/helper.py", f"def main(): print({greeting!r})")
    origin.publish(site.project / "fork")


def test_the_public_url_installs_the_fork_and_update_follows_it(world):
    need_root()  # For a network with no way out.
    with world.entered(), site_for("root", world) as site, origin.serving(site.project) as server:
        launch = ("launch", "amplifier-user-sim", "--backend=namespaces")
        repo = "--var=REPO=code.test/team/helper"
        fork = f"--var=FORK={server.url.replace('//', '//me:s3cret@')}/files/fork.git"
        publish_fork(site, "first")

        assert "--var REPO=" in site.error(*launch, fork)
        twin = Twin(site, site.json(*launch, repo, fork))

        assert twin.launched["profile"] == "amplifier-user-sim"
        assert twin("helper") == "first\n"
        assert "s3cret" not in twin("env; cat /opt/dtu/profile.yaml")
        publish_fork(site, "second")
        assert site.json("update", twin.id, repo)["readiness"]["ready"]
        assert twin("helper") == "second\n"
