"""Training a detector, or the quantizer of a frozen one."""
