"""Real toolchains add a dependency, build and test in a sandbox, against a loopback registry."""

import io
import os
import shutil
import sys
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import pytest

from tests.checks.desk import shell
from tests.twin.test_proxy import make_wheel


class Toolchain(NamedTuple):
    program: str
    files: dict[str, str]
    work: str  # What the model runs. $URL is the registry.
    test: str  # It prints 4.2, which comes from the dependency.
    records_it: str  # A file that must come back, naming the dependency.


TOOLCHAINS = [
    Toolchain(
        "python3",
        {},
        "python3 -m venv .venv && .venv/bin/pip install -q --no-index -f $URL answer"
        " && .venv/bin/pip freeze >requirements.txt",
        ".venv/bin/python -m answer",
        "requirements.txt",
    ),
    Toolchain(
        "uv",
        {"pyproject.toml": '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.9"\n'},
        "uv add -q --no-index -f $URL answer && sed -i 's/= .1./= \"2\"/' pyproject.toml",
        "uv run -q --no-index -f $URL python -m answer",
        "uv.lock",
    ),
    Toolchain(
        "npm",
        {"package.json": '{"scripts": {"test": "node -p \\"require(\'answer\')\\""}}'},
        "npm install --no-audit --no-update-notifier $URL/answer.tgz",
        "npm test --silent --no-update-notifier",
        "package-lock.json",
    ),
    Toolchain(
        "cargo",
        {
            "Cargo.toml": '[package]\nname = "app"\nversion = "1.0.0"\nedition = "2021"\n',
            "src/lib.rs": '#[test]\nfn prints() { println!("{}", answer::VALUE); }\n',
            "answer/Cargo.toml": '[package]\nname = "answer"\nversion = "4.2.0"\n',
            "answer/src/lib.rs": "pub const VALUE: f32 = 4.2;\n",
            ".gitignore": "target\n",
        },
        "cargo add --offline --path answer && cargo build --offline",
        "cargo test -q --offline --lib -- --nocapture",
        "Cargo.lock",
    ),
    Toolchain(
        "go",
        {
            "go.mod": "module app\n\ngo 1.19\n",
            "app_test.go": 'package app\nimport ("testing"; "example.test/answer")\n'
            "func TestIt(t *testing.T) { t.Log(answer.Value) }\n",
        },
        "GOPROXY=$URL GOSUMDB=off go get example.test/answer@v1.0.0",
        "GOPROXY=$URL GOSUMDB=off go test -v -vet=off",
        "go.sum",
    ),
    Toolchain(
        "make",
        {
            "Makefile": "test: app\n\t./app\napp: app.c\n\tcc -o app app.c\n",
            "app.c": '#include <stdio.h>\n#include "answer.h"\nint main() { puts(VALUE); }\n',
        },
        "curl -sSfO $URL/answer.h && make app",
        "make test",
        "answer.h",
    ),
]


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    """The port of a server that has the package `answer` for each toolchain."""
    folder = tmp_path_factory.mktemp("registry")
    make_wheel(folder, "answer", "4.2")
    (folder / "answer.h").write_text('#define VALUE "answer 4.2"\n')
    npm = {
        "package.json": b'{"name":"answer","version":"1.0.0"}',
        "index.js": b"module.exports=4.2",
    }
    with tarfile.open(folder / "answer.tgz", "w:gz") as archive:
        for name, data in npm.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    (versions := folder / "example.test/answer/@v").mkdir(parents=True)
    (versions / "list").write_text("v1.0.0\n")
    (versions / "v1.0.0.info").write_text('{"Version": "v1.0.0"}')
    (versions / "v1.0.0.mod").write_text("module example.test/answer\n")
    with zipfile.ZipFile(versions / "v1.0.0.zip", "w") as module:
        module.writestr("example.test/answer@v1.0.0/a.go", "package answer\nconst Value = 4.2\n")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.mark.parametrize("toolchain", TOOLCHAINS, ids=lambda toolchain: toolchain.program)
def test_a_toolchain_adds_a_dependency_builds_and_tests(desk, registry, toolchain):
    programs = desk.home / ".local/bin"
    programs.mkdir(parents=True)
    if toolchain.program == "uv":  # It comes with the tests' own environment.
        shutil.copy(f"{os.path.dirname(sys.executable)}/uv", programs)
    elif not shutil.which(toolchain.program, path="/usr/bin"):
        pytest.skip(f"{toolchain.program} is missing; .ci/setup/toolchains.sh installs it")
    for name, text in toolchain.files.items():
        desk.write(name, text)
    prefix = f"URL=http://localhost:{registry}; "

    result = desk.code(
        shell(f"{prefix}{toolchain.work} && {toolchain.test}"),
        flags=f"--sandbox --allow-host localhost:{registry} --check-rounds 0",
        check=f"{prefix}{toolchain.test} | grep -F 4.2",
        env={"PATH": f"{programs}:/usr/bin:/bin"},
    )

    assert result.returncode == 0, (result.results, result.stderr)
    assert "4.2" in result.results[0]
    assert "answer" in (desk.project / toolchain.records_it).read_text()
