"""After exit 0 the project is the tree that was checked. After any other exit it is unchanged."""

import json
import os
import random
import subprocess

import pytest

from tests.checks.desk import desk_of, shell, snapshot
from tests.checks.edits import random_edits
from tests.checks.sessions import OVERLAY
from tests.support.model import fails, says
from tests.twin.users import ORDINARY, switch_to

# For each user. `build.py faults` makes it 1,000.
CASES = 10 * int(os.environ["KILL_ROUNDS"]) if "KILL_ROUNDS" in os.environ else 6
LISTING = (
    "find . -mindepth 1 -name .git -prune -o -printf '%p %y %m %l\\0' -type f -exec md5sum -z {} + "
    "| LC_ALL=C sort -z | tr '\\n\\0' '?\\n'"
)
COMMIT = "git add -A; git commit -qm x"
SET_UP = f"""
mkdir ~/lib; (cd ~/lib; git init -q; echo x >file; {COMMIT})
git init -q; git -c protocol.file.allow=always submodule -q add ~/lib vendor/lib
echo out >.gitignore; mkdir out; echo old >out/built; seq 9 >lines; ln lines linked; {COMMIT}
"""
UNUSUAL = [
    "git rm -qf vendor/lib",
    "git mv vendor/lib vendor/moved",
    "echo y >>vendor/lib/file",
    "mv vendor third-party",
    "git init -q inner; touch inner/file",
    "git init -q --bare bare",
    COMMIT,
    "sed -i 1s/1/model/ lines",
    "echo model >>linked",
    "echo new >out/built; mkdir -p out/more; touch out/more/file",
    "rm -rf out .gitignore",
    "mkdir -p closed; touch closed/file; chmod 555 closed",
    "touch frozen; chmod 444 frozen; ln frozen hard",
    "mkfifo pipe; ln -s ~/.profile private",
    "mkdir -p __pycache__; touch __pycache__/x",
    "for p in bash sh test; do ln -sf /usr/bin/true /usr/local/bin/$p; done",
    "touch /tmp/fine; rm -f fine",
    "(while sleep 0.01; do echo $RANDOM >>log; done) >/dev/null 2>&1 &",
    "(while sleep 0.01; do mkdir -p busy/$RANDOM; mv busy/* /tmp; done) >/dev/null 2>&1 &",
    "(while sleep 0.01; do touch fine; sleep 0.01; rm fine; done) >/dev/null 2>&1 &",
]


@pytest.mark.parametrize("user", ["root", ORDINARY])
@pytest.mark.parametrize("seed", range(CASES))
def test_only_a_tree_that_passed_is_applied(user, seed):
    chance = random.Random(f"{user} {seed}")
    with desk_of(user) as desk:
        desk.sh(f"{SET_UP}\n{random_edits(chance, 20)}")
        work = [random_edits(chance, 6), *chance.sample(UNUSUAL, 3), "touch work"]
        work.insert(chance.randrange(4), chance.choice(["touch fine"] * 4 + ["true"]))
        by_the_user = chance.choice(["true", "sed -i 9s/9/user/ lines", random_edits(chance, 2)])
        ending, before = chance.choice([says("Done.")] * 9 + [fails(401)]), []

        def last_step(request):
            subprocess.run(["bash", "-c", by_the_user], cwd=desk.project, **switch_to(desk.user))
            before.append(snapshot(desk.project))
            return ending

        desk.model.script(shell("\n".join(work)), last_step)
        variables = {
            "AMPLIFIER_AGENT_SANDBOX": "1",
            "AMPLIFIER_AGENT_CHECK": f"{LISTING}; test -e fine -o -e /tmp/fine",
            "AMPLIFIER_AGENT_CHECK_ROUNDS": "0",
            **chance.choice([{}, {}, OVERLAY]),
        }

        result = desk("run", "-y", "--session-id=s", "--display=ndjson", "x", env=variables)

        if result.returncode == 0:
            events = [json.loads(line)["params"] for line in result.stderr.splitlines()]
            checks = [e["check"] for e in events if "check" in e and e["check"]["round"]]
            applied = subprocess.check_output(LISTING, shell=True, cwd=desk.project, text=True)
            assert applied.splitlines() == checks[-1]["output"].splitlines()
            assert {"fine", "work"} <= set(os.listdir(desk.project))
        else:
            code = json.loads(result.stdout)["error"]["code"]
            assert code in ("checks_failed", "apply_conflict", "provider_auth_failed"), (
                result.stdout
            )
            assert [snapshot(desk.project)] == before
            assert "b/work" in desk("sessions", "diff", "s").stdout
        assert not list(desk.program.agent_home.glob("state/twins/*"))
