"""The two stored formats: the cache and the run folder."""
