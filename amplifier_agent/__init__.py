"""A coding agent in one executable file.

    import amplifier_agent

    result = amplifier_agent.run("Fix the failing test.", cwd="/srv/shop", approve=True)

The names in `__all__` are the whole public API. Every module below this one is private.
"""

__version__ = "1.0.0"
__all__ = [
    "AgentError",
    "CancelToken",
    "ChangedFile",
    "Check",
    "Event",
    "Question",
    "Result",
    "Session",
    "TurnError",
    "Usage",
    "run",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amplifier_agent.api import (
        AgentError,
        CancelToken,
        ChangedFile,
        Check,
        Event,
        Question,
        Result,
        Session,
        TurnError,
        Usage,
        run,
    )
else:

    def __getattr__(name):
        # Every start of the command line imports this module, and needs none of these.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from amplifier_agent import api

        return getattr(api, name)
