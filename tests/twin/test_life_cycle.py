"""From `launch` to `destroy`, on every backend."""

import json
import os
import re
import signal
import socket
import urllib.request

import pytest

from tests.support.program import wait_for
from tests.twin.origin import serving
from tests.twin.site import free_port
from tests.twin.users import need_root
from tests.twin.world import ELSEWHERE

SHOP = """
name: shop
passthrough:
  services: [{name: set, key_env: SHOP_KEY}, {name: unset, key_env: ABSENT_KEY}]
provision:
  files:
    - {src: site, dest: /srv/, recursive: true}
    - {src: site/health, dest: /etc/shop/conf, mode: 0600}
  setup_cmds:
    - UNKNOWN=shell; echo "${WORD} ${UNKNOWN}" > /srv/site/index.html
    - nohup python3 -m http.server 9000 --bind 127.0.0.1 -d /srv/site > /tmp/log 2>&1 &
access:
  ports: [{host: "${PORT}", container: 9000, label: Shop, path: /index.html}]
readiness:
  - {name: port, tcp: {port: 9000}}
  - {name: health, http: {url: "http://localhost:9000/health", expect_json: {ok: true}}}
  - {name: page, http: {url: "http://localhost:9000/stock"}}
  - {name: stocked, command: "test -s /srv/site/stock || { echo empty >&2; exit 3; }"}
update:
  cmds:
    - echo ${WORD} > /srv/site/stock
    - "echo '{\\"ok\\": true, \\"more\\": 1}' > /srv/site/health"
"""


def fetch(url):
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read().decode()


def test_a_whole_life(site):
    port, key = free_port(), "k$(touch /pwned)`id`'\"\nend"
    site.write("site/health", '{"ok": false}')

    twin = site.launch(SHOP, env={"SHOP_KEY": key, "OTHER": "x"}, WORD="a=b", PORT=port)

    assert re.fullmatch(r"dtu-[0-9a-f]{8}", twin.id)
    row = site.json("status", twin.id)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", row["created_at"])
    assert (row["profile"], row["status"]) == ("shop", "running")
    assert row["access"] == [{"label": "Shop", "url": f"http://localhost:{port}/index.html"}]
    assert row in site.json("list")
    hint = f"Readiness checks configured. Poll with: amplifier-agent twin check-readiness {twin.id}"
    assert socket.inet_aton(address := twin.launched["container_ip"])
    assert twin.launched == row | {"name": twin.id, "container_ip": address, "info": [hint]}
    assert twin('printf %s "$SHOP_KEY" "${ABSENT_KEY-}${OTHER-}"; test ! -e /pwned') == key
    assert twin("stat -c %a /etc/shop/conf") == "600\n"
    assert twin("cat /opt/dtu/profile.yaml") == (site.project / "profile.yaml").read_text()

    wait_for(lambda: twin.run(": < /dev/tcp/127.0.0.1/9000").returncode == 0)
    assert fetch(row["access"][0]["url"]) == "a=b shell\n"
    with pytest.raises(ConnectionRefusedError):  # It would answer if it listened everywhere.
        socket.create_connection(("127.0.0.2", port))
    result = site("check-readiness", twin.id, "--skip-access-check")
    assert result.returncode == 1
    assert json.loads(result.stdout) == {
        "ready": False,
        "message": "1/4 checks passed",
        "checks": {
            "port": {"passed": True},
            "health": {"passed": False, "message": "'ok' is false, not true"},
            "page": {"passed": False, "message": "HTTP 404"},
            "stocked": {"passed": False, "message": "exit code 3: empty"},
        },
    }

    (site.project / "profile.yaml").unlink()
    access = {"verified": True, "message": "all access ports verified"}
    access["ports"] = {str(port): {"passed": True}}
    assert site.json("update", twin.id, "--var", "WORD=fresh") == {
        "id": twin.id,
        "profile": "shop",
        "status": "updated",
        "pypi_refreshed": False,
        "cmds_run": 2,
        "readiness": {"ready": True, "message": "all checks passed", "access": access},
    }
    assert fetch(f"http://localhost:{port}/stock") == "fresh\n"

    private = site.write("private/file", "the host's")
    twin(f"ln -s {private.parent} /srv/link; mkdir -p shut/in; chown -R 5 shut; chmod 0 shut")
    assert site.json("destroy", twin.id) == {"id": twin.id, "destroyed": True}
    site.assert_nothing_is_left(twin.id)
    assert private.read_text() == "the host's"
    socket.create_server(("127.0.0.1", port)).close()


def test_a_port_that_does_not_answer_is_not_ready_and_a_name_is_taken_once(site):
    port = free_port()
    text = f"access: {{ports: [{{host: {port}, container: 9, verify_timeout: 0, bind: 0.0.0.0}}]}}"
    twin = site.launch(text, "--name", "only-one")

    assert "already exists" in site.error("launch", site.profile(), "--name", "only-one")
    assert "no `update` block" in site.error("update", twin.id)
    socket.create_connection(("127.0.0.2", port)).close()
    result = site("check-readiness", twin.id)
    report = json.loads(result.stdout)
    assert (result.returncode, report["ready"], report["access"]["verified"]) == (1, False, False)
    assert site.json("check-readiness", twin.id, "--skip-access-check") == {
        "ready": None,
        "message": "profile has no readiness checks",
    }


