"""RAWDet-7's object-description track: how much of an object a model can still tell after quantization."""
