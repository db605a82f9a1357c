"""The sections of a profile that replace external services: URL rewrites, packages and mocks."""

import glob
import os
import re
from itertools import pairwise
from urllib.parse import urlsplit

from amplifier_agent.twin.documents import YamlNode
from amplifier_agent.twin.profiles.model import Checkout, Mock, Package, Rewrites
from amplifier_agent.twin.proxy.routes import RewriteRule, is_host_name, parse_url

_MODES = ("prefix", "boundary")
_BUILD, _BUILT = "uv run --with maturin maturin build --release", "target/wheels/*.whl"


def read_rewrites(root: YamlNode) -> Rewrites:
    block = root["url_rewrites"]
    block.known_keys("rules", "default_match_mode", "auth", "allow_uv_github_fast_path")
    mode = block["default_match_mode"].choice(_MODES, "prefix")
    entries = block["rules"].entries()
    rules = [_read_rule(entry, mode) for entry in entries]
    _warn_of_loose_prefixes(rules, entries)
    for entry in entries:
        for name in entry["target"].unset_variables():
            entry["target"].warn(f"needs --var {name}=VALUE, so all rewrites are off.")
            rules = []
    auth = block["auth"].known_keys("username", "token_var")
    token_name = auth["token_var"].text("")
    if rules and token_name and not root.variables.get(token_name):
        auth["token_var"].warn(f"needs --var {token_name}=VALUE, so rewrites send no credentials.")
    token = root.variables.get(token_name, "")
    fast_path = block["allow_uv_github_fast_path"].boolean(False)
    return Rewrites(rules, auth["username"].text(""), token, fast_path)


def _read_rule(entry: YamlNode, mode: str) -> RewriteRule:
    entry.known_keys("match", "target", "match_mode")
    host, slash, path = entry["match"].resolved_text().strip().partition("/")
    if not is_host_name(host):
        raise entry["match"].error("must be `host` or `host/path`, with no scheme and no port")
    target = entry["target"].text().strip()
    if not entry["target"].unset_variables() and not _is_web_address(target):
        raise entry["target"].error("must be an http:// or https:// URL with a host")
    at_boundary = entry["match_mode"].choice(_MODES, mode) == "boundary"
    return RewriteRule(host.lower(), slash + path, target, at_boundary)


def _is_web_address(text: str) -> bool:
    try:
        parse_url(text)
        return urlsplit(text).scheme in ("http", "https") and not re.search(r"[^!-~]", text)
    except ValueError:
        return False


def _warn_of_loose_prefixes(rules: list[RewriteRule], entries: list[YamlNode]) -> None:
    advice = "`match_mode: boundary` would stop at the end of the name."
    loose = sorted((r.host, r.path, n) for n, r in enumerate(rules) if r.path and not r.at_boundary)
    for _, path, number in loose:
        if re.fullmatch(r"/[^/]+/[^/]+", path):
            entries[number]["match"].warn(f"also matches names such as {path}-other. {advice}")
    for (host, path, number), (next_host, next_path, _) in pairwise(loose):
        if host == next_host and next_path.startswith(path):
            entries[number]["match"].warn(f"is a prefix of the rule for {next_path}. {advice}")


def read_packages(root: YamlNode, folder: str) -> list[Package]:
    entries = root["pypi_overrides"].known_keys("packages")["packages"].entries()
    return [_read_package(entry, folder) for entry in entries]


def _read_package(entry: YamlNode, folder: str) -> Package:
    kinds = "wheel_path", "wheel_var", "wheel_from_git"
    name = entry.known_keys("name", *kinds)["name"].text()
    node = entry[kind := entry.one_of(*kinds)]
    if kind == "wheel_from_git":
        node.known_keys("repo", "ref", "username", "token_var", "build_cmd", "wheel_glob")
        pattern, build = node["wheel_glob"].text(_BUILT), node["build_cmd"].text(_BUILD)
        return Package(name, pattern, _read_checkout(node), build)
    pattern = _value_named_by(node) if kind == "wheel_var" else node.text()
    start = glob.escape(os.getcwd() if kind == "wheel_var" else folder)
    pattern = os.path.join(start, os.path.expanduser(pattern))
    if not glob.glob(pattern):
        raise node.error(f"matches no file ({pattern})")
    return Package(name, pattern)


def _read_checkout(node: YamlNode) -> Checkout:
    if (ref := node["ref"].text("main")).startswith("-"):
        raise node["ref"].error("must be a branch, a tag or a commit")
    token = _value_named_by(node["token_var"]) if node["token_var"].text("") else ""
    return Checkout(node["repo"].resolved_text(), ref, node["username"].text("git"), token)


def _value_named_by(node: YamlNode) -> str:
    if not (value := node.variables.get(name := node.text())):
        raise node.error(f"needs the variable {name}", f"Pass --var {name}=VALUE.")
    return value


def read_mocks(root: YamlNode) -> list[Mock]:
    mocks = []
    for entry in root["mock_services"].entries():
        source = entry.known_keys("source", "config")["source"]
        settings = {name.upper(): value for name, value in entry["config"].settings().items()}
        if not all(re.fullmatch(r"\w[\w.-]*", name) for name in settings):
            raise entry["config"].error("must have keys that can name environment variables")
        mocks.append(Mock(source.resolved_text(), settings, source))
    return mocks
