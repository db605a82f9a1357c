"""Container images as the root file systems of namespace twins.

`names` parses an image's name, and `cache` gives its unpacked files. If they are missing, `pull`
reads its `manifests` from a `registry` or from `local` files, and `layers` unpacks it.
"""

from amplifier_agent.core.errors import AgentError

TRANSIENT = "twin_registry_unreachable"  # The code of a failure that is worth a retry.


def image_error(message: str, remedy: str | None = None) -> AgentError:
    return AgentError("twin_image_failed", message, remedy)
