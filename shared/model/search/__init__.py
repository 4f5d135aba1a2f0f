"""From a model to captions: beam search, sampling and ensembles."""
