"""Policies as functions in the user's units: loading, validation and export."""
