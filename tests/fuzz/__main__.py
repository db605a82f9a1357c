"""Fuzzes the parsers: `python3 build.py fuzz [TARGET] [SECONDS]`, by default each for a minute."""

import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["amplifier_agent"]):
    import amplifier_agent.core.user_yaml  # noqa: F401  (front matter imports it late)
    from tests.fuzz.targets import TARGETS


def fuzz(name, seconds, corpus):
    target, seeds = TARGETS[name]
    for number, seed in enumerate(seeds):
        Path(corpus, str(number)).write_bytes(seed)
    options = [f"-max_total_time={seconds}", "-timeout=10", "-max_len=2000", "-verbosity=0"]
    options += ["-print_final_stats=1", f"-artifact_prefix=.build/fuzz-{name}-"]
    atheris.Setup([sys.argv[0], *options, corpus], target)
    atheris.Fuzz()


def main(words):
    if words[:1] == ["--in"]:
        return fuzz(*words[1:])
    seconds = next(filter(str.isdigit, words), "60")
    names = [word for word in words if not word.isdigit()] or list(TARGETS)
    if not set(names) <= set(TARGETS):
        return f"The targets are: {', '.join(TARGETS)}."
    failed = []
    for name in names:
        print(f"== {name}", flush=True)
        # libFuzzer ends its process, so each target gets one.
        with tempfile.TemporaryDirectory() as corpus:
            if subprocess.call([sys.executable, "-m", "tests.fuzz", "--in", name, seconds, corpus]):
                failed.append(name)
    return f"Failed: {', '.join(failed)}. The inputs are in .build/." if failed else 0


sys.exit(main(sys.argv[1:]))
