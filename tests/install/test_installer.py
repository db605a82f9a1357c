import hashlib
import random
import shutil
import subprocess
import sys

import pytest

from tests.install.project import (
    CURRENT,
    NAME,
    NEW,
    assert_does_a_turn,
    offline_index,
    update,
    version,
    without_privileges,
)
from tests.install.pythons import python
from tests.support.program import ROOT, need

pytestmark = pytest.mark.xdist_group("install")

BASICS = "bash cat chmod cp curl head ln mkdir mktemp mv rm sed tail tr"


@pytest.fixture
def install(program, project):
    """Pipes the published installer into bash."""

    def install(*flags, script=None, env=None, **options):
        script = project.release(CURRENT)["install.sh"].decode() if script is None else script
        variables = {k: str(v) for k, v in (program.env | (env or {})).items()}
        options |= {"env": variables, "cwd": program.project, "capture_output": True, "text": True}
        return subprocess.run([need("bash"), "-s", "--", *flags], input=script, **options)

    program.executable = program.home / ".local/bin" / NAME
    return install


def bare_path(program, interpreter=sys.executable):
    """A PATH without pip, uv or git."""
    folder = program.folder / "bare"
    folder.mkdir()
    for name in BASICS.split():
        (folder / name).symlink_to(need(name))
    (folder / "python3").symlink_to(interpreter)
    return str(folder)


def test_a_release_installs_runs_and_updates_with_only_python_and_curl(agent, program, releases):
    program.env["PATH"] = bare_path(program)
    folder, releases.latest = program.folder / "it's my bin", f"v{CURRENT}"
    line = f'curl -fsSL {releases.url}/latest/download/install.sh | bash -s -- --dir "$0"'
    said = subprocess.check_output([need("bash"), "-c", line, folder], env=program.env, text=True)
    assert f"\n{NAME} v{CURRENT} installed successfully!\n" in said
    assert "export PATH=" in said and (program.agent_home / "cache/prepared").is_dir()
    program.executable = folder / NAME
    assert_does_a_turn(agent)

    del program.env["AMPLIFIER_AGENT_RELEASES"]  # The installer has recorded it.
    releases.latest = f"v{NEW}"
    assert update(program)["action"] == "updated" and version(program) == NEW

    uninstall = said.partition("Uninstall:")[2].splitlines()[0]
    subprocess.run([need("bash"), "-c", uninstall], check=True)
    assert not list(folder.iterdir())


def test_an_installer_from_a_mirror_says_how_to_install_that_mirrors_file(
    install, program, releases
):
    del program.env["AMPLIFIER_AGENT_RELEASES"]
    program.env["PATH"] = bare_path(program)  # Without git, the stamped repository is of no use.
    for script in (None, (ROOT / "install.sh").read_text()):
        result = install(script=script)
        assert result.returncode == 1
        (line,) = [line for line in result.stderr.splitlines() if "MIRROR" in line]

    line = line.replace("MIRROR", releases.url)
    subprocess.run([need("bash"), "-c", line], env=program.env, check=True)

    assert version(program) == NEW
    assert update(program, "--check")["release_url"].startswith(releases.url)


def test_in_a_release_folder_the_script_installs_that_release(program, project):
    for name, data in project.release(CURRENT).items():
        program.write(name, data)
    argv, options = [need("bash"), "install.sh"], {"cwd": program.project, "env": program.env}
    program.executable = program.home / ".local/bin" / NAME

    assert subprocess.run([*argv, "--no-prime"], **options).returncode == 0
    program.write(NAME, BAD)
    assert b"does not match" in subprocess.run(argv, capture_output=True, **options).stderr
    assert version(program) == CURRENT


def test_tag_no_prime_and_rollback(install, program, releases):
    assert install(f"--tag={CURRENT}", "--no-prime").returncode == 0
    assert version(program) == CURRENT and not program.agent_home.exists()
    for _ in range(2):
        assert install().returncode == 0
    assert version(program) == NEW
    update(program, "--rollback")
    assert version(program) == CURRENT


def test_aliases_replace_another_program_only_when_told_to(install, program, releases):
    other = program.write(program.executable.with_name("awm"), "another program")
    assert "--yes replaces it" in install("--aliases").stderr
    assert other.read_text() == "another program"
    assert other.with_name("nanoPyCodeAgent").samefile(program.executable)
    assert install("--aliases", "--yes").returncode == 0 and other.samefile(program.executable)


def test_a_failed_prime_is_a_warning(install, program, releases):
    result = install(env={"AMPLIFIER_AGENT_HOME": program.write("file", "")})
    assert result.returncode == 0 and "warning: " in result.stderr


def test_a_branch_is_built_from_nothing(install, program):
    result = install("--tag", "without-tools", env=offline_index())
    assert result.returncode == 0, result.stderr
    assert version(program) == CURRENT
    assert [path.name for path in program.executable.parent.iterdir()] == [NAME]


