"""Validating a profile, key by key. Nothing is created here."""

import ipaddress
import os
from typing import Any

from amplifier_agent.twin.documents import YamlNode
from amplifier_agent.twin.images import names
from amplifier_agent.twin.limits import MAX_PROCESSES, MIN_DISK, MIN_MEMORY, MIN_PROCESSES, Limits
from amplifier_agent.twin.mdns import is_valid_name
from amplifier_agent.twin.namespaces.layout import HOST
from amplifier_agent.twin.profiles.model import FileCopy, Profile, SetupCommand, UpdateBlock
from amplifier_agent.twin.profiles.overrides import read_mocks, read_packages, read_rewrites
from amplifier_agent.twin.records import INCUS, NAMESPACES
from amplifier_agent.twin.transfer import TransferOptions, parse_mode

_SECTIONS = "base url_rewrites pypi_overrides passthrough provision access readiness update"
_PORT_KEYS = "host container bind label path verify verify_timeout verify_interval"
_INCUS_REMOTES = ("images:", "local:")
_IMAGE_REMEDY = (
    "Namespaces take `host`, an image's name in lower case such as debian:12, or the path of an "
    "OCI layout, a `docker save` archive, a root file system or its tarball."
)
_MAX_ID = 2**32 - 2
_DAY = 86_400


def read_profile(
    root: YamlNode, stem: str, folder: str, backend: str | None, has_incus: bool = True
) -> Profile:
    root.known_keys("name", "description", "mock_services", "limits", *_SECTIONS.split())
    base = root["base"].known_keys("image", "config")
    passthrough = root["passthrough"].known_keys("allow_external", "services")
    provision = root["provision"].known_keys("files", "setup_cmds")
    access = root["access"].known_keys("hostname", "ports")
    read_update(root)
    backend, image = _read_image(base, folder, backend, has_incus)
    return Profile(
        name=root["name"].text(stem),
        backend=backend,
        image=image,
        config=base["config"].settings(),
        rewrites=read_rewrites(root),
        packages=read_packages(root, folder),
        external=passthrough["allow_external"].boolean(True),
        passed_names=_read_passed_names(passthrough["services"]),
        copies=[_read_copy(entry, folder) for entry in provision["files"].entries()],
        setup=_read_commands(provision["setup_cmds"]),
        hostname=_read_hostname(access["hostname"]) if access else None,
        ports=_read_ports(access["ports"]),
        readiness=_read_checks(root["readiness"]),
        mocks=read_mocks(root),
        limits=_read_limits(root["limits"]),
    )


def read_update(root: YamlNode) -> UpdateBlock | None:
    if not (block := root["update"].known_keys("cmds", "refresh_pypi")):
        return None
    return UpdateBlock(_read_commands(block["cmds"]), block["refresh_pypi"].boolean(False))


def _read_image(
    base: YamlNode, folder: str, backend: str | None, has_incus: bool
) -> tuple[str, str | names.ImageName]:
    node = base["image"]
    image = node.resolved_text().strip()
    is_host, is_path = image.lower() == HOST, names.is_path(image)
    has_prefix = image.startswith((names.REGISTRY_PREFIX, *names.FILE_PREFIXES))
    remote = None if image.startswith(_INCUS_REMOTES) else names.parse_registry_name(image)
    # For Incus, `registry.example/app:1` would be a name that no server has.
    names_registry = remote and ":" in image and image.lower().startswith(f"{remote.host}/")
    fits_namespaces = is_host or is_path or has_prefix or (remote and not has_incus)
    if (backend or (NAMESPACES if fits_namespaces or names_registry else INCUS)) == INCUS:
        if is_path or has_prefix or image.startswith("-"):
            raise node.error("names no Incus image", "Import it with `incus image import`.")
        return INCUS, image
    if base["config"]:
        base["config"].warn("is for Incus, and a namespace twin ignores it.")
    if is_host:
        return NAMESPACES, HOST
    path = names.absolute_path(image, folder)
    if not has_prefix and (is_path or (backend and os.path.exists(path))):
        if os.path.exists(path) and path != "/":
            return NAMESPACES, names.LocalImage(path) if names.holds_image(path) else path
        raise node.error(f"names no root file system or image ({path})", _IMAGE_REMEDY)
    if not (name := names.parse_name(image, folder) if has_prefix else remote):
        raise node.error(f"names no container image ({image})", _IMAGE_REMEDY)
    if not (backend or has_prefix or names_registry):
        node.warn(f"is taken as the container image {name}, as Incus is not installed.")
    return NAMESPACES, name


