"""What a model can do, and the environment that it does it in."""
