"""Caption metrics, and scores of attention maps against bounding boxes."""
