"""Runs side by side, and their tables."""
