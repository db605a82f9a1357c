#!/usr/bin/env bash
# For the tests of installing and updating: two linters, and wheels to install from.
set -euo pipefail
# shellcheck source=/dev/null
source .ci/lib.sh

apt_install curl git util-linux
conda_install linters actionlint shellcheck

# The tests give pip, pipx and uv these wheels in place of an index.
wheels=.build/tools/wheels
wanted() { python3 -V && cat .locks/*.txt; } # Some wheels suit one Python only.
if ! wanted | cmp -s - "$wheels/.locks"; then
    download=(python3 -I -m pip download --quiet --dest "$wheels")
    "${download[@]}" --no-deps -r .locks/runtime.txt
    "${download[@]}" -r .locks/build.txt 'flit_core>=3.9,<4' anyio
    wanted >"$wheels/.locks"
fi
