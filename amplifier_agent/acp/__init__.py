"""The agent's side of the Agent Client Protocol, version 1, for editors."""
