"""Uploading a model or a dataset."""
