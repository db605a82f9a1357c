#!/usr/bin/env bash
# Installs amplifier-agent. Bash reads the one block below to its end before it runs any of it,
# and the block's brace is the file's last byte, so a truncated download does nothing.
{
set -euo pipefail

BUILT_FROM='' # build.py puts the repository here, in the copy that it publishes.
NAME=amplifier-agent
ALIASES=(nanoPyCodeAgent amplifier-digital-twin awm awm-mcp)

usage() {
    cat <<'TEXT'
Usage: install.sh [--from MIRROR] [--tag REF] [--dir DIR] [--aliases] [--no-prime] [--yes]

Installs amplifier-agent. A release needs Python 3.10 or later and curl; any other ref needs git.

  --from MIRROR
              Take the file from this URL or folder, which holds download/TAG/FILE and
              latest/download/FILE. Later updates use it too.
  --tag REF   A release such as v1.2.0, a branch or a commit. Default: the latest release,
              or the source code or the release that is in this script's folder.
  --dir DIR   Where the command goes. Default: ~/.local/bin
  --aliases   Also link nanoPyCodeAgent, amplifier-digital-twin, awm and awm-mcp to it.
  --no-prime  Do not build the start-up cache.
  --yes       Replace other programs of these names without asking.
  --help      Show this text.

  AMPLIFIER_AGENT_REPO      The git URL or path to install from.
  AMPLIFIER_AGENT_RELEASES  The default of --from.
TEXT
}

say() { printf '%s\n' "$*"; }
warn() { say "warning: $*" >&2; }
fail() { say "error: $*" >&2; exit 1; }
have() { command -v "$1" >/dev/null 2>&1; }
public() { say "$1" | sed -E 's#^(https?://)[^/]*@#\1#; s#^([a-z+]+://[^/:]*):[^/]*@#\1@#'; }
is_version() { [[ $1 =~ ^v?[0-9]+\.[0-9]+\.[0-9]+(-?(dev|a|alpha|b|beta|rc)\.?[0-9]+)?$ ]]; }

parse_flags() {
    tag='' dir="${HOME:+$HOME/.local/bin}" prime=yes yes='' aliases='' unreleased=''
    mirror=${AMPLIFIER_AGENT_RELEASES:-}
    while [ $# -gt 0 ]; do
        case $1 in
        --tag | --dir | --from)
            [ $# -gt 1 ] || fail "$1 needs a value"
            set -- "$1=$2" "${@:3}"
            continue ;;
        --tag= | --dir= | --from=) fail "${1%=} needs a value" ;;
        --tag=*) tag=${1#*=} ;;
        --dir=*) dir=${1#*=} ;;
        --from=*) mirror=${1#*=} ;;
        --aliases) aliases=yes ;;
        --no-prime) prime='' ;;
        --yes | -y) yes=yes ;;
        --help | -h) usage; exit 0 ;;
        *) fail "unknown flag: $1" ;;
        esac
        shift
    done
    [ -n "$dir" ] || fail "HOME is not set. Name a folder with --dir."
    case $dir in \~ | \~/*) dir=${HOME:-}${dir#\~} ;; esac
    [ -z "$tag" ] || check_tag
}

check_tag() {
    [[ $tag =~ ^[[:alnum:]_][[:alnum:]_./+-]*$ && $tag != *..* ]] ||
        fail "$(printf %q "$tag") is not a tag, a branch or a commit."
    if is_version "$tag"; then tag=v${tag#v}; fi
}

find_python() {
    have python3 || fail "$NAME needs Python 3.10 or later, as python3 on PATH."
    for python in python3 python3.{20..10}; do
        if "$python" -ISc 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
            return
        fi
    done
    fail "$NAME needs Python 3.10 or later, and this is $(python3 -V 2>&1)."
}

# This script's folder, if it also holds the file or folder $1.
own_folder() {
    local folder
    [ -f "${BASH_SOURCE[0]:-}" ] && folder=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd) &&
        [ -e "$folder/$1" ] || return 0
    say "$folder"
}

find_source() {
    repo=${AMPLIFIER_AGENT_REPO:-$BUILT_FROM} own='' beside=''
    [ -n "$repo" ] || own=$(own_folder amplifier_agent)
    if [ -z "$tag$mirror${AMPLIFIER_AGENT_REPO:-}" ] && [ -n "$(own_folder $NAME)" ]; then
        beside=$(own_folder SHA256SUMS)
    fi
    if [ -n "$own" ] && [ -e "$own/.git" ]; then
        repo=$(git -C "$own" config --get remote.origin.url 2>/dev/null) || repo=$own
    fi
    # Run from a source folder with no tag or mirror given, the script installs that source.
    [ -z "$tag$mirror" ] || own=''
    if [ -d "$repo" ]; then repo=$(cd "$repo" && pwd); fi
    mirror=${mirror%/latest/download*}
    if [ -d "$mirror" ]; then mirror=$(cd "$mirror" && pwd); fi
    releases=${mirror%/}
    local github='^([a-z+]+://)?([^/@]*@)?github\.com[:/]([^/]+/[^/]+)/?$'
    if [ -z "$releases" ] && [[ $repo =~ $github ]]; then
        releases=https://github.com/${BASH_REMATCH[3]%.git}/releases
    fi
    [ -z "$own$beside$mirror" ] || return 0
    # A script that comes through a pipe cannot tell which server sent it.
    local hint="If this script came from a mirror, install that mirror's file with:
  curl -fsSL MIRROR/latest/download/install.sh | bash -s -- --from MIRROR"
    [ -n "$repo" ] || fail "No repository is known. Set AMPLIFIER_AGENT_REPO to its git URL or" \
        "path. $hint"
    say "Installing from $(public "$repo"). $hint" >&2
}

# fetch PATH: from the releases into the stage. Returns 1 for no such file, 2 for other errors.
fetch() {
    local url=$releases/$1 into=$stage/${1##*/} code
    case $releases in
    '') return 1 ;;
    http://* | https://*) have curl || fail "curl is needed to download a release." ;;
    *) [ -f "${url#file://}" ] && cp "${url#file://}" "$into"; return ;;
    esac
    # The URL goes through a pipe, since it may hold a password.
    code=$(say "url = \"${url//[\"\\]/}\"" | curl -K - -gfsSL --connect-timeout 30 \
        --speed-time 60 --max-filesize 67108864 -w '%{http_code}' -o "$into" 2>"$stage/log") &&
        return
    if [ "$code" = 404 ]; then return 1; else return 2; fi
}

