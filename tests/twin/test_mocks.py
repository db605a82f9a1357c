"""Mock services. No Docker engine runs in CI, so a fake `docker` command is used."""

from pathlib import Path

import pytest

from amplifier_agent.core.errors import AgentError
from amplifier_agent.twin import docker, mocks
from amplifier_agent.twin.profiles.model import Mock
from amplifier_agent.twin.records import TwinRecord
from tests.twin import origin
from tests.twin.site import site_for
from tests.twin.users import ORDINARY

MANAGED = "dtu.managed-by=amplifier-digital-twin"


class FakeDocker:
    """A `docker` on PATH that logs its arguments and $TOKEN, then runs the given `case` arms."""

    def __init__(self, folder, arms):
        self._log, self.env = folder / "calls", {"PATH": str(folder)}
        script = f'#!/bin/sh\necho "$*${{TOKEN:+ [$TOKEN]}}" >>{self._log}\ncase $1 in {arms} esac'
        (folder / "docker").write_text(script)
        (folder / "docker").chmod(0o755)

    def calls(self):
        return self._log.read_text().splitlines()


def start(folder, manifest, settings, env):
    (folder / mocks.MANIFEST).write_text(manifest)
    found = mocks.fetch(Mock(str(folder), {}, None), "", {}, pytest.fail)
    return mocks.start(found, settings, TwinRecord("t1", ""), env)


def test_a_mock_is_built_labelled_and_published_on_loopback(tmp_path):
    fake = FakeDocker(tmp_path, "run) echo a1b2c3d4e5f6a7b8;; port) echo 127.0.0.1:38421;;")
    manifest = "name: chat\nversion: 1.10\ndomains: [Chat.Test]"

    entry = start(tmp_path, manifest, {"TOKEN": "s3cret"}, fake.env)

    assert entry == {
        "name": "chat",
        "container_id": "a1b2c3d4e5f6",
        "host_port": 38421,
        "domains": ["chat.test"],
    }
    assert fake.calls() == [
        f"build -t dtu-mock-chat:1.10 -f {tmp_path}/Dockerfile {tmp_path}",
        f"run -d --name dtu-mock-chat-t1 -p 127.0.0.1::3000 --label {MANAGED} --label "
        "dtu.env-id=t1 --label dtu.mock-name=chat -e TOKEN -- dtu-mock-chat:1.10 [s3cret]",
        "port a1b2c3d4e5f6a7b8 3000/tcp",
    ]


def test_a_ready_made_image_is_not_built_and_dockers_error_is_shown(tmp_path):
    fake = FakeDocker(tmp_path, "run) echo no such image >&2; exit 125;;")
    manifest = "name: chat\nruntime: {type: docker, image: made:1, port: 80}"

    with pytest.raises(AgentError, match="no such image"):
        start(tmp_path, manifest, {}, fake.env)

    assert [call.split()[-1] for call in fake.calls()] == ["made:1"]


def test_only_the_twins_containers_are_removed(tmp_path):
    fake = FakeDocker(tmp_path, "ps) echo aaa; echo bbb;;")
    docker.remove_containers("t1", fake.env, pytest.fail)
    listing = f"ps -aq --filter label={MANAGED} --filter label=dtu.env-id=t1"
    assert fake.calls() == [listing, "rm -f aaa bbb"]


def test_a_docker_that_is_down_gives_a_warning(tmp_path):
    fake = FakeDocker(tmp_path, "ps) echo Cannot connect >&2; exit 1;;")
    docker.remove_containers("t1", fake.env, (warnings := []).append)
    assert "may be left" in warnings[0]


def test_a_docker_that_is_missing_hinders_no_destroy_but_is_named_at_a_launch(tmp_path):
    docker.remove_containers("t1", env := {"PATH": str(tmp_path)}, pytest.fail)
    with pytest.raises(AgentError, match="Docker is not installed"):
        docker.build("image", "Dockerfile", ".", env)


@pytest.fixture
def site(world):
    with world.entered(), site_for(ORDINARY, world) as site:
        yield site


def test_a_mock_is_cloned_from_a_url(site):
    site.write("mock/server.py", Path(origin.__file__).read_text())
    manifest = "name: m\ndomains: [m.test]\nruntime: {type: command, command: python3 server.py}"
    origin.publish(site.write(f"mock/{mocks.MANIFEST}", manifest).parent)

    with origin.serving(site.project) as server:
        twin = site.launch("mock_services: [{source: '${GIT}/files/mock.git'}]", GIT=server.url)
        login = server.url.replace("//", "//me:hunter2@")
        error = site.error("launch", "profile.yaml", f"--var=GIT={login}/cut?")

    assert '"host": "m.test"' in twin("curl -sSf https://m.test/")
    assert "Could not clone" in error and "hunter2" not in error
    site.json("destroy", twin.id)
    site.assert_nothing_is_left(twin.id)


@pytest.mark.parametrize(
    ("manifest", "said"),
    [
        ("name: m\nruntime: {command: 'echo no module; exit 3'}", "exited with code 3.\nno module"),
        ("name: m\nruntime: {type: podman}", "line 2: runtime.type must be docker or command"),
        ("name: ../m", "line 1: name may contain only"),
        ("name: m\ndomains: ['*.m.test']", "line 2: domains[0] must be a host name"),
    ],
)
def test_a_mock_that_cannot_start_fails_the_launch(site, manifest, said):
    site.write(f"mock/{mocks.MANIFEST}", manifest)
    assert said in site.error("launch", site.profile("mock_services: [{source: mock}]"), "--name=m")
    site.assert_nothing_is_left("m")
