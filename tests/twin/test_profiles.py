"""What a profile and the command line may say, and how mistakes are reported."""

import json
import sys

import pytest

from amplifier_agent.cli.twin import progress
from amplifier_agent.core.user_yaml import MAX_BYTES
from amplifier_agent.twin import profiles
from amplifier_agent.twin.documents import MAX_TEXT, YamlFile
from amplifier_agent.twin.incus.client import image_name
from amplifier_agent.twin.profiles.reading import read_profile
from amplifier_agent.twin.variables import host_ports, with_host_address
from tests.support.caps import capped
from tests.support.program import ROOT, need, wait_for

BASE = "base: {image: host}\n"


def read(text, backend=None, **variables):
    warnings = []
    root = YamlFile.parse("p.yaml", text if isinstance(text, bytes) else text.encode())
    return read_profile(root.root(variables, warnings.append), "p", "/", backend), warnings


def rule(fields):
    return f"url_rewrites: {{rules: [{{{fields}}}]}}"


def package(fields):
    return f"pypi_overrides: {{packages: [{{name: a, {fields}}}]}}"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("provision: [", "line 2"),
        ("base: {}", "'base' was already set on line 1"),
        ("provision: echo", "line 2: provision must be a mapping"),
        ("provision:\n  setup_cmds: echo", "line 3: provision.setup_cmds must be a list"),
        (
            "provision:\n  setup_cmds:\n  - a\n  - echo a: b",
            "line 5: provision.setup_cmds[1] must be",
        ),
        ("limits: {memory: 512}", "must be a size such as 512M or 2G, and at least 16 MiB"),
        ('provision: {setup_cmds: ["a\\0"]}', "contains a NUL"),
        ("provision: {files: [{src: absent, dest: /a}]}", "files[0].src does not exist"),
        ("provision: {files: [{src: ., dest: /a}]}", "recursive: true"),
        ("provision: {files: [{src: ., dest: /a, mode: 999}]}", "mode must be in octal"),
        ("access: {ports: [{host: 70000, container: 1}]}", "host must be a whole number"),
        ("access: {ports: [{host: 1}]}", "container is required"),
        ("access: {ports: [{host: '${P}', container: 1}]}", "Pass --var P="),
        ("access: {ports: [&a {host: 1, container: 1}, *a]}", "a second time"),
        ("access: {ports: [{host: 1, container: 1, bind: all}]}", "bind must be an IPv4"),
        ("access: {hostname: -x}", "must be a host name"),
        ("passthrough: {allow_external: never}", "must be true or false"),
        ("passthrough: {services: [{name: a, key_env: A;B}]}", "name of an environment variable"),
        ("readiness: [{name: a}]", "exactly one of http, tcp, command"),
        ("readiness: [{name: a, command: a, tcp: {port: 1}}]", "exactly one of"),
        ("readiness: [&a {name: a, command: a}, *a]", "an earlier check"),
        ("update: {cmds: {a: b}}", "update.cmds must be a list"),
        (rule("match: a.test, target: a.test/x"), "target must be an http"),
        (rule("match: a.test, target: 'http://a.test:x'"), "target must be an http"),
        (rule("match: a.test, target: 'http://a$.test'"), "target must be an http"),
        (rule("match: 'https://a.test', target: 'http://b'"), "with no scheme"),
        (rule("match: a, target: 'http://b', match_mode: exact"), "prefix or boundary"),
        (package("wheel_path: none/*.whl"), "matches no file"),
        (package("wheel_var: W"), "Pass --var W="),
        (package("wheel_from_git: {repo: '${R}'}"), "Pass --var R="),
        (package("wheel_from_git: {repo: r, token_var: T}"), "Pass --var T="),
        (package("wheel_from_git: {repo: r, ref: --force}"), "must be a branch"),
        ("mock_services: [{source: '${S}'}]", "Pass --var S="),
        ("mock_services: [{source: .}]", "source has no digital-twin-mock.yaml"),
    ],
)
def test_a_wrong_profile_is_refused_with_its_place_before_anything_exists(program, text, said):
    result = program("twin", "launch", program.write("p.yaml", BASE + text))

    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("Error: ") and "p.yaml, line " in result.stderr
    assert said in result.stderr
    assert not program.agent_home.exists()


