# shellcheck shell=bash
# Sourced by the scripts in setup/, which run from the project's root.

# apt_install PACKAGE...
apt_install() {
    # No pipe: dpkg-query fails for an unknown package, which under pipefail would read as "no".
    if grep -qv '^install ok installed$' <<< "$(dpkg-query -W -f '${Status}\n' "$@" 2>&1)"; then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq -o DPkg::Lock::Timeout=300 "$@"
    fi
}

# conda_install NAME SPEC...: into .build/tools/NAME, where the tests look for programs.
conda_install() {
    local prefix="$PWD/.build/tools/$1"
    shift
    if [ ! -e "$prefix/.complete" ]; then
        rm -rf "$prefix"
        micromamba create -y -q -p "$prefix" -c conda-forge "$@"
        touch "$prefix/.complete"
    fi
}
