#!/usr/bin/env bash
# For the tests of `code`: a terminal emulator, and Harbor's validator, which needs Python 3.12.
set -euo pipefail
# shellcheck source=/dev/null
source .ci/lib.sh

apt_install tmux
conda_install python3.12 python=3.12
prefix="$(realpath .build)/harbor"
if [ ! -e "$prefix/.complete" ]; then
    rm -rf "$prefix"
    .build/tools/python3.12/bin/python -m venv "$prefix"
    "$prefix/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile harbor==0.26.0
    touch "$prefix/.complete"
fi
