"""Lower bounds on a policy's worst-case value."""
