"""What decides whether work is accepted: check commands, the awm gate and output schemas."""
