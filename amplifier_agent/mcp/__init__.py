"""The client of the Model Context Protocol: other programs' tools, resources and prompts."""
