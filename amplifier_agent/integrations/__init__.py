"""Classes that other programs load. Those programs are never shipped."""
