"""Old formats, brought up to the newest as they are read. No other module knows about them.

The defaults of their time are written out here, so that no stored file depends on today's.
"""
