"""The Responses API as Azure hosts it."""

import re

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.providers.adapter import ModelInfo
from amplifier_agent.providers.adapters.openai_responses import ResponsesAdapter


class AzureAdapter(ResponsesAdapter):
    @property
    def root(self) -> str:
        # The portal shows both a resource's address and whole request URLs to copy.
        resource = re.sub(r"(?<!/)/openai(/.*)?$|/?\?.*", "", self.endpoint.base_url)
        return f"{resource}/openai/v1"

    def headers(self) -> dict[str, str]:
        is_entra_token = self.endpoint.key.startswith("eyJ")
        return super().headers() | ({} if is_entra_token else {"api-key": self.endpoint.key})

    def models(self, cancel: CancelToken) -> list[ModelInfo]:
        """A key cannot list deployments, so only one that the config names is known."""
        name = self.endpoint.model
        return [ModelInfo(name, name)] if self.endpoint.model_was_chosen else []


ADAPTER = AzureAdapter
