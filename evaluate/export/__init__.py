"""A run as a folder to share, and as ONNX."""
