"""Where the providers' keys and tokens come from."""
