"""The command splitter, compared with what bash runs."""

import os
import random
import subprocess

from amplifier_agent.settings.commands import plain_commands, possible_effects
from amplifier_agent.settings.shell import split_command_line

# No piece has a slash, a loop or a real program, so a line can only write to its own folder.
SYNTAX = r"""; && || | |& & ( ) (( )) $( $(( ` ` " " ' ' \ \\ \" \` # $ $v ${v} ${v:- } {a,b}
v= $' $" > >> < 2>&1 >& &> >| <> <( >( <<< <<E <<-E <<'E' E * [ ] $[ ~ -x"""
PIECES = [
    *["aa", "bb", "cc", "aa ", "bb ", "cc ", " ", " "] * 3,
    *SYNTAX.split(),
    *["\n", "\n", "\\\n", "\nE\n", "\t", "\r", "{ ", "; }", "! ", "time ", "command ", "eval "],
    *["if ", "; then ", "; fi", "for v in a", "; do ", "; done", "[[ ", " ]]", "case a in a) "],
]
WRAPPERS = ["$({})", "`{}`", '"{}"', "({})", "{{ {}; }}", "aa <<E\n{}\nE\n", "'{}'", "<({})"]
RUN_EACH = r"""
command_not_found_handle() { local IFS=$'\1'; printf '%s\0' "$*" >>"$log"; }
FUNCNEST=3 PATH=$PWD/nothing
while IFS= read -r -d '' line; do
    n=$((n + 1)) log=$PWD/$n.log
    (cd "$n" && eval -- "$line") </dev/null
done
"""


def random_line(chance, depth=0):
    def piece():
        if depth < 2 and chance.random() < 0.15:
            return chance.choice(WRAPPERS).format(random_line(chance, depth + 1))
        return chance.choice(PIECES)

    return "".join(piece() for _ in range(chance.randint(1, 7)))


def run_in_bash(lines, folder):
    """For each line: the commands that ran, and the files that were created."""
    for number in range(1, len(lines) + 1):
        (folder / str(number)).mkdir()
        (folder / f"{number}.log").touch()
    stdin = "".join(f"{line}\0" for line in lines).encode()
    env = {"PATH": os.environ["PATH"], "HOME": "home"}
    subprocess.run(["bash", "-c", RUN_EACH], input=stdin, cwd=folder, env=env, capture_output=True)
    for number in range(1, len(lines) + 1):
        records = (folder / f"{number}.log").read_bytes().decode(errors="replace").split("\0")[:-1]
        yield [record.split("\1") for record in records], os.listdir(folder / str(number))


def test_nothing_runs_that_the_splitter_does_not_list(tmp_path):
    chance = random.Random(os.environ.get("FUZZ_SEED", 0))
    candidates = (random_line(chance) for _ in range(int(os.environ.get("FUZZ_LINES", 2500))))
    lines = [line for line in candidates if possible_effects(line).is_complete]
    missed, allowable = [], 0

    for line, (ran, created) in zip(lines, run_in_bash(lines, tmp_path), strict=True):
        parsed, listed = split_command_line(line), possible_effects(line).commands
        for name in {argv[0] for argv in ran} & {"aa", "bb", "cc"}:
            if not any(f"{command} ".startswith(f"{name} ") for command in listed):
                missed.append(("denied", line, name))
        if (parts := plain_commands(parsed)) and not any(c in line for c in ("eval", *"*[~")):
            allowable += bool(ran)
            texts = [[word.text for word in words] for words in (*parts, *parsed.commands)]
            missed += [("allowed", line, argv) for argv in ran if argv not in texts]
            missed += [
                ("written", line, n) for n in created if n not in (w.text for w in parsed.writes)
            ]

    assert missed == []
    assert allowable > 100
