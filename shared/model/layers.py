"""Layers for any recurrent decoder, on (images, captions, size) tensors.

Called alone, each is a plain expression in torch. Called from a decoder's `step` during training
or search, it computes the same values and gradients faster, with two differences. Its rows for
captions that have ended may hold any finite value, and on a GPU the LSTM's h has its gates' dtype.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from show_attend_tell.shared.model.fast import attention, operators
from show_attend_tell.shared.model.fast.linear import compute_dtype, recurrent_linear
from show_attend_tell.shared.model.fast.recurrence import current_recurrence
from show_attend_tell.shared.model.fast.rows import skips_padding


def masked_mean(grids: Tensor, mask: Tensor | None = None) -> Tensor:
    """Return the mean of (images, locations, channels) over the locations where `mask` is True."""
    if mask is None:
        return grids.mean(1)
    return (grids * mask.unsqueeze(-1)).sum(1) / mask.sum(1, keepdim=True)


def score_bias(mask: Tensor) -> Tensor:
    """Return what to add to attention scores so that their softmax is zero at padding."""
    return torch.where(mask, 0.0, -math.inf)


class RecurrentLinear(nn.Linear):
    """An `nn.Linear` that is faster when it is applied at every step of a recurrence."""

    def forward(self, x: Tensor) -> Tensor:
        if (recurrence := current_recurrence()) is None:
            return super().forward(x)
        linear = recurrence.once(lambda: recurrent_linear(self.weight, self.bias), self)
        return linear(x, recurrence.live_rows(x))


class ScalarLinear(RecurrentLinear):
    """A `RecurrentLinear` with one output. On a CPU it uses a matrix-vector product."""

    def __init__(self, inputs: int) -> None:
        super().__init__(inputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        if current_recurrence() is None or not skips_padding(x.device):
            return super().forward(x)
        rows = x.flatten(0, -2).to(self.weight.dtype)
        return torch.addmv(self.bias, rows, self.weight.view(-1)).view(*x.shape[:-1], 1)


class MaskedKeys(NamedTuple):
    """Attention keys bundled with their padding mask, so that `step` need not pass the mask."""

    keys: Tensor
    bias: Tensor  # (images, 1, locations): minus infinity at padding, and zero elsewhere


class AdditiveAttention(nn.Module):
    """e_i = v · tanh(W_a a_i + W_h h + b), where b is W_a's bias (Bahdanau et al., 2015)."""

    def __init__(self, channels: int, hidden_size: int, size: int) -> None:
        super().__init__()
        self.W_a = nn.Linear(channels, size)
        self.W_h = RecurrentLinear(hidden_size, size, bias=False)
        self.v = nn.Parameter(torch.randn(size) * size**-0.5)
        # Initialise with large weights. With small ones, tanh is nearly linear, so the hidden state
        # would shift all attention scores equally and have no effect on their softmax.
        nn.init.normal_(self.W_a.weight, std=channels**-0.5)
        nn.init.normal_(self.W_h.weight, std=2 * hidden_size**-0.5)

    def keys(self, grids: Tensor, mask: Tensor | None = None) -> Tensor | MaskedKeys:
        """Return the attention keys, W_a a_i, of (images, locations, channels) features.

        Call this once per batch, in the decoder's `start`.
        """
        keys: Tensor = self.W_a(grids)
        return keys if mask is None else MaskedKeys(keys, score_bias(mask[:, None]))

    def forward(self, keys: Tensor | MaskedKeys, h: Tensor) -> Tensor:
        """Return the scores e, as (images, captions, locations). Padding gets minus infinity."""
        if isinstance(keys, MaskedKeys):
            return self._scores(keys.keys, h) + keys.bias
        return self._scores(keys, h)

    def context(self, grids: Tensor, alpha: Tensor) -> Tensor:
        """Return the context vector, sum_i alpha_i a_i, as (images, captions, channels)."""
        if (recurrence := current_recurrence()) is None:
            return attention.plain_context(grids, alpha)
        # Cast the features to the compute dtype once. Autocast would cast them again at every step.
        context = recurrence.once(lambda: attention.Context(grids.to(compute_dtype(grids))), grids)
        return context(alpha, recurrence.active_mask(alpha))

    def _scores(self, keys: Tensor, h: Tensor) -> Tensor:
        query = self.W_h(h)
        if (recurrence := current_recurrence()) is None:
            return attention.plain_scores(keys, self.v, query)
        scores = recurrence.once(lambda: attention.Scores(keys, self.v), self, keys)
        return scores(query, recurrence.active_mask(query))


def gated(beta: Tensor, z: Tensor) -> Tensor:
    """Scale each caption's context z by its gate beta."""
    if current_recurrence() is None:
        return attention.plain_gated(beta, z)
    return attention.gated(beta, z)


class LSTMCell(nn.Module):
    """The LSTM's update. It has no weights: it takes the four gates before their activations."""

    def forward(self, i_f_o_g: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        """Return the next hidden state h and cell state c."""
        if current_recurrence() is None:
            return operators.plain_lstm(i_f_o_g, c)
        return operators.lstm(i_f_o_g, c)


class GRUCell(nn.Module):
    """The GRU's update, as torch defines it, without weights of its own.

    It takes the gates r, z and n before their activations, projected once from the input and once
    from the hidden state.
    """

    def forward(self, from_input: Tensor, from_h: Tensor, h: Tensor) -> Tensor:
        """Return the next hidden state."""
        if current_recurrence() is None:
            return operators.plain_gru(from_input, from_h, h)
        return operators.gru(from_input, from_h, h)


class Dropout(nn.Dropout):
    """An `nn.Dropout` that is faster on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        return operators.dropout(x, self.p) if self.training else x
