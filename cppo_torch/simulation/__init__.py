"""Episodes in real environments."""
