"""The words that mean true and false in variables, flags and config files."""

_WORDS = dict.fromkeys(("true", "t", "yes", "on", "1"), True)
_WORDS |= dict.fromkeys(("false", "f", "no", "off", "0"), False)


def parse_bool(value: object) -> bool | None:
    """Ignores letter case and surrounding spaces. None for any other value, including "".

    The caller decides whether None is an error or means its default.
    """
    return _WORDS.get(str(value).strip().lower())
