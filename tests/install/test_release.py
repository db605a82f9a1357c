import base64
import hashlib
import subprocess
import zipfile

import pytest

from tests.install.project import CURRENT, NAME, put_in_place, update
from tests.install.pythons import SUPPORTED, python
from tests.support.program import EXECUTABLE, ROOT, need

pytestmark = pytest.mark.xdist_group("install")


def test_dist_holds_a_whole_release(project):
    files = dict(project.release(CURRENT))
    listed = dict(line.split()[::-1] for line in files.pop("SHA256SUMS").decode().splitlines())
    assert sorted(files) == ["VERSION", "agent.json", NAME, "install.sh"]
    assert listed == {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    assert files["VERSION"] == f"v{CURRENT}\n".encode()


def test_two_builds_of_one_commit_are_identical(project, tmp_path):
    again = project.build(CURRENT, tmp_path / "else where", TZ="Asia/Tokyo", PYTHONHASHSEED="7")
    assert [name for name, data in project.release(CURRENT).items() if again[name] != data] == []


def test_every_library_is_shipped_as_released_with_its_licence():
    with zipfile.ZipFile(EXECUTABLE) as file:
        shipped = {name.removeprefix("site-packages/"): file.read(name) for name in file.namelist()}
    records = [name for name in shipped if name.endswith(".dist-info/RECORD")]
    rows = [row.split(",") for name in records for row in shipped[name].decode().splitlines()]
    released = {name: digest for name, digest, _ in rows if digest}

    for name, digest in released.items():
        actual = base64.urlsafe_b64encode(hashlib.sha256(shipped[name]).digest()).rstrip(b"=")
        assert f"sha256={actual.decode()}" == digest, name
    sources = {name for name in shipped if name.endswith(".py") and "/" in name}
    assert all(name in released or name.startswith("amplifier_agent/") for name in sources)
    assert "httpx/_client.py" in released
    for folder in (name.removesuffix("RECORD") for name in records):
        assert any(name.startswith(folder) and "LICENSE" in name for name in released), folder


@pytest.mark.parametrize("version", SUPPORTED)
def test_every_source_in_the_file_compiles_on_every_python(version, tmp_path):
    with zipfile.ZipFile(EXECUTABLE) as file:
        file.extractall(tmp_path, [name for name in file.namelist() if name.endswith(".py")])

    argv = [python(version), "-I", "-m", "compileall", "-q", tmp_path]
    result = subprocess.run(argv, capture_output=True, text=True)

    assert (result.returncode, result.stdout) == (0, "")


def test_the_stamp_holds_no_password(project, program):
    remote = "https://me:SECRET@github.com/owner/name.git"
    files = project.build(CURRENT, program.folder / "clone", AMPLIFIER_AGENT_REPO=remote)
    assert b"BUILT_FROM=https://github.com/owner/name.git " in files["install.sh"]
    put_in_place(program, files[NAME])
    # With a tag, a check has nothing to look up.
    report = update(program, "--check", "--tag", "2.0.0")
    assert report["release_url"] == "https://github.com/owner/name/releases/tag/v2.0.0"


def test_the_installer_passes_shellcheck():
    subprocess.run(
        [need("shellcheck"), "install.sh", ".ci/run", ".ci/setup/install.sh"], cwd=ROOT, check=True
    )


def test_the_workflows_pass_actionlint():
    workflows = sorted(ROOT.glob(".github/workflows/*.yml"))
    assert workflows
    subprocess.run([need("actionlint"), "-shellcheck", need("shellcheck"), *workflows], check=True)
