import json
import os
import random
import time

ROUNDS = int(os.environ.get("KILL_ROUNDS", 10))


def test_a_killed_auth_set_leaves_the_old_key_or_the_new_and_all_others(program):
    chance = random.Random(7)
    file, lock = (program.agent_home / name for name in ("credentials.json", ".credentials.lock"))
    # So many entries that the writing lasts long enough to be hit.
    others = {f"other-{n}": {"api_key": chance.randbytes(100).hex()} for n in range(5000)}
    program.write(file, json.dumps({"version": 1, "providers": others}))
    stored, duration = None, None
    for number in range(ROUNDS + 1):
        lock.unlink(missing_ok=True)
        child = program.start("auth", "set", "openai", key := f"key-{number}")
        while not lock.exists() and child.poll() is None:
            time.sleep(0.001)
        began = time.monotonic()
        if duration:
            time.sleep(chance.uniform(0, duration))
            child.kill()
        child.communicate()
        duration = duration or time.monotonic() - began

        entries = json.loads(file.read_text())["providers"]
        before, stored = stored, entries.pop("openai")["api_key"]
        assert stored in (before, key) and entries == others
        assert not [path for path in file.parent.glob("*") if path.stat().st_mode & 0o077]
    assert program("auth", "set", "openai", "last").returncode == 0
    assert program("auth", "clear", "--force").returncode == 0
    assert not [path for path in file.parent.glob("*") if path.is_file() and path.stat().st_size]
