"""Pictures and web pages that show captions, maps and scores."""
