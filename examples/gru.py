"""An attention GRU, in the fast layers: sat-train --decoder examples.gru:GRUDecoder"""

import torch
from torch import nn

from show_attend_tell import AdditiveAttention, GRUCell, RecurrentLinear, Step, masked_mean


class GRUDecoder(nn.Module):
    capturable = True  # no method reads a tensor's value, so a GPU may replay steps as a graph

    def __init__(self, settings, words, channels):
        super().__init__()
        hidden = settings.hidden_size
        self.embedding = nn.Embedding(words, settings.embed_size)
        self.initial = nn.Linear(channels, hidden)
        self.attention = AdditiveAttention(channels, hidden, settings.attention_size)
        self.from_input = RecurrentLinear(settings.embed_size + channels, 3 * hidden)
        self.from_h, self.cell = RecurrentLinear(hidden, 3 * hidden), GRUCell()
        self.out = nn.Sequential(nn.Dropout(settings.dropout), nn.Linear(hidden, words))

    def start(self, grids, mask=None):
        h = self.initial(masked_mean(grids, mask)).tanh()
        return (grids, self.attention.keys(grids, mask)), (h,)

    def embed(self, words):
        return self.embedding(words)

    def step(self, memory, state, word, live):
        (grids, keys), (h,) = memory, state
        alpha = self.attention(keys, h).softmax(-1)
        x = torch.cat([word, self.attention.context(grids, alpha)], -1)
        h = self.cell(self.from_input(x), self.from_h(h), h)
        return Step((h,), h, alpha)

    def logits(self, output, previous):
        return self.out(output)
