#!/bin/sh
# Passes Codex's event on stdin to awm, and awm's answer back.
cd "$(dirname "$0")/../.." || exit 1
# shellcheck source=/dev/null
. .codex/hooks/awm-common.sh
run_awm hook "{{hook}}"