# Git is given the public URL, and gets any password through its environment.
run_git() {
    have git || fail "${tag:-The latest version} was not found among the releases, and git is" \
        "needed to get it from $(public "$repo")."
    local count=${GIT_CONFIG_COUNT:-0}
    (
        export GIT_TERMINAL_PROMPT=0 GIT_CONFIG_COUNT=$((count + 1))
        export "GIT_CONFIG_KEY_$count=url.$repo.insteadOf"
        export "GIT_CONFIG_VALUE_$count=$(public "$repo")"
        git "$@"
    )
}

find_latest() {
    local refs
    if fetch latest/download/VERSION; then
        tag=$(head -c 100 "$stage/VERSION" | LC_ALL=C tr -cd '[:graph:]')
        is_version "$tag" || fail "$(public "$releases")/latest/download/VERSION holds no version."
    else
        if [ -s "$stage/log" ]; then warn "$(public "$releases"): $(cat "$stage/log")"; fi
        [ -n "$repo" ] || fail "Cannot read $(public "$releases")/latest/download/VERSION."
        refs=$(run_git ls-remote --symref --sort=v:refname -- "$(public "$repo")" HEAD 'v*') ||
            fail "Cannot list the tags of $(public "$repo")."
        tag=$(say "$refs" | sed -nE 's#.*refs/tags/(v[0-9]+\.[0-9]+\.[0-9]+)$#\1#p' | tail -n 1)
        if [ -z "$tag" ]; then
            tag=$(say "$refs" | sed -nE 's#^ref: refs/heads/([^[:space:]]+).HEAD$#\1#p')
            tag=${tag:-HEAD} unreleased=yes
            say "$(public "$repo") has no release yet, so $tag is installed."
        fi
    fi
    check_tag
}

download() {
    local status=0
    fetch "download/$tag/$NAME" || status=$?
    [ "$status" != 1 ] || return 1
    [ "$status" = 0 ] || fail "Cannot download $tag from $(public "$releases"): $(cat "$stage/log")"
    fetch "download/$tag/SHA256SUMS" || fail "Cannot get SHA256SUMS of $tag. Nothing was installed."
    verify
}

copy_release() {
    say "Installing the release in $beside..."
    cp "$beside/$NAME" "$beside/SHA256SUMS" "$beside/VERSION" "$stage" ||
        fail "$beside holds only part of a release. Nothing was installed."
    tag=$(head -c 100 "$stage/VERSION" | LC_ALL=C tr -cd '[:graph:]')
    verify
}

