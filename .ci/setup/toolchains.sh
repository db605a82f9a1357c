#!/usr/bin/env bash
# The toolchains that are tested inside a sandbox. Debian's, so that any user can run them.
set -euo pipefail
# shellcheck source=/dev/null
source .ci/lib.sh

apt_install cargo gcc golang-go libc6-dev make python3-venv
[ -x /usr/bin/npm ] || apt_install npm
