"""Talking to models: one module per wire format, and one table of vendors."""
