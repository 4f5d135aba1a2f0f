"""Layers for any recurrent decoder, on (images, captions, size) tensors.

Called alone, each is a plain expression in torch. Called from a decoder's `step` in
training or search, it gives the same values and gradients faster. Its rows for captions that
have ended may then hold anything finite, and on a GPU the LSTM's h has the type of its gates.
"""

import torch
from torch import Tensor, nn

from show_attend_tell.shared.model.fast import attention, operators
from show_attend_tell.shared.model.fast.linear import compute_dtype, recurrent_linear
from show_attend_tell.shared.model.fast.recurrence import current_recurrence
from show_attend_tell.shared.model.fast.rows import skips_padding


class RecurrentLinear(nn.Linear):
    """`nn.Linear`, for a weight that is applied at every step."""

    def forward(self, x: Tensor) -> Tensor:
        if (recurrence := current_recurrence()) is None:
            return super().forward(x)
        linear = recurrence.once(lambda: recurrent_linear(self.weight, self.bias), self)
        return linear(x, recurrence.live_in(x))


class ScalarLinear(RecurrentLinear):
    """With one output. On a CPU, setting up a matrix product would outlast the sum."""

    def __init__(self, inputs: int) -> None:
        super().__init__(inputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        if current_recurrence() is None or not skips_padding(x.device):
            return super().forward(x)
        rows = x.flatten(0, -2).to(self.weight.dtype)
        return torch.addmv(self.bias, rows, self.weight.view(-1)).view(*x.shape[:-1], 1)


class AdditiveAttention(nn.Module):
    """e_i = v · tanh(W_a a_i + W_h h + b), where b is W_a's bias (Bahdanau et al., 2015)."""

    def __init__(self, channels: int, hidden_size: int, size: int) -> None:
        super().__init__()
        self.W_a = nn.Linear(channels, size)
        self.W_h = RecurrentLinear(hidden_size, size, bias=False)
        self.v = nn.Parameter(torch.randn(size) * size**-0.5)
        # While tanh is still linear, W_h h shifts all scores alike and the map cannot move.
        nn.init.normal_(self.W_a.weight, std=channels**-0.5)
        nn.init.normal_(self.W_h.weight, std=2 * hidden_size**-0.5)

    def keys(self, grids: Tensor) -> Tensor:
        """W_a a_i for (images, locations, channels) grids. Make them once, in `start`."""
        keys: Tensor = self.W_a(grids)
        return keys

    def forward(self, keys: Tensor, h: Tensor) -> Tensor:
        """The scores e, as (images, captions, locations)."""
        query = self.W_h(h)
        if (recurrence := current_recurrence()) is None:
            return attention.plain_scores(keys, self.v, query)
        scores = recurrence.once(lambda: attention.Scores(keys, self.v), self, keys)
        return scores(query, recurrence.going_in(query))

    def context(self, grids: Tensor, alpha: Tensor) -> Tensor:
        """sum_i alpha_i a_i, as (images, captions, channels)."""
        if (recurrence := current_recurrence()) is None:
            return attention.plain_context(grids, alpha)
        # Autocast would convert the grids again at every step.
        converted = recurrence.once(lambda: grids.to(compute_dtype(grids)), grids)
        return attention.context(converted, alpha, recurrence.going_in(alpha))


def gated(beta: Tensor, z: Tensor) -> Tensor:
    """beta z, with one beta for each caption."""
    if current_recurrence() is None:
        return attention.plain_gated(beta, z)
    return attention.gated(beta, z)


class LSTMCell(nn.Module):
    """The LSTM's update. It has no weights: it takes the four gates before their activations."""

    def forward(self, i_f_o_g: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        """The next h and c."""
        if current_recurrence() is None:
            return operators.plain_lstm(i_f_o_g, c)
        return operators.lstm(i_f_o_g, c)


class GRUCell(nn.Module):
    """The GRU's update, as torch defines it. It has no weights: it takes two sets of r, z, n."""

    def forward(self, from_input: Tensor, from_h: Tensor, h: Tensor) -> Tensor:
        """The next h."""
        if current_recurrence() is None:
            return operators.plain_gru(from_input, from_h, h)
        return operators.gru(from_input, from_h, h)


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return operators.dropout(x, self.p) if self.training else x
