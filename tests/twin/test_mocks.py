"""Mock services. No Docker engine runs in CI, so the calls to it meet a stand-in."""

from pathlib import Path

import pytest

from amplifier_agent.core.errors import AgentError
from amplifier_agent.twin import docker, mocks
from amplifier_agent.twin.profiles.model import Mock
from amplifier_agent.twin.records import Record
from tests.twin import origin
from tests.twin.site import site_for
from tests.twin.users import ORDINARY

MANAGED = "dtu.managed-by=amplifier-digital-twin"
LIST = ["docker", "ps", "-aq", "--filter", f"label={MANAGED}", "--filter", "label=dtu.env-id=t1"]


def start(folder, manifest, settings):
    (folder / mocks.MANIFEST).write_text(manifest)
    found = mocks.fetch(Mock(str(folder), {}, None), "", {}, pytest.fail)
    return mocks.start(found, settings, Record("t1", ""), {"PATH": "/bin"})


def test_a_mock_is_built_labelled_and_published_on_loopback(tmp_path, fp):
    fp.register(["docker", "build", fp.any()])
    run = fp.register(["docker", "run", fp.any()], stdout="a1b2c3d4e5f6a7b8\n")
    fp.register(["docker", "port", "a1b2c3d4e5f6a7b8", "3000/tcp"], stdout="127.0.0.1:38421\n")

    entry = start(tmp_path, "name: chat\nversion: 1.10\ndomains: [Chat.Test]", {"TOKEN": "s3cret"})

    assert entry == {
        "name": "chat",
        "container_id": "a1b2c3d4e5f6",
        "host_port": 38421,
        "domains": ["chat.test"],
    }
    assert [" ".join(call) for call in fp.calls][:2] == [
        f"docker build -t dtu-mock-chat:1.10 -f {tmp_path}/Dockerfile {tmp_path}",
        f"docker run -d --name dtu-mock-chat-t1 -p 127.0.0.1::3000 --label {MANAGED} --label "
        "dtu.env-id=t1 --label dtu.mock-name=chat -e TOKEN -- dtu-mock-chat:1.10",
    ]
    assert run.first_call.kwargs["env"]["TOKEN"] == "s3cret"


def test_a_ready_made_image_is_not_built_and_dockers_complaint_is_shown(tmp_path, fp):
    fp.register(["docker", "run", fp.any()], returncode=125, stderr="no such image")

    with pytest.raises(AgentError, match="no such image"):
        start(tmp_path, "name: chat\nruntime: {type: docker, image: made:1, port: 80}", {})

    assert [call[-1] for call in fp.calls] == ["made:1"]


def test_only_the_twins_containers_are_removed(fp):
    fp.register(LIST, stdout="aaa\nbbb\n")
    fp.register(["docker", "rm", "-f", "aaa", "bbb"])
    docker.remove_containers("t1", {}, pytest.fail)
    assert len(fp.calls) == 2


def test_a_docker_that_is_down_gives_a_warning(fp):
    fp.register(LIST, returncode=1, stderr="Cannot connect")
    docker.remove_containers("t1", {}, (warnings := []).append)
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