def test_without_releases_the_highest_tag_is_built(install, program, project):
    plain = (ROOT / "install.sh").read_text()
    assert "No repository is known" in install(script=plain).stderr
    assert install(script=plain, env={"AMPLIFIER_AGENT_REPO": project.repository}).returncode == 0
    assert version(program) == NEW
    assert update(program, "--check")["release_url"] == str(project.repository)


@pytest.mark.parametrize("keeps_git", [True, False])
def test_in_a_source_folder_the_script_installs_that_source(program, project, keeps_git):
    source = program.folder / "my source"
    project.git("clone", "--branch", "v99.9.0", project.url, source)
    if not keeps_git:
        shutil.rmtree(source / ".git")
    done = subprocess.run(["./install.sh"], cwd=source, env=program.env, capture_output=True)
    assert f"{NAME} v99.9.0 installed successfully!".encode() in done.stdout, done.stderr
    program.executable = program.home / ".local/bin" / NAME
    assert version(program) == "99.9.0"
    assert update(program, "--check")["latest"] == (NEW if keeps_git else None)
    assert (f"{NAME} update".encode() in done.stdout) == keeps_git


def test_without_any_tag_the_advice_for_updating_works(install, program, project):
    untagged, source = program.folder / "untagged.git", program.folder / "source"
    project.git("clone", "--bare", "--no-tags", project.url, untagged)
    project.git("clone", untagged, source)
    script = (ROOT / "install.sh").read_text()
    piped = install("--no-prime", script=script, env={"AMPLIFIER_AGENT_REPO": untagged})
    assert f"Update:     {NAME} update --tag main\n" in piped.stdout, piped.stderr

    said = subprocess.check_output(["./install.sh", "--no-prime"], cwd=source, env=program.env)

    assert f"{NAME} update --tag HEAD" in said.decode()
    assert f"`{NAME} update --tag main`" in update(program)["error"]
    assert update(program, "--tag", "HEAD")["action"] == "updated"


BAD = b"#!/bin/sh\nexit 1\n"


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({NAME: BAD}, "does not match"),
        ({"SHA256SUMS": 404}, "Cannot get SHA256SUMS"),
        ({NAME: 500}, "Cannot download"),
        (
            {NAME: BAD, "SHA256SUMS": f"{hashlib.sha256(BAD).hexdigest()}  {NAME}\n".encode()},
            "does not start",
        ),
        ({"VERSION": b"<html>"}, "holds no version"),
        ({NAME: lambda: bytes((64 << 20) + 1)}, "Cannot download"),
    ],
)
def test_a_bad_release_leaves_the_installed_one(install, program, releases, files, words):
    install("--tag", CURRENT, "--no-prime")
    before = sorted(program.executable.parent.iterdir())
    releases.files |= {f"v{NEW}/{name}": answer for name, answer in files.items()}
    result = install()
    assert result.returncode == 1 and words in result.stderr
    assert version(program) == CURRENT and sorted(program.executable.parent.iterdir()) == before


def test_files_saved_on_windows_work(install, program, releases):
    for name in (f"v{NEW}/VERSION", f"v{NEW}/SHA256SUMS"):
        releases.files[name] = b"\xef\xbb\xbf" + releases.files[name].replace(b"\n", b"\r\n\r\n")
    assert install("--no-prime").returncode == 0 and version(program) == NEW


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--nope"], "error: unknown flag: --nope\n"),
        (["--tag"], "--tag needs a value"),
        (["--tag", "--upload-pack=x"], "is not a tag"),
        (["--tag", "nowhere"], "has no tag, branch or commit named nowhere"),
    ],
)
def test_bad_flags(install, program, flags, words):
    result = install(*flags)
    assert result.returncode == 1 and words in result.stderr and not program.executable.exists()


def test_a_read_only_folder_is_named(install, program):
    program.project.chmod(0o555)
    result = install("--dir", ".", **without_privileges())
    assert result.returncode == 1 and "Cannot write to" in result.stderr


def test_an_old_python_is_named(install, program):
    result = install(env={"PATH": bare_path(program, python("3.9"))})
    assert result.returncode == 1 and "this is Python 3.9" in result.stderr


# Has bash read every prefix, and prints the length of each from which a command would run.
EVERY_PREFIX = """
set -T
ours='^(eval|attempt)'
trap '[[ -z ${FUNCNAME[0]} || $BASH_COMMAND =~ $ours ]] || { echo $n; exit; }' DEBUG
attempt() { eval "${0:0:n}"; }
for ((n = 0; n <= ${#0}; n++)); do (attempt); done 2>/dev/null
"""


def test_a_download_truncated_at_any_byte_does_nothing(install, program, project, releases):
    script = project.release(CURRENT)["install.sh"].decode()
    argv = [need("bash"), "-c", EVERY_PREFIX, script]
    said = subprocess.run(argv, env=program.env | {"LANG": "C"}, capture_output=True, text=True)
    assert said.stdout.splitlines() == [str(len(script.encode()))]
    for length in [*random.Random(4).sample(range(len(script)), 50), len(script) - 1]:
        install(script=script[:length])
    assert not releases.requests and not list(program.home.iterdir())
