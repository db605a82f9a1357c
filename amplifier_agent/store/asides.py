"""What happened between a session's messages: checks, summaries, sub-agents and failures."""

from contextlib import closing, suppress

from amplifier_agent.core import events
from amplifier_agent.core.clock import timestamp
from amplifier_agent.store.jsonl import JsonlFile
from amplifier_agent.store.session import ASIDES


class Asides:
    """A listener. Most turns give it nothing to keep, and then it touches no file."""

    def __init__(self, folder: str, messages: int) -> None:
        self._path = f"{folder}/{ASIDES}"
        self._messages = messages
        self._unclaimed: list[events.Event] = []  # Calls that no reply accounts for, so far.

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.ModelCalled():
                self._unclaimed.append(event)
            case events.MessageAdded(message):
                self._keep(*self._unclaimed[: -1 if message.usage else None])
                self._messages += 1
            case events.TurnEnded(_, _, None, False):
                self._keep(*self._unclaimed)
            case events.FromAgent(event=events.TurnStarted() | events.TurnEnded()):
                self._keep(*self._unclaimed, event)
            case (
                events.TurnEnded()
                | events.CheckFinished()
                | events.Compacted()
                | events.ChangesSettled()
            ):
                self._keep(*self._unclaimed, event)

    def _keep(self, *kept: events.Event) -> None:
        self._unclaimed = []
        if not kept:
            return
        from amplifier_agent.store.journal import Entry, encode_entry

        # The conversation is whole without these, so a failure here must not end its turn.
        with suppress(OSError), closing(JsonlFile(self._path)) as file:
            file.repair_tail()
            for event in kept:
                record = encode_entry(Entry(timestamp(), event))
                file.append({"position": self._messages, **record}, durable=False)
