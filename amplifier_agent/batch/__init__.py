"""Many checked tasks: reading them, running each in a child process, and keeping results."""
