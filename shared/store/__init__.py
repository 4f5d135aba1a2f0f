"""The two formats stored on disk: the feature cache and the folder of a training run."""
