#!/usr/bin/env bash
# For the tests of `acp`: the protocol's official Python SDK, and its schema from the TypeScript SDK.
set -euo pipefail
# shellcheck source=/dev/null
source .ci/lib.sh

conda_install node22 nodejs=22
prefix="$(realpath .build)/tools/acp"
if [ ! -e "$prefix/.complete" ]; then
    rm -rf "$prefix"
    python3 -m venv "$prefix/python"
    "$prefix/python/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile \
        agent-client-protocol==1.1.0
    PATH="$PWD/.build/tools/node22/bin:$PATH" npm install --silent --ignore-scripts \
        --prefix "$prefix" official-sdk@npm:@agentclientprotocol/sdk@2.12.1 acpx@0.19.1
    touch "$prefix/.complete"
fi
