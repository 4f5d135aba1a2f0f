"""Faster implementations of the decoder's operations. They are not needed to understand it."""
