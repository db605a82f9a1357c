"""Everything that tells one vendor from another, apart from its wire format."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple


class Vendor(NamedTuple):
    name: str
    wire: str  # A module of this package.
    default_model: str
    base_url: str = ""
    key_variables: tuple[str, ...] = ()
    url_variables: tuple[str, ...] = ()
    needs: Literal["key", "url"] = "key"  # What makes it usable. The environment has the last word.
    defaults: Mapping[str, Any] = {}


VENDORS = {
    vendor.name: vendor
    for vendor in (
        Vendor(
            "anthropic",
            wire="messages",
            default_model="claude-sonnet-5-5",
            base_url="https://api.anthropic.com",
            key_variables=("ANTHROPIC_API_KEY",),
            url_variables=("ANTHROPIC_BASE_URL",),
            defaults={"timeout": 600},
        ),
        Vendor(
            "chat-completions",
            wire="chat",
            default_model="default",
            key_variables=("CHAT_COMPLETIONS_API_KEY",),
            url_variables=("CHAT_COMPLETIONS_BASE_URL",),
            needs="url",
            defaults={
                "max_tokens": 4096,
                "temperature": 0.7,
                "max_retries": 3,
                "max_retry_delay": 30,
            },
        ),
    )
}
