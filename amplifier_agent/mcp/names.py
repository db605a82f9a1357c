"""Names that every provider accepts, the same on every turn."""

import re
import zlib
from collections import Counter
from collections.abc import Mapping

MAX_LENGTH = 64


def legal(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def distinct_names(wishes: Mapping[str, str]) -> dict[str, str]:
    """A legal name for each key, as near to the name wished for as may be.

    One that is too long, or would clash, ends in a checksum of its key. A counter would move from
    one tool to another when a server reorders its list.
    """
    cleaned = Counter(map(legal, wishes.values()))
    verbatim = Counter(wishes.values())
    names = {}
    for key, wish in wishes.items():
        name = legal(wish)
        is_free = cleaned[name] == 1 or (name == wish and verbatim[wish] == 1)
        if not is_free or not 0 < len(name) <= MAX_LENGTH:
            name = f"{name[: MAX_LENGTH - 9]}_{zlib.crc32(ascii(key).encode()):08x}"
        names[key] = name
    return names
