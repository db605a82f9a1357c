"""`serve`: start the HTTP server, or manage one that is running."""

import os

from amplifier_agent.cli.serve.flags import build_parser, settings_from

__all__ = ["build_parser", "main"]


def main(argv: list[str], prog: str) -> int:
    flags = build_parser(prog).parse_args(argv)
    if flags.command == "chat-completions":
        settings = settings_from(flags, os.environ)
        from amplifier_agent.server.lifecycle import serve

        serve(settings, show_key=True)
        return 0
    from amplifier_agent.cli.serve import control

    if flags.command == "stop":
        return control.stop(0 if flags.force else flags.timeout)
    return control.status() if flags.command == "status" else control.restart()
