"""CPPO: the adversary, its constraint and its radius."""
