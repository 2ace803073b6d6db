"""What a dataset or a label file holds."""
