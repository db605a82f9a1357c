"""Which of a provider's models suits a sub-agent's kind of work."""

from amplifier_agent.bundle.manifest import manifest
from amplifier_agent.providers.endpoint import Endpoint


def endpoint_for_role(endpoint: Endpoint, role: str) -> Endpoint:
    """A model that the user named is used for everything."""
    model = manifest()["routing"].get(endpoint.vendor.name, {}).get(role)
    return endpoint.copy_with(model) if model and not endpoint.model_was_chosen else endpoint
