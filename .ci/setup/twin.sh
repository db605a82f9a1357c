#!/usr/bin/env bash
# What the twins' tests need: Incus, an image for it, Avahi, and an ordinary user with sub-ids.
# The tests start the daemons themselves, in namespaces of their own.
set -euo pipefail
source .ci/lib.sh

# Avahi recommends a module that would change how this machine looks names up.
export APT_CONFIG="$PWD/.build/apt.conf"
mkdir -p .build
echo 'APT::Install-Recommends "false";' > "$APT_CONFIG"

# shellcheck disable=SC2016
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' | sed -n 1p)
apt_install avahi-daemon avahi-utils curl dbus debootstrap dnsmasq-base git iproute2 keyutils \
    openssl python3-pip uidmap

if ! command -v incus > /dev/null; then
    echo "deb $mirror bookworm-backports main" > /etc/apt/sources.list.d/backports.list
    apt_install incus-base/bookworm-backports incus-client/bookworm-backports
fi

touch /etc/subuid /etc/subgid
id twin-tester > /dev/null 2>&1 || useradd --create-home twin-tester

# One tarball is both an Incus image and, under rootfs/, a root file system for namespaces.
image="$PWD/.build/tools/twin-image"
if [ ! -e "$image/.complete" ]; then
    rm -rf "$image"
    root="$image/rootfs"
    mkdir -p "$root"
    env -u APT_CONFIG unshare --mount debootstrap --variant=minbase \
        --include=busybox,ca-certificates,curl,git,python3-pip,udhcpc \
        bookworm "$root" "$mirror" > "$image/debootstrap.log"
    # Incus unpacks the image at every launch, so it is kept small.
    rm -rf "$root"/var/cache/apt/* "$root"/var/lib/apt/lists/* "$root"/dev/* \
        "$root"/usr/share/{doc,info,locale,man,perl,zoneinfo} "$root"/usr/lib/*/{gconv,perl}
    echo "127.0.0.1 localhost" > "$root/etc/hosts"
    : > "$root/etc/resolv.conf"
    ln -sf /bin/busybox "$root/sbin/init"
    echo '::respawn:/bin/busybox udhcpc -f -T 1 -t 60 -i eth0' > "$root/etc/inittab"
    printf 'architecture: %s\ncreation_date: 1\n' "$(uname -m)" > "$image/metadata.yaml"
    tar -C "$image" -cf "$image/image.tar" metadata.yaml rootfs
    touch "$image/.complete"
fi
