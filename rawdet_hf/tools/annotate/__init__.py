"""Labelling new RAW files with a detector."""