def _read_limits(block: YamlNode) -> Limits:
    block.known_keys(*Limits._fields)
    processes = block["processes"].number(MIN_PROCESSES, MAX_PROCESSES, 0)
    return Limits(block["memory"].size(MIN_MEMORY), processes, block["disk"].size(MIN_DISK))


def _read_passed_names(services: YamlNode) -> list[str]:
    passed = []
    for service in services.entries():
        service.known_keys("name", "key_env")["name"].text()
        if name := service["key_env"].text(""):
            if not (name.isascii() and name.isidentifier()):
                raise service["key_env"].error("must be the name of an environment variable")
            passed.append(name)
    return passed


def _read_copy(entry: YamlNode, folder: str) -> FileCopy:
    entry.known_keys("src", "dest", "recursive", "create_dirs", "mode", "uid", "gid")
    source = os.path.join(folder, os.path.expanduser(entry["src"].text()))
    try:
        mode = parse_mode(entry["mode"].text()) if entry["mode"] else None
    except ValueError:
        raise entry["mode"].error('must be in octal, such as "0644"') from None
    options = TransferOptions(
        recursive=entry["recursive"].boolean(False),
        create_dirs=entry["create_dirs"].boolean(True),
        mode=mode,
        uid=entry["uid"].number(0, _MAX_ID, 0),
        gid=entry["gid"].number(0, _MAX_ID, 0),
    )
    if not os.path.exists(source):
        raise entry["src"].error(f"does not exist ({source})")
    if os.path.isdir(source) and not options.recursive:
        raise entry["src"].error("is a folder", "Add `recursive: true`.")
    return FileCopy(source, entry["dest"].text(), options)


def _read_commands(commands: YamlNode) -> list[SetupCommand]:
    return [SetupCommand(entry.text(), entry.raw_text()) for entry in commands.entries()]


def _read_hostname(node: YamlNode) -> str:
    if (name := node.text("")) and not is_valid_name(name):
        raise node.error("must be a host name: letters, digits and inner hyphens")
    return name


def _read_ports(entries: YamlNode) -> list[dict[str, Any]]:
    ports: dict[int, dict[str, Any]] = {}
    for entry in entries.entries():
        host = entry.known_keys(*_PORT_KEYS.split())["host"].port()
        if host in ports:
            raise entry["host"].error(f"forwards port {host} a second time")
        try:
            bind = ipaddress.IPv4Address(entry["bind"].text("127.0.0.1"))
        except ValueError:
            raise entry["bind"].error("must be an IPv4 address, or 0.0.0.0 for all") from None
        ports[host] = {
            "host": host,
            "container": entry["container"].port(),
            "bind": str(bind),
            "label": entry["label"].text(f"port {host}"),
            "path": "/" + entry["path"].text("").removeprefix("/"),
            "verify": entry["verify"].boolean(True),
            "verify_timeout": entry["verify_timeout"].number(0, _DAY, 30),
            "verify_interval": entry["verify_interval"].number(0, _DAY, 2),
        }
    return list(ports.values())


def _read_checks(entries: YamlNode) -> list[dict[str, Any]]:
    checks: dict[str, dict[str, Any]] = {}
    for entry in entries.entries():
        name = entry.known_keys("name", "http", "tcp", "command")["name"].text()
        if name in checks:
            raise entry["name"].error("is the name of an earlier check")
        kind = entry.one_of("http", "tcp", "command")
        checks[name] = {"name": name, kind: _read_check(kind, entry[kind])}
    return list(checks.values())


def _read_check(kind: str, node: YamlNode) -> str | dict[str, Any]:
    if kind == "command":
        return node.text()
    if kind == "tcp":
        return {"port": node.known_keys("port")["port"].port()}
    url = node.known_keys("url", "expect_json")["url"].text()
    expected = {name: value.to_json() for name, value in node["expect_json"].pairs()}
    return {"url": url, "expect_json": expected} if expected else {"url": url}
