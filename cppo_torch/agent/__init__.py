"""Soft actor-critic on model rollouts."""
