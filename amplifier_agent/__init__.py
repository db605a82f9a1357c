"""A coding agent in one executable file."""

__version__ = "1.0.0"
