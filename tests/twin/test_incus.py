"""Sharing an Incus daemon with amplifier-digital-twin, and with instances that are no twins."""

import json

import pytest

from amplifier_agent.twin.availability import check_backends
from tests.support.program import need
from tests.twin.site import Twin, free_port, site_for


@pytest.fixture
def site(world):
    with world.entered(), site_for("incus", world) as site:
        yield site


def test_our_twins_carry_the_shared_keys_and_another_user_sees_them(site):
    port = free_port()
    text = f"""name: shop
base: {{image: tester, config: {{user.note: 5, security.nesting: false}}}}
access: {{ports: [{{host: {port}, container: 80}}]}}
readiness: [{{name: up, command: "true"}}]"""

    twin = Twin(site, site.json("launch", site.write("p.yaml", text)))

    [instance] = json.loads(site.world.incus("list", twin.id, "--format=json"))
    config = instance["config"]
    assert (config["user.note"], config["security.nesting"]) == ("5", "false")
    assert config["user.dtu.managed-by"] == "amplifier-digital-twin"
    assert config["user.dtu.profile"] == "shop"
    assert config["user.dtu.created-at"] == twin.launched["created_at"]
    assert json.loads(config["user.dtu.access-ports"])[0]["host"] == port
    assert json.loads(config["user.dtu.readiness"]) == [{"name": "up", "command": "true"}]
    assert twin.launched["container_ip"].startswith("10.77.0.")
    elsewhere = {"AMPLIFIER_AGENT_HOME": site.project / "other"}
    assert site.json("status", twin.id, env=elsewhere) == site.json("status", twin.id)

    site.json("destroy", twin.id, env=elsewhere)
    assert site.json("status", twin.id)["status"] == "missing"
    site.json("destroy", twin.id)
    site.assert_nothing_is_left(twin.id)


def test_a_secret_in_the_config_is_in_no_argv(site):
    spy = f'#!/bin/sh\necho "$@" >> {site.project}/calls\nexec {need("incus")} "$@"\n'
    site.write("spy/incus", spy).chmod(0o755)
    env = {"PATH": f"{site.project}/spy:{site.program.env['PATH']}"}
    profile = site.write("p.yaml", "base: {image: tester, config: {environment.A: 'a ${TOKEN}'}}")

    twin = Twin(site, site.json("launch", profile, "--var=TOKEN=hunter2", env=env))

    assert twin("echo $A") == "a hunter2\n"
    calls = (site.project / "calls").read_text()
    assert "launch tester" in calls and "hunter2" not in calls


def test_a_twin_that_was_tagged_by_the_other_tool_is_ours_to_use(site):
    tags = {
        "managed-by": "amplifier-digital-twin",
        "profile": "theirs.yaml",
        "created-at": "2026-03-23T16:00:00Z",
        "hostname": "chat.local",
        "access-ports": json.dumps([{"host": 8410, "container": 80, "label": "UI", "path": "/c"}]),
        "readiness": json.dumps([{"name": "a", "command": "test -e a", "http": None, "tcp": None}]),
    }
    site.world.incus(
        "launch", "tester", "theirs", *(f"-cuser.dtu.{k}={v}" for k, v in tags.items())
    )
    site.profile("update: {cmds: ['echo ${URL} > a']}", "theirs.yaml")

    [row] = [row for row in site.json("list") if row["id"] == "theirs"]
    result = site("update", "theirs", "--skip-readiness", "--var=URL=http://localhost:1")

    assert (row["status"], row["created_at"]) == ("running", tags["created-at"])
    urls = {"url": "http://localhost:8410/c", "mdns_url": "http://chat.local:8410/c"}
    assert row["access"] == [{"label": "UI", **urls}]
    assert result.returncode == 0 and "has no /opt/dtu/profile.yaml" in result.stderr
    assert Twin(site, row)("cat a") == "http://10.77.0.1:1\n"
    assert site.json("check-readiness", "theirs", "--skip-access-check")["ready"] is True
    site.json("destroy", "theirs")
    site.assert_nothing_is_left("theirs")


def test_an_instance_that_is_no_twin_is_never_touched(site):
    site.world.incus("create", "--empty", "precious")

    assert "Environment not found" in site.error("destroy", "precious")
    assert "already exists" in site.error("launch", site.profile(), "--name=precious")

    assert "precious" not in [row["id"] for row in site.json("list")]
    site.world.incus("delete", "precious")


def test_an_unknown_image_leaves_nothing(site):
    site.image = "absent"
    assert "not found" in site.error("launch", site.profile(), "--name=imageless")
    site.assert_nothing_is_left("imageless")
    assert check_backends({name: str(value) for name, value in site.program.env.items()})[1].works
