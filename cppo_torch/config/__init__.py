"""Configuration dataclasses and their validation."""
