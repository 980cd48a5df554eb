"""Online and offline evaluation of policies."""
