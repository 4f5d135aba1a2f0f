"""Build the model's `Inputs` from plain tensors."""

import torch

from show_attend_tell.shared.model.inputs import Inputs, Layout


def as_inputs(features):
    """Wrap (examples, locations, channels) features as one grid each, 3 wide if that divides."""
    locations = features.shape[1]
    columns = 3 if locations % 3 == 0 else locations
    return Inputs(torch.as_tensor(features), None, Layout(locations // columns, columns))
