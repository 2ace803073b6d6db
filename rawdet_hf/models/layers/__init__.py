"""Layers that models share, and faster stand-ins for those of libraries."""
