#!/usr/bin/env bash
# For the tests of grep and glob, which are compared with git and run with and without ripgrep.
# Debian's ripgrep and the newest one have different regex engines, so both are tested.
set -euo pipefail
# shellcheck source=/dev/null
source .ci/lib.sh

apt_install git procps ripgrep
conda_install ripgrep-newest ripgrep
