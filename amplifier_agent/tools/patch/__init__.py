"""What `apply_patch` is built from."""
