"""Adaptive attention with a visual sentinel (Lu, Xiong, Parikh and Socher, 2017).

sat-train --decoder examples.sentinel:AdaptiveDecoder --penalty 0
"""

import torch
from torch import nn

from show_attend_tell import AdditiveAttention, LSTMCell, RecurrentLinear, Step, masked_mean


class AdaptiveDecoder(nn.Module):
    def __init__(self, settings, words, channels):
        super().__init__()
        self.hidden = hidden = settings.hidden_size
        self.embedding = nn.Embedding(words, settings.embed_size)
        self.project = nn.Sequential(nn.Linear(channels, hidden), nn.ReLU())
        # The LSTM's four gates, and a fifth for the sentinel.
        self.from_word = nn.Linear(settings.embed_size, 5 * hidden)
        self.from_image = nn.Linear(hidden, 5 * hidden, bias=False)
        self.from_h, self.cell = RecurrentLinear(hidden, 5 * hidden, bias=False), LSTMCell()
        self.attention = AdditiveAttention(hidden, hidden, settings.attention_size)
        self.W_s = RecurrentLinear(hidden, settings.attention_size)
        self.out = nn.Sequential(nn.Dropout(settings.dropout), nn.Linear(hidden, words))

    def start(self, grids, mask=None):
        v = self.project(grids)
        memory = v, self.attention.keys(v, mask), self.from_image(masked_mean(v, mask)[:, None])
        zeros = grids.new_zeros(len(grids), self.hidden)
        return memory, (zeros, zeros)

    def embed(self, words):
        return self.from_word(self.embedding(words))

    def step(self, memory, state, word, live):
        (v, keys, image), (h, c) = memory, state
        gates, g = (word + image + self.from_h(h)).split(4 * self.hidden, -1)
        h, c = self.cell(gates, c)
        s = g.sigmoid() * c.tanh()  # the sentinel: what the decoder knows without looking

        z = self.attention(keys, h)
        z_s = torch.tanh(self.W_s(s) + self.attention.W_h(h)) @ self.attention.v
        alpha = z.softmax(-1)
        beta = (z_s - z.logsumexp(-1)).sigmoid()[..., None]  # its share of a softmax over both
        context = beta * s + (1 - beta) * self.attention.context(v, alpha)
        return Step((h, c), context + h, alpha, gate=1 - beta.squeeze(-1))

    def logits(self, output, previous):
        return self.out(output)