@pytest.mark.parametrize(
    "text",
    [
        BASE + "#" * MAX_BYTES,
        BASE + f"provision: {{setup_cmds: [&a {'x' * 4096}{', *a' * (MAX_TEXT // 4096)}]}}",
    ],
    ids=["size", "aliases"],
)
def test_a_profile_past_a_limit_is_refused(program, text):
    result = program("twin", "launch", program.write("p.yaml", text), preexec_fn=capped())
    assert result.returncode == 1 and "the limit of" in result.stderr


@pytest.mark.parametrize(
    ("args", "status", "said"),
    [
        (["launch", "absent"], 1, "Error: Profile not found: absent"),
        (["launch", "host", "--var", "s3cret"], 1, "Error: Invalid --var (number 1)"),
        (["launch", "host", "--name", "../up"], 1, "cannot name a twin"),
        (["launch", "host", "--name", "x" * 64], 1, "at most 63"),
        (["launch", "host", "--hostname", "a b"], 1, "is not a host name"),
        (["launch", "debian", "--backend", "incus"], 1, "Error: Incus is not installed.\nInstall"),
        (["launch", "debian"], 1, "REGISTRY_MIRROR is not a plain web address"),
        (["launch", "image:Debian:12"], 1, "names no container image (docker://Debian:12)"),
        (["launch", "image:./absent"], 1, "names no root file system or image"),
        (["images", "--pull", "a b"], 1, "a b names no container image"),
        (["images", "--pull", "a", "--prune"], 2, "not allowed with"),
        (["status", "absent"], 1, "Error: Environment not found: absent\n"),
        (["launch", "user-sim"], 1, "one of: amplifier-user-sim, debian, host, offline, web-demo"),
        (["destroy", ".."], 1, "Error: Environment not found: ..\n"),
        (["check-readiness", "absent"], 2, '{"error": "Environment not found: absent"}'),
        (["exec", "a", "ls", "--version"], 2, "No such option"),
        (["exec", "--visual-id", "$(x)", "a"], 2, "at most 40"),
        (["exec", "--visual-id", "x" * 41, "a"], 2, "at most 40"),
        (["exec", "--timeout", "soon", "a"], 2, "number of seconds"),
        (["file-push", "a", "b"], 2, "required"),
        (["file-push", "a", "b", ""], 2, "cannot be empty"),
        (["file-pull", "-r", "a", "", "b"], 2, "cannot be empty"),
        ([], 2, "required"),
    ],
)
def test_a_wrong_command_line(program, args, status, said):
    (program.project / "python3").symlink_to(sys.executable)  # PATH then has no `incus`.
    result = program(*args, called_as="amplifier-digital-twin", env={"PATH": program.project})

    assert (result.returncode, result.stdout) == (status, "")
    assert said in result.stderr and "s3cret" not in result.stderr
    assert list(program.agent_home.glob("state/twins/*")) == []


def test_an_incus_daemon_that_is_down_is_named_but_does_not_hinder_list(program):
    need("incus")
    program.env["INCUS_DIR"] = program.project

    launch, listing = program("twin", "launch", "debian"), program("twin", "list")

    assert launch.returncode == 1 and "daemon cannot be reached" in launch.stderr
    assert (listing.returncode, json.loads(listing.stdout)) == (0, [])


def test_a_file_as_people_save_it_reads_the_same():
    text = (
        BASE
        + "passthrough:\n  allow_external: false\nprovision:\n  setup_cmds:\n  - |\n    a\n    b\n"
    )
    clean = read(text)
    assert clean[0].setup[0].text == "a\nb\n" and not clean[0].external

    for encoding in ("utf-8-sig", "utf-16"):
        assert read(text.replace("\n", "\r\n").encode(encoding)) == clean
    for word in ("False", "NO", '"false"'):
        assert read(text.replace("false", word)) == clean


def test_values_are_read_as_typed_and_substituted_once():
    text = "name: 3.10\nbase: {image: tester, config: {'${A}': '${A} ${C}', n: 2, flag: True}}"
    profile, _ = read(text, A="${B}", B="never")
    assert (profile.name, profile.config) == (
        "3.10",
        {"${A}": "${B} ${C}", "n": "2", "flag": "true"},
    )


