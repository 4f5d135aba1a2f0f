"""Compares runs, and writes the results as tables, figures and reports."""
