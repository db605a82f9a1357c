#!/usr/bin/env bash
# For the tests of awm: git, and a linter for the hooks that it installs.
set -euo pipefail
# shellcheck source=/dev/null
source .ci/lib.sh

apt_install git procps
conda_install linters actionlint shellcheck
