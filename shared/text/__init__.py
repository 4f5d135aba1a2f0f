"""Tokeniser, vocabulary and BLEU."""