verify() {
    local wanted found
    wanted=$(LC_ALL=C tr -cd '[:print:]\n' <"$stage/SHA256SUMS" |
        sed -nE "s/^([0-9A-Fa-f]{64}) +\*?$NAME *\$/\1/p" | tr A-F a-f)
    found=$("$python" -ISc 'import hashlib, sys
print(hashlib.sha256(sys.stdin.buffer.read()).hexdigest())' <"$stage/$NAME")
    [[ -n $found && $found == "$wanted" ]] ||
        fail "The checksum of $tag does not match its SHA256SUMS. Nothing was installed."
}

build() {
    [ -n "$repo" ] || fail "$(public "$releases") has no $tag, and no repository is known to" \
        "build it from. Set AMPLIFIER_AGENT_REPO."
    say "Building $tag from $(public "$repo")..."
    run_git clone --quiet --no-checkout -- "$(public "$repo")" "$stage/source" ||
        fail "Cannot clone $(public "$repo")."
    run_git -C "$stage/source" checkout --quiet "$tag" -- 2>/dev/null ||
        fail "$(public "$repo") has no tag, branch or commit named $tag."
    "$python" "$stage/source/build.py" >&2 || fail "Cannot build $tag. Nothing was installed."
    mv "$stage/source/dist/$NAME" "$stage/$NAME"
}

build_own() {
    say "Building $own..."
    "$python" "$own/build.py" >&2 || fail "Cannot build $own. Nothing was installed."
    cp "$own/dist/$NAME" "$stage/$NAME"
    tag=$(cat "$own/dist/VERSION")
}

probe() {
    chmod 755 "$stage/$NAME"
    "$stage/$NAME" version --json |
        "$python" -ISc 'import json, sys; json.load(sys.stdin)["version"]' 2>/dev/null ||
        fail "The file of $tag does not start. Nothing was installed."
}

# confirm PATH: 0 for yes, 1 for no, 2 where there is no terminal to ask on.
confirm() {
    local answer=""
    [ -z "$yes" ] || return 0
    [ -t 2 ] && (: </dev/tty) 2>/dev/null || return 2
    read -r -p "$1 belongs to another installation. Replace it? [y/N] " answer </dev/tty || true
    [[ $answer == [yY]* ]]
}

# Tells `update` where this copy came from, where the file itself may not know.
record_source() {
    if [ "$repo" = "$BUILT_FROM" ] && [ -z "$mirror" ]; then
        rm -f "$dir/.$NAME.source"
        return
    fi
    "$python" -ISc 'import json, sys
print(json.dumps({"format": 1, "repository": sys.argv[1], "releases": sys.argv[2]}))' \
        "$(public "$repo")" "$(public "$mirror")" >"$stage/record"
    mv -f "$stage/record" "$dir/.$NAME.source"
}

swap() {
    [ ! -d "$target" ] || fail "$target is a folder. Move it away, or choose another --dir."
    if [ -f "$target" ] && [[ $(sed -n '2{p;q;}' "$target") != 'exec python3 '* ]]; then
        confirm "$target" || [ $? = 2 ] || fail "$target was left as it is."
        say "The $NAME that was there is kept as $dir/.$NAME.previous"
    fi
    if [ -f "$target" ] && ! "$python" -ISc 'import filecmp, sys
sys.exit(not filecmp.cmp(*sys.argv[1:], shallow=False))' "$target" "$stage/$NAME"; then
        cp -p "$target" "$stage/previous"
        mv -f "$stage/previous" "$dir/.$NAME.previous"
    fi
    record_source
    "$python" -ISc 'import os; os.fsync(0)' <"$stage/$NAME"
    mv -f "$stage/$NAME" "$target"
}

link_aliases() {
    local name link
    for name in "${ALIASES[@]}"; do
        link=$dir/$name
        if [ ! -e "$link" ] || [ "$link" -ef "$target" ] || confirm "$link"; then
            ln -sfn "$NAME" "$link"
            installed+=("$link")
        else
            warn "$link is another program, and was left. --yes replaces it."
        fi
    done
}

report() {
    say "$NAME $tag installed successfully!"
    say "  Location:   $target"
    say "  Run:        $NAME code"
    # A plain `update` looks for a release, which a young repository or a fork may not have.
    if [ -n "$own" ] && [ -n "$repo" ] && [ -z "$(git -C "$own" tag -l 'v*' 2>/dev/null)" ]; then
        say "  Update:     $NAME update --tag HEAD"
    elif [ -n "$unreleased" ]; then
        say "  Update:     $NAME update --tag $tag"
    elif [ -n "$repo$releases" ]; then
        say "  Update:     $NAME update"
    else
        say "  Update:     run the install.sh of a newer version"
    fi
    say "  Uninstall:  rm -f$(printf ' %q' "${installed[@]}") $(printf %q "$dir/.$NAME").*"
    if ! [ "$(command -v "$NAME")" -ef "$target" ]; then
        say "  First put it on your PATH:  export PATH=$(printf %q "$dir"):\"\$PATH\""
    fi
}

main() {
    parse_flags "$@"
    find_python
    find_source
    # The stage shares a file system with the command, which makes the swap one rename.
    { mkdir -p -- "$dir" && dir=$(CDPATH='' cd -- "$dir" && pwd) &&
        stage=$(mktemp -d "$dir/.$NAME-XXXXXX"); } 2>/dev/null ||
        fail "Cannot write to $dir. Choose another folder with --dir."
    trap 'rm -rf "$stage"' EXIT
    target=$dir/$NAME
    installed=("$target")
    if [ -n "$own" ]; then
        build_own
    elif [ -n "$beside" ]; then
        copy_release
    else
        [ -n "$tag" ] || find_latest
        if ! is_version "$tag" || ! download; then build; fi
    fi
    probe
    swap
    if [ -n "$aliases" ]; then link_aliases; fi
    if [ -n "$prime" ]; then
        "$target" prepare || warn "The start-up cache was not built. $NAME works without it."
    fi
    report
}

# Under `curl | bash`, standard input is the script itself.
main "$@" </dev/null
}