"""The `rawdet` command: flags in, and the Python call of the same name."""
