"""The built-in prompts, agents, skills and modes, and finding the user's own."""
