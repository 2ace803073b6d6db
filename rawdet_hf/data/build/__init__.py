"""Writing a dataset: `prepare` and `simulate`."""
