"""A session's `metadata.json`: the format's version, the working directory and the model."""

from amplifier_agent.core.jsonio import Json, load_file
from amplifier_agent.store.log import refuse_newer

METADATA = "metadata.json"
FORMAT = 1


def read_metadata(folder: str) -> Json:
    metadata = read_object(f"{folder}/{METADATA}")
    refuse_newer(f"The session in {folder}", metadata.get("format"), FORMAT)
    return metadata


def read_object(path: str) -> Json:
    """Empty if the file is missing or damaged."""
    try:
        value = load_file(path)
    except (OSError, ValueError):
        return {}
    return value if isinstance(value, dict) else {}
