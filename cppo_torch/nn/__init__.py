"""Torch building blocks: networks, distributions, optimizers, normalization and devices."""
