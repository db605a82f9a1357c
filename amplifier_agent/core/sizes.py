"""Sizes in bytes, as people write them."""

import re

_UNITS = {"": 0, "K": 10, "M": 20, "G": 30, "T": 40}


def parse_size(text: str) -> int | None:
    """`512M`, `1.5 GiB`, `2gb` or a number of bytes. Units are powers of 1024. None if invalid."""
    found = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) ?(?:([KMGT])I?)?B?", text.strip().upper())
    size = int(float(found[1]) * (1 << _UNITS[found[2] or ""])) if found else None
    return size if size is not None and size < 1 << 60 else None


def format_size(size: int) -> str:
    unit = next((unit for unit in "TGMK" if size >> _UNITS[unit]), None)
    return f"{size / (1 << _UNITS[unit]):.4g} {unit}iB" if unit else f"{size} bytes"
