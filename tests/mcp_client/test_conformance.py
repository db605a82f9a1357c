"""The official conformance suite's client scenarios. docs/contributing.md lists those left out."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.program import ROOT

NODE = ROOT / ".build/tools/node22/bin/node"
SUITE = ROOT / ".build/tools/mcp-conformance/node_modules/.bin/conformance"
SCENARIOS = """
initialize tools_call sse-retry request-metadata http-standard-headers http-custom-headers
http-invalid-tool-headers json-schema-ref-no-deref
auth/metadata-default auth/metadata-var1 auth/metadata-var2 auth/metadata-var3 auth/basic-cimd
auth/scope-from-www-authenticate auth/scope-from-scopes-supported auth/scope-omitted-when-undefined
auth/scope-step-up auth/scope-retry-limit auth/token-endpoint-auth-basic
auth/token-endpoint-auth-post auth/token-endpoint-auth-none auth/pre-registration
auth/2025-03-26-oauth-metadata-backcompat auth/2025-03-26-oauth-endpoint-fallback
auth/resource-mismatch auth/offline-access-scope auth/offline-access-not-supported
auth/authorization-server-migration auth/iss-supported auth/iss-not-advertised
auth/iss-supported-missing auth/iss-wrong-issuer auth/iss-unexpected auth/iss-normalized
auth/metadata-issuer-mismatch
"""


def conformance(*arguments):
    if not (NODE.exists() and SUITE.exists()):
        pytest.skip("the MCP conformance suite is not installed; .ci/setup shows how to get it")
    options = {"cwd": ROOT, "env": {"PATH": os.defpath}, "stdin": subprocess.DEVNULL}
    return subprocess.run([NODE, SUITE, *arguments], capture_output=True, text=True, **options)


@pytest.mark.parametrize("scenario", SCENARIOS.split())
def test_scenario(scenario):
    client = f"{sys.executable} -m tests.mcp_client.conformance_client"

    ran = conformance("client", "--command", client, "--scenario", scenario, "--timeout", "100000")

    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_the_docs_name_every_other_scenario():
    listing = conformance("list").stdout.partition("Client scenarios")[2].partition("\n\n")[0]
    others = set(re.findall(r"- (\S+) \[", listing)) - set(SCENARIOS.split())
    docs = (ROOT / "docs/contributing.md").read_text()

    assert others and [name for name in others if f"`{name}`" not in docs] == []
