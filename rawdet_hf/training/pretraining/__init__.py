"""Pre-training a backbone on simulated RAW, and measuring how it holds up."""
