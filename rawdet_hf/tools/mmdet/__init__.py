"""Checkpoints of the papers' MMDetection code."""
