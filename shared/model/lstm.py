"""The attention LSTM of Xu et al. (2015), section 3.1.2, under the paper's names.

Tensors are (images, captions, size): an image's captions, or its beams, share its grid.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from show_attend_tell.shared.model.attention import Attention, LocationPolicy, read_hard, read_soft
from show_attend_tell.shared.model.fast.dropout import dropout
from show_attend_tell.shared.model.fast.linear import compute_dtype, recurrent_linear
from show_attend_tell.shared.model.fast.rows import Live, once_per_word
from show_attend_tell.shared.model.fast.tape import StepOperator
from show_attend_tell.shared.settings import Settings

State = tuple[Tensor, ...]


class Step(NamedTuple):
    """What a decoder's `step` returns. Each tensor starts with (images, captions)."""

    state: State
    output: Tensor  # what `logits` is given
    alpha: Tensor | None = None  # weights over the locations, for the penalty and for pictures
    gate: Tensor | None = None  # beta
    location: Tensor | None = None  # the one that hard attention read


class Memory(NamedTuple):
    """What stays the same at every step."""

    grids: Tensor
    mean: Tensor
    scores: StepOperator | None
    from_h: StepOperator  # one product for all of h's uses: the LSTM, the query and the gate
    sizes: list[int]  # of those three parts
    from_z: StepOperator
    policy: LocationPolicy


class Decoder(nn.Module):
    def __init__(self, settings: Settings, words: int, channels: int) -> None:
        super().__init__()
        embed, hidden = settings.embed_size, settings.hidden_size
        self.settings = settings
        self.E = nn.Embedding(words, embed)
        self.f_init_h = _initial_mlp(channels, hidden)
        self.f_init_c = _initial_mlp(channels, hidden)
        attends = settings.attention != "none"
        self.f_att = Attention(channels, hidden, settings.attention_size) if attends else None
        self.f_beta = nn.Linear(hidden, 1) if settings.gate else None
        # The LSTM's weights on the word, the state and the context; rows are i, f, o, g.
        self.W = nn.Linear(embed, 4 * hidden)
        self.U = nn.Linear(hidden, 4 * hidden, bias=False)
        self.Z = nn.Linear(channels, 4 * hidden, bias=False)
        if settings.deep_output:
            self.L_h = nn.Linear(hidden, embed)
            self.L_z = nn.Linear(channels, embed, bias=False)
        self.L_o = nn.Linear(embed if settings.deep_output else hidden, words)
        nn.init.normal_(self.E.weight, std=0.1)

    def start(self, grids: Tensor, policy: LocationPolicy | None = None) -> tuple[Memory, State]:
        """From (images, locations, channels): the memory, and h_0 and c_0 as (images, hidden)."""
        mean = grids.mean(1)
        grids = grids.to(compute_dtype(grids))
        uses_of_h = (self.U, self.f_att and self.f_att.W_h, self.f_beta)
        memory = Memory(
            grids=grids,
            mean=mean.unsqueeze(1),
            scores=self.f_att.bind(grids) if self.f_att else None,
            from_h=recurrent_linear(torch.cat([use.weight for use in uses_of_h if use])),
            sizes=[use.out_features if use else 0 for use in uses_of_h],
            from_z=recurrent_linear(self.Z.weight),
            policy=policy or LocationPolicy(),
        )
        return memory, (self.f_init_h(mean).to(mean.dtype), self.f_init_c(mean).to(mean.dtype))

    def embed(self, words: Tensor) -> Tensor:
        """The part of a step that depends on the word alone, W E y: it stays out of the loop."""
        return once_per_word(lambda y: self.W(self.E(y)), words)

    def step(self, memory: Memory, state: State, word: Tensor, live: Live = None) -> Step:
        """Look, then advance the LSTM by the embedded `word`. Rows not in `live` hold rubbish."""
        h, c = state
        U_h, query, beta = memory.from_h(h, live).split(memory.sizes, -1)

        if memory.scores is None:
            z, alpha, location = memory.mean.expand(-1, h.shape[1], -1), None, None
        elif self.settings.attention == "soft":
            z, alpha, location = read_soft(memory.scores(query, live), memory.grids)
        else:
            z, alpha, location = read_hard(memory.scores(query, live), memory.grids, memory.policy)

        gate = None
        if self.f_beta:
            gate = torch.sigmoid(beta.squeeze(-1) + self.f_beta.bias)
            z = gate.unsqueeze(-1) * z

        h, c = _lstm_cell((word + U_h + memory.from_z(z, live)).to(c.dtype), c)
        return Step((h, c), torch.cat([h, z], -1), alpha, gate, location)

    def logits(self, output: Tensor, previous: Tensor) -> Tensor:
        """The deep output layer, from rows of `Step.output` and the ids of the words fed."""
        rate = self.settings.dropout if self.training else 0
        h, z = output.split([self.U.in_features, self.Z.in_features], -1)
        x = dropout(h, rate)
        if self.settings.deep_output:
            x = dropout(torch.tanh(self.E(previous) + self.L_h(x) + self.L_z(z)), rate)
        logits: Tensor = self.L_o(x)
        return logits


def _initial_mlp(channels: int, hidden: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(channels, hidden), nn.Tanh(), nn.Linear(hidden, hidden), nn.Tanh()
    )


def _lstm_cell(gates: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    i, f, o, g = gates.chunk(4, -1)
    c = F.sigmoid(f) * c + F.sigmoid(i) * F.tanh(g)
    return F.sigmoid(o) * F.tanh(c), c
