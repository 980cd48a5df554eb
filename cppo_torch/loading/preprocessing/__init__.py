"""From raw rows to transitions."""
