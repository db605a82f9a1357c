#!/usr/bin/env bash
# What the tests of container images need: a registry, two independent image tools, and static
# programs to build images from.
set -euo pipefail
source .ci/lib.sh

export APT_CONFIG="$PWD/.build/apt.conf"
mkdir -p .build
echo 'APT::Install-Recommends "false";' > "$APT_CONFIG"
apt_install skopeo umoci zstd

# Only extracted: installing would start a registry on every interface, and replace busybox.
prefix="$PWD/.build/tools/images"
if [ ! -e "$prefix/.complete" ]; then
    rm -rf "$prefix"
    mkdir -p "$prefix/bin" "$prefix/packages"
    cd "$prefix/packages"
    packages=(bash-static busybox-static docker-registry)
    apt-get download -qq "${packages[@]}" || { apt-get update -qq && apt-get download -qq "${packages[@]}"; }
    for package in ./*.deb; do
        dpkg-deb --extract "$package" .
    done
    mv bin/busybox ../bin/busybox-static
    mv bin/bash-static usr/bin/docker-registry ../bin/
    cd ..
    rm -rf packages
    touch .complete
fi
