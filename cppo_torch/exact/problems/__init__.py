"""Problem construction from examples, environments and files."""
