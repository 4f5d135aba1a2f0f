"""Trains a decoder on a feature cache."""
