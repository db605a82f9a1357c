"""Caps for a child, so that a limit that does not hold fails its test and spares the machine."""

import resource


def capped(megabytes=400, cpu_seconds=20):
    """A `preexec_fn`. CPU time, unlike the clock, does not depend on the machine's load."""

    def apply():
        resource.setrlimit(resource.RLIMIT_DATA, (megabytes << 20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds,) * 2)

    return apply
