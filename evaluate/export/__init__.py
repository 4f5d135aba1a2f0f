"""Exports a trained run as a folder that can be shared, optionally with ONNX files."""
