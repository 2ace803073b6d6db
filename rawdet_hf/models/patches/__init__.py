"""All that replaces a library's layers or calls their private parts: one file for each library."""
