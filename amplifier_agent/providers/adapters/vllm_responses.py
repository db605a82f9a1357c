"""The Responses API as vLLM serves it."""

from amplifier_agent.providers.adapters.openai_responses import ResponsesAdapter


class VllmAdapter(ResponsesAdapter):
    def configure(self) -> None:
        super().configure()
        del self.settings["include"]  # Its reasoning is plain text.
        # Here `max_output_tokens` says what the server allows, not what to ask for.
        limits = [self.options.integer("max_tokens"), self.options.integer("max_output_tokens")]
        if any(limits):
            self.settings["max_output_tokens"] = min(filter(None, limits))


ADAPTER = VllmAdapter
