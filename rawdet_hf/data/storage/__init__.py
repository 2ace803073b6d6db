"""A prepared dataset's files."""
