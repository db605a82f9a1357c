"""What hosts read: JSON events, the result envelope and the protocol version."""
