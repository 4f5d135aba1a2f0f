"""Upgrades files of older formats as they are read. No other package handles old formats.

The old default settings are written out here, so that changing a default today does not change the
meaning of a stored file.
"""
