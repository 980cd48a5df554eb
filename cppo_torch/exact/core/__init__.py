"""Finite MDPs, array validation, confidence radii and coverage coefficients."""
