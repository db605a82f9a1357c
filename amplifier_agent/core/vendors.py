"""The table of model vendors. It is in `core` because the host config is checked against it."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple


class Vendor(NamedTuple):
    name: str
    adapter: str  # A module of `providers.adapters`.
    default_model: str
    base_url: str = ""
    key_variables: tuple[str, ...] = ()
    url_variables: tuple[str, ...] = ()
    url_settings: tuple[str, ...] = ("base_url",)
    # Its credential, which no host config overrides. A "token" is a key that is never stored.
    needs: Literal["key", "token", "url", "login"] = "key"
    old_variable: str = ""  # One of `key_variables` that works with a warning.
    placeholder_key: str = ""  # For servers that want the header but check nothing.
    default_port: int = 0  # If set, a bare host name will do for an address.
    https_hosts: tuple[str, ...] = ()  # Bare names that mean HTTPS instead.
    reseller: str = ""  # Its short name, if its models are other vendors' too.
    header_variables: Mapping[
        str, str
    ] = {}  # A header, and the variable that the SDK reads for it.
    custom_headers_variable: str = ""  # It holds lines of `Name: value`.
    setting_variables: Mapping[str, str] = {}
    # A word in a model's name, and the setting that names its fallback while it is overloaded.
    fallback_settings: Mapping[str, str] = {}
    unsupported_logins: tuple[str, ...] = ()  # Settings by which other programs do without a key.
    defaults: Mapping[str, Any] = {}

    @property
    def secret_variables(self) -> list[str]:
        names = (*self.key_variables, *self.header_variables.values(), self.custom_headers_variable)
        return list(filter(None, names))


_LONG_TIMEOUT = 600
# Reasoning counts as output, so a small limit would cut replies off before they begin.
_OPENAI_DEFAULTS = {"max_tokens": 32_000, "timeout": _LONG_TIMEOUT, "max_concurrent_requests": 5}

VENDORS = {
    vendor.name: vendor
    for vendor in (
        Vendor(
            "anthropic",
            adapter="anthropic_messages",
            default_model="claude-sonnet-5-5",
            base_url="https://api.anthropic.com",
            key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
            url_variables=("ANTHROPIC_BASE_URL",),
            header_variables={"anthropic-workspace-id": "ANTHROPIC_WORKSPACE_ID"},
            custom_headers_variable="ANTHROPIC_CUSTOM_HEADERS",
            fallback_settings={"opus": "fallback_sonnet_model", "sonnet": "fallback_haiku_model"},
            defaults={
                "timeout": _LONG_TIMEOUT,
                "overloaded_delay_multiplier": 10,
                "fallback_retry_count": 1,
                "fallback_sonnet_model": "claude-sonnet-5-5",
                "fallback_haiku_model": "claude-haiku-5-5",
            },
        ),
        Vendor(
            "openai",
            adapter="openai_responses",
            default_model="gpt-6.2-sol",
            base_url="https://api.openai.com/v1",
            key_variables=("OPENAI_API_KEY",),
            url_variables=("OPENAI_BASE_URL",),
            header_variables={
                "openai-organization": "OPENAI_ORG_ID",
                "openai-project": "OPENAI_PROJECT_ID",
            },
            custom_headers_variable="OPENAI_CUSTOM_HEADERS",
            defaults=_OPENAI_DEFAULTS,
        ),
        Vendor(
            "azure-openai",
            adapter="azure_responses",
            default_model="gpt-5.4",
            key_variables=("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_KEY"),
            url_variables=("AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_BASE_URL"),
            url_settings=("azure_endpoint", "endpoint", "base_url"),
            old_variable="AZURE_OPENAI_KEY",
            unsupported_logins=("use_managed_identity", "use_default_credential"),
            defaults=_OPENAI_DEFAULTS,
        ),
        Vendor(
            "ollama",
            adapter="ollama_chat",
            default_model="llama3.2:3b",
            base_url="http://localhost:11434",
            key_variables=("OLLAMA_API_KEY",),
            url_variables=("OLLAMA_HOST", "OLLAMA_BASE_URL"),
            url_settings=("host", "base_url"),
            needs="url",
            default_port=11434,
            https_hosts=("ollama.com",),
            setting_variables={"max_context_window": "OLLAMA_CONTEXT_LENGTH"},
            defaults={"max_tokens": 4096, "temperature": 0.7},
        ),
        Vendor(
            "github-copilot",
            adapter="github_copilot",
            default_model="claude-opus-5.5",
            base_url="https://api.githubcopilot.com",
            key_variables=(
                "COPILOT_AGENT_TOKEN",
                "COPILOT_GITHUB_TOKEN",
                "GH_TOKEN",
                "GITHUB_TOKEN",
            ),
            url_variables=("COPILOT_API_URL",),
            needs="token",
            reseller="GitHub",
            defaults={"max_retries": 2, "max_retry_delay": 30},
        ),
        Vendor(
            "openai-chatgpt",
            adapter="chatgpt_responses",
            default_model="latest",
            base_url="https://chatgpt.com/backend-api/codex",
            url_variables=("AMPLIFIER_AGENT_CHATGPT_URL",),
            url_settings=(),  # A config that is passed around must not divert a personal login.
            needs="login",
        ),
        Vendor(
            "chat-completions",
            adapter="chat_completions",
            default_model="default",
            key_variables=("CHAT_COMPLETIONS_API_KEY",),
            url_variables=("CHAT_COMPLETIONS_BASE_URL",),
            needs="url",
            placeholder_key="not-needed",
            defaults={
                "max_tokens": 4096,
                "temperature": 0.7,
                "max_retries": 3,
                "max_retry_delay": 30,
            },
        ),
        Vendor(
            "gemini",
            adapter="gemini_generate_content",
            default_model="gemini-3.8-flash",
            base_url="https://generativelanguage.googleapis.com",
            key_variables=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
            url_variables=("GOOGLE_GEMINI_BASE_URL",),
            defaults={"max_tokens": 65_536, "timeout": _LONG_TIMEOUT, "max_concurrent_requests": 5},
        ),
        Vendor(
            "vllm",
            adapter="vllm_responses",
            default_model="openai/gpt-oss-20b",
            key_variables=("VLLM_API_KEY",),
            url_variables=("VLLM_BASE_URL",),
            needs="url",
            placeholder_key="EMPTY",
            setting_variables={
                "stream_idle_timeout": "VLLM_STREAM_IDLE_TIMEOUT",
                "context_window": "VLLM_CONTEXT_WINDOW",
                "max_output_tokens": "VLLM_MAX_OUTPUT_TOKENS",
            },
            defaults={"max_tokens": 4096, "truncation": "disabled"},
        ),
    )
}
