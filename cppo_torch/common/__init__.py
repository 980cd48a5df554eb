"""Helpers that know nothing of reinforcement learning. No module here imports torch."""
