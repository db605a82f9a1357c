import json
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.install.pythons import FOREIGN, python, use_python
from tests.support.model import says
from tests.support.program import EXECUTABLE

# Starts the file as its first lines do, and counts the modules that it has to compile.
COUNT_COMPILES = """
import os, posix, sys
from builtins import compile as real_compile
compiled = []
def compile(source, name, *args, **options):
    compiled.append(name)
    return real_compile(source, name, *args, **options)
posix._exit = lambda status: print(len(compiled))
del sys.argv[0]
exec(open(sys.argv[0], 'rb').read(9999).split(b'#' * 9)[1])
"""


def compiles_at_start(program, interpreter, arguments=("--version",)):
    argv = [interpreter, "-ISc", COUNT_COMPILES, EXECUTABLE, *arguments]
    return int(subprocess.check_output(argv, env=program.env).split()[-1])


def cache_folder(program):
    (folder,) = program.agent_home.glob("cache/prepared/*/*")
    return folder


def test_the_building_python_needs_only_a_manifest(program):
    result = program("prepare")
    assert (result.returncode, result.stdout) == (0, "[ OK ] bundle cache primed\n")
    folder = cache_folder(program)
    assert [path.name for path in folder.glob("[!.]*")] == ["manifest.json"]
    manifest = json.loads((folder / "manifest.json").read_text())
    assert manifest == {"format": 1, "build": f"{folder.parent.name}/{folder.name}"}
    assert compiles_at_start(program, sys.executable) == 0


def test_another_python_compiles_nothing_once_prepared(program):
    use_python(program, FOREIGN)
    assert compiles_at_start(program, python(FOREIGN)) > 0
    assert program("prepare").returncode == 0
    assert compiles_at_start(program, python(FOREIGN)) == 0


def test_a_module_without_bytecode_leaves_the_others_theirs(program):
    with zipfile.ZipFile(EXECUTABLE) as archive:
        own = [name for name in archive.namelist() if "/amplifier_agent/update/" in name]

    assert 0 < compiles_at_start(program, sys.executable, ["update", "--help"]) <= len(own)


def damage_a_member(path):
    data = path.read_bytes()
    at = data.index(b"amplifier_agent/cli/__init__.pyc") + 100
    path.write_bytes(data[:at] + b"junk" + data[at + 4 :])


def put_a_folder(path):
    path.unlink()
    (path / "inner").mkdir(parents=True)


def put_a_file_above(path):
    shutil.rmtree(path.parent)
    path.parent.write_text("junk")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(path.read_bytes()[:5000]),
        lambda path: path.write_bytes(b"PK\5\6" + b"\xff" * 40),
        damage_a_member,
        put_a_folder,
        put_a_file_above,
    ],
)
def test_junk_is_a_miss_that_prepare_repairs(program, spoil):
    use_python(program, FOREIGN)
    program("prepare")
    spoil(next(cache_folder(program).glob("*.zip")))
    assert compiles_at_start(program, python(FOREIGN)) > 0
    assert program("prepare").returncode == 0
    assert compiles_at_start(program, python(FOREIGN)) == 0


def test_prepare_says_why_it_cannot_write(program):
    blocked = program.write("file", "")
    result = program("prepare", env={"AMPLIFIER_AGENT_HOME": blocked})
    assert (result.returncode, result.stdout) == (1, "")
    assert str(blocked) in result.stderr and "AMPLIFIER_AGENT_HOME" in result.stderr


def test_clear_removes_the_cache_and_nothing_else(program):
    program("prepare")
    kept = program.write(program.agent_home / "cache/other", "mine")
    for word in ("Removed", "No cache"):
        result = program("cache", "clear")
        assert (result.returncode, result.stdout) == (0, "")
        assert word in result.stderr
    assert list(kept.parent.iterdir()) == [kept]


def test_clear_does_not_follow_a_link(program):
    precious = program.write("precious/file", "mine")
    (program.agent_home / "cache").mkdir(parents=True)
    (program.agent_home / "cache/prepared").symlink_to(precious.parent)
    assert program("cache", "clear").returncode == 0
    assert precious.exists() and not list((program.agent_home / "cache").iterdir())


def test_ten_first_starts_at_once_all_succeed(agent, program, model):
    use_python(program, FOREIGN)
    model.always(says("Hello."))
    children = [agent.start() for _ in range(10)]
    assert [json.loads(child.communicate()[0])["reply"] for child in children] == ["Hello."] * 10
    assert [child.returncode for child in children] == [0] * 10
    assert compiles_at_start(program, python(FOREIGN)) == 0


def test_a_turn_runs_over_junk_and_repairs_it(agent, program, model):
    use_python(program, FOREIGN)
    program("prepare")
    damage_a_member(next(cache_folder(program).glob("*.zip")))
    model.script(says("Hello."))
    assert agent.run().envelope["reply"] == "Hello."
    assert compiles_at_start(program, python(FOREIGN)) == 0
