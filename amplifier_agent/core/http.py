"""The client for outbound HTTP."""

from collections.abc import Mapping

import httpx

from amplifier_agent.core.network import USER_AGENT, Network


class HttpClient(httpx.Client):
    """An httpx client that takes its settings from `env`, and that another thread can abort."""

    def __init__(self, env: Mapping[str, str], timeout: float = 30) -> None:
        network, headers = Network(env), {"user-agent": USER_AGENT}
        super().__init__(transport=network, trust_env=False, timeout=timeout, headers=headers)
        self.abort = network.abort
