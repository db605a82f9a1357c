"""Receipts, plans, checks and completion gates for any coding agent. Start at `commands.call`."""
