"""Shell scripts that change a folder at random."""

import shlex

_NAMES = ["a", "b", "c d", "-é'\n"]
# `$1` and `$2` are paths. None of these follows a link.
_EDITS = [
    'rm -rf "$1"; echo $3 >"$1"',
    'rm -rf "$1"; echo $3 >"$1"',
    'test -f "$1" && ! test -L "$1" && echo $3 >>"$1"',
    'rm -rf "$1"',
    'rm -rf "$1"; mkdir "$1"',
    'mkdir "$1"',
    'rm -rf "$1"; ln -s nowhere-$3 "$1"',
    'test -L "$1" || chmod 750 "$1"',
    'mv -T "$1" "$2"',
]


def random_edits(chance, count):
    def path():
        return "./" + "/".join(chance.choices(_NAMES, k=chance.choice([1, 1, 2, 2, 2, 3])))

    def edit():
        words = shlex.join([path(), path(), str(chance.randrange(10**6))])
        return f'set -- {words}; (mkdir -p "${{1%/*}}"; {chance.choice(_EDITS)}) 2>&- || true'

    return "\n".join(["umask 022", *(edit() for _ in range(count))])
