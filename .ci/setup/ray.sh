#!/usr/bin/env bash
# For the tests of `batch --engine ray`: Ray, and the tools that give its cluster a private network.
set -euo pipefail
# shellcheck source=/dev/null
source .ci/lib.sh

apt_install git iproute2 procps util-linux
# Not a `bin` folder of its own in tools/, where tests would find this Python in place of another.
prefix="$(realpath .build)/tools/ray/venv"
if [ ! -e "$prefix/.complete" ]; then
    rm -rf "$prefix"
    python3 -m venv "$prefix"
    "$prefix/bin/pip" install --quiet --disable-pip-version-check --no-compile 'ray==2.61.0'
    touch "$prefix/.complete"
fi
