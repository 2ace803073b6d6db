"""One detector under every curve and bit depth."""
