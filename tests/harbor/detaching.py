"""Loaded by Harbor: twins on which, as on Docker, a cancelled command keeps running."""

import asyncio

from amplifier_agent.integrations.harbor import Environment


class Detaching(Environment):
    async def exec(self, *args, **options):
        return await asyncio.shield(super().exec(*args, **options))
