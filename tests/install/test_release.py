import hashlib
import shutil
import subprocess
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.install.project import CURRENT, NAME, put_in_place, update
from tests.install.pythons import SUPPORTED, python
from tests.support.program import EXECUTABLE, ROOT, need

pytestmark = pytest.mark.xdist_group("install")


def test_dist_holds_a_whole_release(project):
    files = dict(project.release(CURRENT))
    listed = dict(line.split()[::-1] for line in files.pop("SHA256SUMS").decode().splitlines())
    assert sorted(files) == ["VERSION", NAME, "install.sh"]
    assert listed == {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    assert files["VERSION"] == f"v{CURRENT}\n".encode()


def test_two_builds_of_one_commit_are_identical(project, tmp_path):
    again = project.build(CURRENT, tmp_path / "else where", TZ="Asia/Tokyo", PYTHONHASHSEED="7")
    assert [name for name, data in project.release(CURRENT).items() if again[name] != data] == []


@pytest.mark.parametrize("version", SUPPORTED)
def test_the_sources_in_the_file_are_the_same_whichever_python_builds_it(version, tmp_path):
    for name in ("httpx", "httpcore", "h11"):
        shutil.copytree(Path(find_spec(name).origin).parent, tmp_path / name)
    script = "from amplifier_agent.slimming import *; defer_imports(Path(input()))"

    subprocess.run([python(version), "-Bc", script], input=bytes(tmp_path), cwd=ROOT, check=True)

    made = {f"site-packages/{p.relative_to(tmp_path)}": p for p in tmp_path.rglob("*.py")}
    with zipfile.ZipFile(EXECUTABLE) as file:
        shipped = made.keys() & file.namelist()
        assert "site-packages/httpx/_urls.py" in shipped
        assert [name for name in shipped if file.read(name) != made[name].read_bytes()] == []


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
    subprocess.run([need("shellcheck"), "install.sh", ".ci/setup/install.sh"], cwd=ROOT, check=True)


def test_the_workflows_pass_actionlint():
    workflows = sorted(ROOT.glob(".github/workflows/*.yml"))
    assert workflows
    subprocess.run([need("actionlint"), "-shellcheck", need("shellcheck"), *workflows], check=True)
