"""A certificate authority for one twin. It signs once, and its key is then deleted."""

import ipaddress
import os
from collections.abc import Iterable

from amplifier_agent.twin.host_commands import run_on_host
from amplifier_agent.twin.records import Env, TwinRecord

CA_CERTIFICATE, CERTIFICATE, KEY = "ca.crt", "proxy.crt", "proxy.key"

_CONFIG = """
[req]
distinguished_name = name
[name]
[authority]
basicConstraints = critical, CA:TRUE, pathlen:0
keyUsage = critical, keyCertSign
subjectKeyIdentifier = hash
[server]
basicConstraints = CA:FALSE
keyUsage = critical, digitalSignature
extendedKeyUsage = serverAuth
subjectKeyIdentifier = hash
authorityKeyIdentifier = keyid
subjectAltName = @hosts
[hosts]
"""


def issue(record: TwinRecord, hosts: Iterable[str], env: Env) -> None:
    """Write the three files to the twin's folder. One certificate names all the hosts."""
    with open(record.path("openssl.cnf"), "w") as config:
        config.write(_CONFIG)
        config.writelines(f"{_kind(host)}.{n} = {host}\n" for n, host in enumerate(sorted(hosts)))
    signed, serial = "-sha256 -days 3650", os.urandom(15).hex()
    steps = [
        "ecparam -name prime256v1 -genkey -noout -out ca.key",
        f"ecparam -name prime256v1 -genkey -noout -out {KEY}",
        f"req -new -x509 -key ca.key -subj /O=twin/CN={record.id} {signed}"
        f" -config openssl.cnf -extensions authority -out {CA_CERTIFICATE}",
        f"req -new -key {KEY} -subj /O=twin-proxy -config openssl.cnf -out proxy.csr",
        f"x509 -req -in proxy.csr -CA {CA_CERTIFICATE} -CAkey ca.key -set_serial 0x{serial}"
        f" {signed} -extfile openssl.cnf -extensions server -out {CERTIFICATE}",
    ]
    for step in steps:
        failure, argv = "Could not create the twin's certificates", ["openssl", *step.split()]
        run_on_host(failure, argv, env, 60, cwd=record.folder, supervise=False)
    os.unlink(record.path("ca.key"))


def _kind(host: str) -> str:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return "DNS"
    return "IP"
