"""Boxes and classes: label files, and fitting them to frames."""
