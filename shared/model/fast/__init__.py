"""Operators that make the decoder fast. None changes a result, so a reader can skip them."""
