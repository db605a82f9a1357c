"""A timeline as a trajectory in ATIF, the format that Harbor reads."""

import json
from datetime import datetime
from typing import Any

from amplifier_agent.core.events import ChangesSettled, CheckFinished, Compacted, TurnEnded
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import Message, Usage
from amplifier_agent.core.text import well_formed
from amplifier_agent.store.timeline import Step, Timeline

SCHEMA_VERSION = "ATIF-v1.7"


def as_atif(timeline: Timeline) -> str:
    return well_formed(json.dumps(_trajectory(timeline), indent=2, ensure_ascii=False)) + "\n"


def _trajectory(timeline: Timeline) -> Json:
    steps = [_without_empty(timestamp=_time(step.time), **_step(step)) for step in timeline.steps]
    # The format wants a step even of a run that ended before its first message.
    steps = steps or [{"source": "system", "message": "No message was recorded."}]
    usage, writer = timeline.usage, timeline.writer
    return _without_empty(
        schema_version=SCHEMA_VERSION,
        session_id=timeline.session_id or None,
        trajectory_id=timeline.session_id if timeline.agent else None,
        agent=_without_empty(
            name=timeline.agent or writer.name,
            version=writer.version,
            model_name=timeline.model or None,
            extra=_without_empty(provider=timeline.provider or None),
        ),
        steps=[{"step_id": number, **step} for number, step in enumerate(steps, 1)],
        final_metrics=_without_empty(
            total_prompt_tokens=usage.input,
            total_completion_tokens=usage.output,
            total_cached_tokens=usage.cache_read,
            total_cost_usd=_dollars(usage),
            total_steps=len(steps),
        ),
        subagent_trajectories=list(map(_trajectory, timeline.agents.values())),
        extra={"terminal": _terminal(timeline.ending), "timing": _timing(timeline)},
    )


def _step(step: Step) -> Json:
    match step.what:
        case CheckFinished(command, passed) as check:
            words = f"Check {'passed' if passed else 'failed'}: {command}"
            return {
                "source": "system",
                "message": words,
                "extra": {"check": {name: v for name, v in vars(check).items() if v is not None}},
            }
        case ChangesSettled(files, applied) as settled:
            changes = {"files": list(files), "applied": applied}
            return {"source": "system", "message": settled.headline, "extra": {"changes": changes}}
        case Compacted(before, after, summary):
            words = summary or "Old tool results were shortened."
            sizes = {"tokens_before": before, "tokens_after": after}
            return {"source": "system", "message": words, "extra": {"compaction": sizes}}
        case TurnEnded(_, _, error) as ending:
            words = error.message if error else "The turn was interrupted."
            return {"source": "system", "message": words, "extra": {"terminal": _terminal(ending)}}
        case Message(role="assistant") as reply:
            return {"source": "agent", **_reply(reply), "observation": _observation(step, reply)}
        case message:
            seen = _observation(step, message)
            return {"source": "user", "message": _content(message), "observation": seen}


def _reply(reply: Message) -> Json:
    calls = [
        {"tool_call_id": call.id, "function_name": call.name, "arguments": call.arguments}
        for call in reply.calls
    ]
    return {
        "message": reply.text,
        "model_name": reply.origin.partition("/")[2] or None,
        "reasoning_content": reply.thinking or None,
        "tool_calls": calls,
        "metrics": reply.usage and _metrics(reply.usage),
        "extra": _without_empty(duration_ms=reply.duration_ms),
    }


def _observation(step: Step, message: Message) -> Json:
    results = []
    for call_id in [*(call.id for call in message.calls), ""]:
        result, agents = step.results.get(call_id), dict.fromkeys(step.agents.get(call_id, ()))
        if result or agents:
            facts = result and _without_empty(
                is_error=result.is_error, duration_ms=result.duration_ms
            )
            results.append(
                _without_empty(
                    source_call_id=call_id or None,
                    content=result and _content(result),
                    subagent_trajectory_ref=[{"trajectory_id": agent} for agent in agents],
                    extra=facts,
                )
            )
    return _without_empty(results=results)


def _content(message: Message) -> str:
    """ATIF refers to images by path, and a trajectory is to be one file."""
    return message.text + "".join(f"\n[{image.media_type}]" for image in message.images)


def _metrics(usage: Usage) -> Json:
    return _without_empty(
        prompt_tokens=usage.input,
        completion_tokens=usage.output,
        cached_tokens=usage.cache_read,
        cost_usd=_dollars(usage),
        extra=_without_empty(cache_write_tokens=usage.cache_write or None),
    )


def _terminal(ending: TurnEnded | None) -> Json:
    error = ending and ending.error
    return _without_empty(
        status=ending.status if ending else "unfinished",
        error=error and {"code": error.code, "message": error.message},
    )


def _timing(timeline: Timeline) -> Json:
    started, ended = _time(timeline.started), _time(timeline.ended)
    if not (started and ended):
        return {}
    seconds = (
        datetime.fromisoformat(ended).timestamp() - datetime.fromisoformat(started).timestamp()
    )
    return {"started_at": started, "ended_at": ended, "duration_ms": round(seconds * 1000)}


def _time(text: str) -> str | None:
    """Messages that a caller or another program supplied may have no time."""
    try:
        datetime.fromisoformat(text)
    except ValueError:
        return None
    return text


def _dollars(usage: Usage) -> float | None:
    return None if usage.cost is None else float(usage.cost)


def _without_empty(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, [], {})}