def test_warnings_name_their_place():
    rules = """Provison: {}
url_rewrites:
  rules:
    - {match: g.test/a/b, target: "http://a"}
    - {match: g.test/a/b/c, target: "${GONE}/a"}
"""
    profile, warnings = read(BASE + rules)

    assert profile.rewrites.rules == []
    assert [warning.partition(". ")[0] for warning in warnings] == [
        "Warning: p.yaml, line 2: Provison is unknown and ignored",
        "Warning: p.yaml, line 5: url_rewrites.rules[0].match also matches names such as "
        "/a/b-other",
        "Warning: p.yaml, line 5: url_rewrites.rules[0].match is a prefix of the rule for /a/b/c",
        "Warning: p.yaml, line 6: url_rewrites.rules[1].target needs --var GONE=VALUE, so all "
        "rewrites are off.",
    ]
    assert warnings[0].endswith("The nearest key is provision.")


@pytest.mark.parametrize(
    ("image", "flag", "backend", "used"),
    [
        ("host", None, "namespaces", "host"),
        ("Host", None, "namespaces", "host"),
        ("./usr", None, "namespaces", "/usr"),
        ("usr", "namespaces", "namespaces", "/usr"),
        ("host", "incus", "incus", "host"),
        ("debian:12", None, "incus", "images:debian/12"),
        ("images:alpine/edge", None, "incus", "images:alpine/edge"),
        ("local:mine", None, "incus", "local:mine"),
    ],
)
def test_the_image_chooses_the_backend(image, flag, backend, used):
    profile, _ = read(f"base: {{image: '{image}'}}", flag)
    assert (profile.backend, image_name(profile.image)) == (backend, used)


@pytest.mark.parametrize(
    ("image", "flag", "has_incus", "used"),
    [
        ("debian:12", None, False, "docker.io/library/debian:12"),
        ("debian:12", "namespaces", True, "docker.io/library/debian:12"),
        ("docker://debian", None, True, "docker.io/library/debian:latest"),
        ("registry.example/app:1", None, True, "registry.example/app:1"),
        ("images:debian", None, False, "images:debian"),
        ("debian:12", "incus", False, "debian:12"),
    ],
)
def test_when_a_name_is_a_container_image(image, flag, has_incus, used):
    root = YamlFile.parse("p.yaml", f"base: {{image: '{image}'}}".encode()).root({}, print)
    profile = read_profile(root, "p", "/", flag, has_incus)
    backend = "incus" if isinstance(profile.image, str) else "namespaces"
    assert (str(profile.image), profile.backend) == (used, backend)


@pytest.mark.parametrize(
    ("value", "text", "inside", "ports"),
    [
        ("http://localhost:3000/localhost", "${V}", "http://H:3000/localhost", {3000}),
        ("https://me:pw@127.0.0.1/a", "${V}", "https://me:pw@H/a", {443}),
        ("localhost", "http://${V}:81 http://localhost:82", "H", {81}),
        ("localhost", "ssh ${V}", "H", {0}),
        ("localhost", "unused", "H", set()),
        ("localhost.test 127.0.0.10 my-localhost", "${V}", None, set()),
    ],
)
def test_localhost_in_a_variable_means_the_host(value, text, inside, ports):
    assert with_host_address({"V": value}, "H") == {"V": inside or value}
    assert host_ports([text], {"V": value}) == ports


def test_the_built_in_profiles_and_the_documented_ones_are_sound():
    folder = ROOT / "amplifier_agent/twin/profiles"
    assert sorted(path.stem for path in folder.glob("*.yaml")) == sorted(profiles.BUILT_IN)
    for name in profiles.BUILT_IN:
        assert read(profiles.find(name)[0].data, REPO="a.test/b", FORK="http://c.test")[1] == []
    example = (ROOT / "docs/twin.md").read_text().partition("```yaml\n")[2].partition("```")[0]
    profile, warnings = read(example, MIRROR="http://localhost:3000")
    assert profile.rewrites.rules and not warnings


def test_a_long_step_shows_that_it_is_alive(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_SILENT_SECONDS", 0.02)
    with progress.showing_progress() as report:
        report("Waiting\x1b[2J")
        assert "Waiting\\x1b[2J\n" in capsys.readouterr().err
        wait_for(lambda: "still working" in capsys.readouterr().err)
