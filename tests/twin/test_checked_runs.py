"""`code --twin`, on each backend."""

import pytest

from tests.checks.desk import Desk, shell, snapshot
from tests.support.model import ScriptedModel, calls

SLOW_SERVICE = """
provision:
  setup_cmds: ["(sleep 1; echo served >/tmp/ready) >/dev/null 2>&1 &"]
readiness:
  - {name: up, command: test -e /tmp/ready}
passthrough:
  services: [{name: shop, key_env: SHOP_TOKEN}]
"""
FAKED_WORLD = """
passthrough: {allow_external: false}
mock_services: [{source: mock}]
url_rewrites:
  rules: [{match: code.test/shop, target: "http://localhost:9000"}]
provision:
  setup_cmds: ["cd /tmp; echo rewritten >page; python3 -m http.server 9000 >/dev/null 2>&1 &"]
readiness:
  - {name: pages, tcp: {port: 9000}}
"""
MOCK = """
name: pay
domains: [pay.test]
runtime: {command: python3 -m http.server --bind 127.0.0.1 $PORT}
"""


@pytest.fixture
def desk(site):
    with ScriptedModel() as model:
        desk = Desk(site.program, model, site.user)
        desk.write("src/a.txt", "old\n"), desk.write("gone", ""), desk.write(".git/HEAD", "x")
        yield desk


def test_a_twin_launched_for_the_run_is_awaited_used_and_destroyed(site, desk):
    profile = site.profile(SLOW_SERVICE, site.program.home / "profile.yaml")

    result = desk.code(
        calls("edit_file", file_path="src/a.txt", old_string="old", new_string="new"),
        shell("cat /tmp/ready; echo $SHOP_TOKEN; pwd; rm gone; ln -s /etc link; echo y >.git/HEAD"),
        calls("grep", pattern="new"),
        flags=["--twin", profile],
        check="grep new src/a.txt",
        env={"SHOP_TOKEN": "passed"},
    )

    assert result.returncode == 0, result.stderr
    assert result.results[1].split("\n") == ["served", "passed", str(desk.project)]
    assert "src/a.txt" in result.results[2]
    files = snapshot(desk.project)
    assert (files["src/a.txt"][1], files["link"], files[".git/HEAD"][1]) == (b"new\n", "/etc", b"x")
    assert "gone" not in files
    site.assert_nothing_is_left("")


def test_a_twin_named_by_id_is_left_running_and_starts_each_run_clean(site, desk):
    twin = site.launch()
    before = snapshot(desk.project)
    flags = f"--twin {twin.id} --check-rounds 0"

    failed = desk.code(shell("touch stale; touch /tmp/trace"), flags=flags, check="false")
    assert (failed.returncode, snapshot(desk.project)) == (3, before)
    steps = shell("chmod +x gone; ln gone hard"), calls("glob", pattern="**/*.txt")
    passed = desk.code(*steps, flags=flags, check="test ! -e stale")

    assert (passed.returncode, passed.results[1]) == (0, "src/a.txt"), passed.stderr
    assert snapshot(desk.project) == before | dict.fromkeys(("gone", "hard"), (0o755, b""))
    assert twin("ls /tmp/trace") == "/tmp/trace\n"


def test_a_twins_own_files_at_the_projects_path_are_not_replaced(site, desk):
    twin = site.launch()
    twin(f"mkdir -p {desk.project}; echo own >{desk.project}/file")

    result = desk.code(flags=["--twin", twin.id])

    assert (result.returncode, desk.model.requests) == (1, [])
    assert twin(f"cat {desk.project}/file") == "own\n"


def test_tools_and_checks_reach_a_profiles_mocks_and_rewritten_urls(site, desk):
    desk.write("mock/digital-twin-mock.yaml", MOCK), desk.write("mock/page", "mocked\n")

    result = desk.code(
        shell("curl -fsS https://pay.test/page https://code.test/shop/page >got"),
        flags=["--twin", site.profile(FAKED_WORLD)],
        check="curl -fsS https://pay.test/page",
    )

    assert result.returncode == 0, result.stderr
    assert (desk.project / "got").read_text() == "mocked\nrewritten\n"
    site.assert_nothing_is_left("")
