"""Judge policies from logged data alone."""
