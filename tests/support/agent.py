"""Turns of the built file against the scripted model."""

import json

from amplifier_agent.core.clock import timestamp
from amplifier_agent.core.events import LogEntry
from amplifier_agent.store.log import encode_entry
from tests.support.model import calls, says


class Agent:
    def __init__(self, program, model):
        self.program = program
        self.model = model

    def run(self, *flags, prompt="Do it.", approval="-y", config=None, **options):
        """`run` to its end. The result also has `envelope`, `error` and `events`."""
        result = self.program(*self.argv(flags, prompt, approval, config), **options)
        result.envelope = json.loads(result.stdout)
        result.error = result.envelope["error"]
        result.events = [json.loads(line) for line in result.stderr.split("\n") if line]
        result.warnings = [
            event["params"]["message"]
            for event in result.events
            if event["params"].get("recoverable")
        ]
        return result

    def start(self, *flags, prompt="Do it.", approval="-y", config=None, **options):
        return self.program.start(*self.argv(flags, prompt, approval, config), **options)

    def argv(self, flags, prompt, approval, config):
        if config is not None:
            path = self.program.write(self.program.folder / "config.json", json.dumps(config))
            flags = (*flags, "--config", path)
        formats = ("--output", "json", "--display", "ndjson")
        return ("run", *formats, *flags, *filter(None, [approval]), *filter(None, [prompt]))

    def results(self, *replies, flags=(), **options):
        """Have the model send these replies and then finish. Returns what its tools answered."""
        self.model.script(*replies, says("Done."))
        result = self.run(*flags, **options)
        assert result.error is None, result.error
        return self.model.requests[-1].results

    def tool(self, name, /, **arguments):
        """What one call of a tool answers."""
        return self.results(calls(name, **arguments))[-1]

    def session(self, session_id):
        (folder,) = self.program.agent_home.glob(f"state/workspaces/*/sessions/{session_id}")
        return folder

    def log(self, session_id):
        lines = (self.session(session_id) / "log.ndjson").read_bytes().splitlines()
        return [json.loads(line) for line in lines[1:]]

    def log_event(self, session_id, event, after_messages=None):
        """Put an event in a stored session's log: at its end, or after that many messages."""
        path = self.session(session_id) / "log.ndjson"
        lines = path.read_text().splitlines()
        ends = [n + 1 for n, line in enumerate(lines) if '"type":"MessageAdded"' in line]
        at = ends[after_messages - 1] if after_messages else len(lines)
        lines.insert(at, json.dumps(encode_entry(LogEntry(event, time=timestamp()))))
        path.write_text("\n".join(lines) + "\n")

    def transcript(self, session_id):
        lines = (self.session(session_id) / "transcript.jsonl").read_bytes().splitlines()
        return [json.loads(line) for line in lines]
