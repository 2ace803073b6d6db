"""Errors, files, options, threads and memory: what every room uses."""
