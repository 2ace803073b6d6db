"""Trainable ISPs, between the quantizer and the detector."""
