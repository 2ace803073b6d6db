"""A detector as an ONNX graph, and its curve as a table."""
