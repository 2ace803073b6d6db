"""The real-time detectors."""
