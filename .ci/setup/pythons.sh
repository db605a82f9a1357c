#!/usr/bin/env bash
# The newest Python, and the newest patch release of each version since 3.9, which must be refused.
set -euo pipefail
# shellcheck source=/dev/null
source .ci/lib.sh

conda_install python-newest python
newest=$(.build/tools/python-newest/bin/python3 -c 'import sys; print(sys.version_info.minor)')
for minor in $(seq 9 "$newest"); do
    conda_install "python3.$minor" "python=3.$minor"
done
