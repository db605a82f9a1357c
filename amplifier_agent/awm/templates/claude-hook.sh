#!/bin/sh
# Passes Claude Code's event on stdin to awm, and awm's answer back.
# {{find-awm}}

cd "$(dirname "$0")/../.." || exit 1
run_awm hook "{{hook}}"
