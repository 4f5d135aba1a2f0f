"""The command-line interfaces, with one module for each command."""
