#!/usr/bin/env bash
# For the tests of the MCP client: the official conformance suite, which needs Node 22.
set -euo pipefail
# shellcheck source=/dev/null
source .ci/lib.sh

conda_install node22 nodejs=22
prefix="$(realpath .build)/tools/mcp-conformance"
if [ ! -e "$prefix/.complete" ]; then
    PATH="$PWD/.build/tools/node22/bin:$PATH" npm install --silent --ignore-scripts \
        --prefix "$prefix" @modelcontextprotocol/conformance@0.2.0-alpha.12
    touch "$prefix/.complete"
fi
