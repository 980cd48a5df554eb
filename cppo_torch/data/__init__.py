"""The in-memory dataset, in the user's units."""
