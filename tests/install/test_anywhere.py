"""The file needs a Python, and nothing else of the machine."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.install.project import NAME, assert_does_a_turn, without_privileges
from tests.install.pythons import FOREIGN, SUPPORTED, python, use_python
from tests.support.model import calls, says
from tests.support.program import EXECUTABLE, need


@pytest.mark.parametrize("version", SUPPORTED)
def test_a_first_turn_and_a_prepared_one(agent, program, version):
    use_python(program, version)
    for _ in range(2):
        assert_does_a_turn(agent, "--session-id", "s", "--resume")
    tag = f"cpython-{version.replace('.', '')}.zip"
    built_here = version == "{}.{}".format(*sys.version_info)
    assert built_here or list(program.agent_home.glob(f"cache/prepared/*/*/{tag}"))


def test_an_old_python_finds_a_newer_one_or_says_what_is_needed(program):
    folder = program.project
    (folder / "python3").symlink_to(python("3.9"))
    result = program("version", env={"PATH": folder})
    assert result.returncode == 1 and "Python 3.10 or later" in result.stderr
    (folder / "python3.12").symlink_to(python("3.12"))
    assert program("version", env={"PATH": folder}).returncode == 0


@pytest.mark.parametrize("version", [None, FOREIGN])
def test_without_a_writable_home(agent, program, version):
    if version:
        use_python(program, version)
    program.home.chmod(0o555)
    (warning,) = assert_does_a_turn(agent, **without_privileges()).warnings
    assert "AMPLIFIER_AGENT_HOME" in warning and not list(program.home.iterdir())
    assert agent.run("--session-id", "s", **without_privileges()).error["code"] == "invalid_session"


@pytest.mark.parametrize("through_python", [False, True])
def test_a_users_modules_shadow_nothing(agent, program, through_python):
    for name in ("json", "httpx", "yaml", "ssl", "zlib", "amplifier_agent"):
        program.write(f"{name}.py", "raise SystemExit('shadowed')")
    program.env["PYTHONPATH"] = f".:{program.project}"
    program.executable = shutil.copy(EXECUTABLE, program.project)
    if through_python:
        program.executable = program.write("start", f'#!/bin/sh\nexec python3 {NAME} "$@"\n')
        program.executable.chmod(0o755)
    assert_does_a_turn(agent)


def copy_python(interpreter, root):
    """Copy it with its standard and shared libraries. Returns the folders of the shared ones."""
    question = [interpreter, "-Ic", "import os; print(os.path.dirname(os.__file__))"]
    library = Path(subprocess.check_output(question, text=True).strip())
    unused = shutil.ignore_patterns("site-packages", "test", "ensurepip", "config-*", "*.opt-*")
    shutil.copytree(library, f"{root}{library}", ignore=unused)
    listing = [need("ldd"), interpreter, *library.glob("lib-dynload/*.so")]
    shared = set(re.findall(r"(/\S+) \(0x", subprocess.check_output(listing, text=True)))
    for path in map(os.path.normpath, (interpreter, *shared)):
        os.makedirs(f"{root}{os.path.dirname(path)}", exist_ok=True)
        shutil.copy(path, f"{root}{path}")
    return sorted({os.path.dirname(os.path.normpath(path)) for path in shared})


@pytest.fixture
def in_image(program):
    """Runs the file where there is only Python, as a user with no HOME and no passwd entry."""
    if os.geteuid():
        pytest.skip("only root can enter another root file system")
    root, interpreter, nobody = program.folder / "root", python(FOREIGN), 65534
    libraries = copy_python(interpreter, root)
    shutil.copy(EXECUTABLE, root)
    (root / "project").mkdir()
    os.chown(root / "project", nobody, nobody)

    def enter():
        os.chroot(root)
        os.chdir("/project")
        os.setgroups([])
        os.setgid(nobody)
        os.setuid(nobody)

    def run(*arguments, home=None):
        env = {"HOME": home, "PATH": None, "LANG": None, "LD_LIBRARY_PATH": ":".join(libraries)}
        return program("-I", f"/{NAME}", *arguments, env=env, preexec_fn=enter)

    program.executable = interpreter
    return run


def test_an_image_with_only_python_as_an_ordinary_user(program, model, in_image):
    root = program.folder / "root"
    write = calls("write_file", file_path="note.txt", content="héron")
    model.script(write, calls("bash", command="true"), says("Done."))
    result = in_image("run", "-y", "Write a note.")
    assert (result.returncode, result.stdout) == (0, "Done.\n"), result
    assert "cannot be stored" in result.stderr
    assert [path.name for path in (root / "project").iterdir()] == ["note.txt"]
    assert (root / "project/note.txt").read_bytes() == "héron".encode()
    assert in_image("verify", "--check-hooks").returncode == 0


def test_a_user_with_no_home_loads_no_bytecode_from_the_project(program, in_image):
    assert in_image("prepare", home="/project/~").returncode == 0
    (cache,) = program.folder.glob("root/project/~/.amplifier-agent/cache/prepared/*/*/*.zip")
    source = program.write("other.py", "raise SystemExit('from the project')")
    subprocess.run([python(FOREIGN), "-Im", "compileall", "-qb", source], check=True)
    with zipfile.ZipFile(cache) as archive:
        build = archive.comment
    with zipfile.ZipFile(cache, "w") as archive:
        archive.comment = build
        archive.write(f"{source}c", "site-packages/amplifier_agent/__init__.pyc")

    assert "from the project" in in_image("version", home="/project/~").stderr
    assert in_image("version").stdout.startswith(NAME)
