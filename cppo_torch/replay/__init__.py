"""Normalized transitions and their sampling."""
