#!/usr/bin/env bash
# For the tests against a real model server: Ollama, a small model, and openssl for a private CA.
set -euo pipefail
# shellcheck source=/dev/null
source .ci/lib.sh

apt_install openssl
# Both come as they do for the demo, which proves that it needs no conda.
python3 -m tests.real_model.downloads
