"""How amounts and endings are put to people, in a terminal or on a page."""

from amplifier_agent.core.events import ChangesSettled, CheckFinished, Compacted, TurnEnded
from amplifier_agent.core.messages import Usage

FILE_TOOLS = ("write_file", "edit_file", "apply_patch")


def format_usage(usage: Usage) -> str:
    cached = f" ({usage.cache_read:,} cached)" if usage.cache_read else ""
    cost = "cost unknown" if usage.cost is None else f"${usage.cost:.4f}"
    return f"{usage.input:,} tokens in{cached}, {usage.output:,} out, {cost}"


def format_duration(milliseconds: int) -> str:
    if milliseconds < 1000:
        return f"{milliseconds} ms"
    minutes, seconds = divmod(round(milliseconds / 1000), 60)
    return f"{minutes} min {seconds} s" if minutes else f"{milliseconds / 1000:.1f} s"


def headline(event: ChangesSettled | CheckFinished | Compacted | TurnEnded) -> str:
    if isinstance(event, ChangesSettled | Compacted):
        return event.headline
    if isinstance(event, CheckFinished):
        return f"Check {'passed' if event.passed else 'failed'}: {event.command}"
    return f"Stopped: {event.error.message}" if event.error else "Interrupted"
