"""Captioning photos: from Python, from the command line and over HTTP."""
