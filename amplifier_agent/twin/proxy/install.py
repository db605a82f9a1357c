"""Setting up a twin's proxy, if its profile needs one."""

from typing import Any
from urllib.parse import unquote, urlsplit

from amplifier_agent.twin import daemons
from amplifier_agent.twin.builds import basic_auth
from amplifier_agent.twin.machine import Machine
from amplifier_agent.twin.profiles.model import Profile, Rewrites
from amplifier_agent.twin.proxy import certificates
from amplifier_agent.twin.proxy.routes import Routes
from amplifier_agent.twin.twins import Report

PROXY_PORT, INDEX_PORT = 8080, 8081

# The copy among the local CAs keeps ours in the bundle when the system regenerates it.
_TRUST = """
umask 022
mkdir -p /opt/dtu /etc/ssl/certs
cat > /opt/dtu/ca.crt
for folder in /usr/local/share/ca-certificates /etc/pki/ca-trust/source/anchors; do
    mkdir -p $folder && cp /opt/dtu/ca.crt $folder/dtu.crt || true
done
for bundle in /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/certs/ca-certificates.crt; do
    [ ! -e $bundle ] || break
done
cat /opt/dtu/ca.crt >> $bundle
printf %s $bundle
"""


def install_proxy(
    machine: Machine, profile: Profile, mocks: list[dict[str, Any]], report: Report
) -> dict[str, str]:
    """Returns the variables that point the twin's programs at the proxy."""
    rewrites, packages = profile.rewrites, [package.name for package in profile.packages]
    domains = {domain: mock["host_port"] for mock in reversed(mocks) for domain in mock["domains"]}
    if not (hosts := Routes(domains, rewrites.rules, packages).hosts):
        return {}
    report("Starting the proxy")
    for port in profile.ports:
        if port["container"] == PROXY_PORT or (packages and port["container"] == INDEX_PORT):
            report(f"Warning: the proxy uses port {port['container']} in the twin.")
    certificates.issue(machine.record, hosts, machine.env)
    with open(machine.record.path(certificates.CA_CERTIFICATE), "rb") as file:
        bundle = machine.script("install the twin's CA certificate", _TRUST, stdin=file.read())
    config = {
        "ports": [PROXY_PORT, INDEX_PORT],
        "identity": [machine.record.path(n) for n in (certificates.CERTIFICATE, certificates.KEY)],
        "mocks": domains,
        "rules": rewrites.rules,
        "logins": {rule.target: _login(rewrites, rule.target) for rule in rewrites.rules},
        "packages": packages,
    }
    daemons.start_helper(machine.record, "twin.proxy.server", machine.env, config)
    return _exports(bundle, rewrites.uv_fast_path, bool(packages))


def _login(rewrites: Rewrites, target: str) -> str:
    if rewrites.token:
        return basic_auth(rewrites.username, rewrites.token)
    url = urlsplit(target)
    return basic_auth(unquote(url.username), unquote(url.password or "")) if url.username else ""


def _exports(bundle: str, uv_fast_path: bool, with_index: bool) -> dict[str, str]:
    proxy, index = f"http://localhost:{PROXY_PORT}", f"http://localhost:{INDEX_PORT}/simple/"
    exports = {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": "localhost,127.0.0.1,::1"}
    exports |= {name.lower(): value for name, value in exports.items()}
    exports |= {"SSL_CERT_FILE": bundle, "REQUESTS_CA_BUNDLE": bundle, "UV_NATIVE_TLS": "true"}
    exports["NODE_EXTRA_CA_CERTS"] = "/opt/dtu/ca.crt"
    if not uv_fast_path:
        exports["UV_NO_GITHUB_FAST_PATH"] = "true"
    if with_index:
        exports |= {"PIP_EXTRA_INDEX_URL": index, "UV_EXTRA_INDEX_URL": index}
    return exports
