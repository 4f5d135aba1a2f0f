"""Captioning images from Python, from the command line and over HTTP."""
