"""Replacing this program with another version of it."""
