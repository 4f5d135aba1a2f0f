"""The attention LSTM of Xu et al. (2015), section 3.1.2, with the paper's names.

Numbers in parentheses are those of the paper's equations.
Tensors are (images, captions, size): an image's captions, or its beams, share its grid.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from show_attend_tell.shared.model.contract import State, Step
from show_attend_tell.shared.model.layers import (
    AdditiveAttention,
    Dropout,
    LSTMCell,
    MaskedKeys,
    RecurrentLinear,
    ScalarLinear,
    gated,
    masked_mean,
)
from show_attend_tell.shared.settings import Settings


def most_probable(weights: Tensor) -> Tensor:
    return weights.argmax(-1)


def draw(weights: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """Sample an index along the last axis, in proportion to the weights."""
    running = weights.detach().cumsum(-1)
    chance = torch.rand(*weights.shape[:-1], 1, device=weights.device, generator=generator)
    # The random threshold lies in (0, sum of weights], so an index of weight zero is never drawn.
    return (running < (1 - chance) * running[..., -1:]).sum(-1)


class LocationPolicy(NamedTuple):
    """How hard attention picks its location. The default picks the most probable one."""

    choose: Callable[[Tensor], Tensor] = most_probable
    temperature: Tensor | float = 1.0
    # (images,): True for the images that use the expected context (the attention-weighted average,
    # as in soft attention) instead of one location.
    expected: Tensor | None = None
    # Whether gradients reach the attention weights as if attention were soft.
    straight_through: bool = False

    def weights(self, location: Tensor, alpha: Tensor) -> Tensor:
        """Return the weights with which hard attention averages the locations.

        They are one-hot at `location`, or `alpha` for the images that use the expected context.
        """
        one_hot = torch.zeros_like(alpha).scatter_(-1, location.unsqueeze(-1), 1)
        if self.straight_through:
            one_hot = one_hot + (alpha - alpha.detach())
        return self.either(one_hot, alpha)

    def either(self, for_location: Tensor, for_expected: Tensor) -> Tensor:
        """Select `for_expected` for images that use the expected context, else `for_location`."""
        if self.expected is None:
            return for_location
        return torch.where(self.expected[:, None, None], for_expected, for_location)


class Memory(NamedTuple):
    """The values that the decoder computes once per batch, and reads at every step."""

    a: Tensor  # the image features (the paper's annotation vectors), (images, locations, channels)
    keys: Tensor | MaskedKeys | None  # the attention keys, W_a a_i
    mean: Tensor  # the mean feature vector, (images, 1, channels)
    policy: LocationPolicy | None  # how hard attention picks a location; None for soft attention


class LSTMDecoder(nn.Module):
    """The paper's decoder, with soft attention, hard attention or none."""

    capturable = True

    def __init__(self, settings: Settings, words: int, channels: int) -> None:
        super().__init__()
        embed, hidden = settings.embed_size, settings.hidden_size
        self.settings, self.channels = settings, channels
        self.E = nn.Embedding(words, embed)
        self.f_init_h = _initial_mlp(channels, hidden)
        self.f_init_c = _initial_mlp(channels, hidden)
        attends, size = settings.attention != "none", settings.attention_size
        self.f_att = AdditiveAttention(channels, hidden, size) if attends else None
        self.f_beta = ScalarLinear(hidden) if settings.gate else None
        two_gates = settings.attention == "hard" and settings.gate and settings.location_gate
        self.f_beta_s = ScalarLinear(hidden) if two_gates else None
        # The paper's LSTM weight matrix T, split by input: word (W), hidden state (U) and context
        # (Z). Each layer outputs the four gates in the order i, f, o, g.
        self.W = nn.Linear(embed, 4 * hidden)
        self.U = RecurrentLinear(hidden, 4 * hidden, bias=False)
        self.Z = RecurrentLinear(channels, 4 * hidden, bias=False)
        self.cell = LSTMCell()
        self.dropout = Dropout(settings.dropout)
        if settings.deep_output:
            self.L_h = nn.Linear(hidden, embed)
            self.L_z = nn.Linear(channels, embed, bias=False)
        self.L_o = nn.Linear(embed if settings.deep_output else hidden, words)
        nn.init.normal_(self.E.weight, std=0.1)

    def start(
        self, a: Tensor, policy: LocationPolicy | None = None, mask: Tensor | None = None
    ) -> tuple[Memory, State]:
        """Return the values that all steps share, and the initial h and c as (images, hidden)."""
        if self.settings.attention == "hard":
            policy = policy or LocationPolicy()
        mean, keys = masked_mean(a, mask), None
        if self.f_att is not None:
            # Pass the mask only if there is one, since a subclass's attention layer may not accept
            # it.
            keys = self.f_att.keys(a) if mask is None else self.f_att.keys(a, mask)
        return Memory(a, keys, mean[:, None], policy), (self.f_init_h(mean), self.f_init_c(mean))

    def embed(self, y: Tensor) -> Tensor:
        """Return W E y, the word's contribution to the LSTM's gates in the paper's equation (1)."""
        W_E_y: Tensor = self.W(self.E(y))
        return W_E_y

    def step(self, memory: Memory, state: State, W_E_y: Tensor, live: Tensor | None = None) -> Step:
        """Attend to the image, then advance the LSTM by one word."""
        (a, keys, mean, policy), (h, c) = memory, state
        alpha = s = beta = None

        if self.f_att is None:
            z = mean.expand(-1, h.shape[1], -1)
        elif policy is None:
            e = self.f_att(keys, h)  # attention scores, equation (4)
            alpha = e.softmax(-1)  # attention weights, equation (5)
            z = self.f_att.context(a, alpha)  # soft context, equation (6): z = sum_i alpha_i a_i
        else:
            e = self.f_att(keys, h)  # attention scores, equation (4)
            alpha = (e / policy.temperature).softmax(-1)  # attention weights, equation (5)
            s = policy.choose(alpha)  # pick a location, equation (8): s ~ Multinoulli(alpha)
            # Hard context, equation (9): z = a_s.
            z = self.f_att.context(a, policy.weights(s, alpha))

        if self.f_beta is not None:
            gate = self.f_beta(h)
            if policy is not None and self.f_beta_s is not None:
                gate = policy.either(self.f_beta_s(h), gate)
            beta = torch.sigmoid(gate).squeeze(-1)  # the context's gate, section 4.2.1
            z = gated(beta, z)

        i_f_o_g = W_E_y + self.U(h) + self.Z(z)  # the LSTM's four gates, equation (1)
        h, c = self.cell(i_f_o_g, c)  # equations (2) and (3): c = f c + i g, h = o tanh(c)
        return Step((h, c), torch.cat([h, z], -1), alpha, beta, s)

    def logits(self, output: Tensor, y: Tensor) -> Tensor:
        """Apply the deep output layer to rows of `Step.output` and the previous words' ids."""
        h, z = output.split([output.shape[-1] - self.channels, self.channels], -1)
        x = self.dropout(h)
        if self.settings.deep_output:
            # Deep output layer, equation (7).
            x = self.dropout(torch.tanh(self.E(y) + self.L_h(x) + self.L_z(z)))
        logits: Tensor = self.L_o(x)
        return logits


def _initial_mlp(channels: int, hidden: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(channels, hidden), nn.Tanh(), nn.Linear(hidden, hidden), nn.Tanh()
    )
