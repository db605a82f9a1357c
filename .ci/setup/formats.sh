#!/usr/bin/env bash
# For the tests of stored sessions, which observe system calls and kill the program at one.
set -euo pipefail
# shellcheck source=/dev/null
source .ci/lib.sh

apt_install strace
