"""The machines that tools act on: this one, a sandbox or a twin, and the patches they produce."""
