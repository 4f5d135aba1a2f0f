"""Encoding images into a feature cache."""
