"""The model classes and their version spaces."""
