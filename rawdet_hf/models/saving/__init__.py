"""Saving and pushing a model, with its card."""
