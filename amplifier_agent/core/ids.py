"""Random identifiers."""

import os


def uuid4() -> str:
    # The uuid module costs every start 3 ms, for importing `platform`.
    digits = os.urandom(16).hex()
    variant = "89ab"[int(digits[16], 16) % 4]
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:]}"
