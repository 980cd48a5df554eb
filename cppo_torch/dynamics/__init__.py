"""The learned dynamics model and its maximum likelihood fit."""