@pytest.mark.parametrize("external", [True, False])
def test_the_network_reaches_only_what_the_profile_allows(site, external):
    need_root()
    text = f"""
        passthrough: {{allow_external: {external}}}
        provision: {{setup_cmds: ["echo ${{NAMED}} > url"]}}
        update: {{cmds: ["curl -sSf ${{LATER}}/x"]}}
    """
    folder = site.project
    with serving(folder) as named, serving(folder) as other, serving(folder, ELSEWHERE) as far:
        twin = site.launch(text, NAMED=f"http://localhost:{named.server_port}")
        url = twin("cat url").strip()

        def reaches(url):
            return twin.run(f"curl -sSf -m 20 {url}/x").returncode == 0

        assert reaches(url)
        assert not reaches(f"{url.rpartition(':')[0]}:{other.server_port}")
        assert not reaches(other.url)
        assert reaches(far.url) == external
        result = site.json("update", twin.id, f"--var=LATER={other.url}", "--skip-readiness")
        assert result["cmds_run"] == 1 and "readiness" not in result


def test_a_failed_launch_shows_no_secret_and_leaves_nothing(site):
    port = free_port()
    profile = site.profile(f"""
        passthrough: {{services: [{{name: a, key_env: PASSED}}]}}
        access: {{ports: [{{host: {port}, container: 80}}]}}
        url_rewrites: {{rules: [{{match: a.test, target: "http://b.test"}}]}}
        provision:
          setup_cmds:
            - setsid sleep 500 > /dev/null 2>&1 &
            - echo out ${{TOKEN}} $PASSED ${{URL}}; echo oops >&2; exit 4
            - echo never
    """)
    variables = "--var=TOKEN=hunter2", "--var=URL=http://me:hunter3@a.test/x"

    error = site.error("launch", profile, "--name=broken", *variables, env={"PASSED": "hunter4"})

    assert "Error: Command failed (exit code 4): echo out ${TOKEN}" in error
    assert "out [key hidden] [key hidden] http://[key hidden]@a.test/x\nstderr:\noops" in error
    assert "hunter" not in error and "never" not in error
    site.assert_nothing_is_left("broken")
    socket.create_server(("127.0.0.1", port)).close()


@pytest.mark.parametrize(("login", "code"), [("PATH=/opt/app/bin", 3), ("cat > /dev/null", 1)])
def test_a_login_file_cannot_make_a_failing_command_pass(site, login, code):
    commands = [f"echo '{login}' > /etc/profile.d/zz.sh", "exit 3"]
    profile = site.profile(f"provision: {{setup_cmds: {json.dumps(commands)}}}")
    assert f"Command failed (exit code {code}): exit 3" in site.error("launch", profile)


def test_a_port_in_use_fails_the_launch(site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        profile = site.profile(f"access: {{ports: [{{host: {port}, container: 80}}]}}")
        assert "in use" in site.error("launch", profile, "--name=crowded")
    site.assert_nothing_is_left("crowded")


@pytest.mark.parametrize(
    ("number", "step"),
    [(signal.SIGINT, "[1/1]"), (signal.SIGTERM, "Creating"), (signal.SIGKILL, "Creating")],
)
def test_a_launch_that_is_cut_short(site, number, step):
    child = site.start("launch", site.profile("provision: {setup_cmds: [sleep 500]}"), "--name=cut")
    assert any(line.startswith(step) for line in child.stderr)
    assert site.json("status", "cut")["status"] == "starting"
    early = site("check-readiness", "cut")
    assert (early.returncode, json.loads(early.stdout)["ready"]) == (1, False)

    child.send_signal(number)

    assert child.wait(120) == (-number if number == signal.SIGKILL else 128 + number)
    if number == signal.SIGKILL:
        assert [row["status"] for row in site.json("list") if row["id"] == "cut"] == ["failed"]
        late = site("check-readiness", "cut")
        assert late.returncode == 2 and "interrupted" in json.loads(late.stderr)["error"]
        assert "interrupted" in site.error("update", "cut")
        site.json("destroy", "cut")
    site.assert_nothing_is_left("cut")


def test_a_twin_that_has_stopped_is_listed_and_can_be_destroyed(site):
    twin = site.launch()
    if site.kind == "incus":
        site.world.incus("stop", "--force", twin.id)
    for pid in site.processes():  # As a reboot would.
        os.kill(pid, signal.SIGKILL)

    wait_for(lambda: site.json("status", twin.id)["status"] == "stopped")
    assert "not running" in site.error("exec", twin.id, "true")
    site.json("destroy", twin.id)
    site.assert_nothing_is_left(twin.id)


def test_a_name_is_announced_while_the_twin_lives(site):
    env = site.world.avahi_env
    text = (
        f"access: {{hostname: unused, ports: [{{host: {(port := free_port())}, container: 80}}]}}"
    )

    twin = site.launch(text, "--hostname", "shop", env=env)

    for row in (twin.launched, site.json("status", twin.id)):
        assert row["hostname"] == "shop.local"
        assert row["access"][0]["mdns_url"] == f"http://shop.local:{port}/"
    site.json("destroy", twin.id)
    site.assert_nothing_is_left(twin.id)
