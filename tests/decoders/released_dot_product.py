"""As the first release's docs gave it, with plain layers. It must keep working unchanged."""

import torch
from torch import nn

from show_attend_tell import Step


class DotProductDecoder(nn.Module):
    def __init__(self, settings, words, channels):
        super().__init__()
        hidden, size = settings.hidden_size, settings.attention_size
        self.embedding = nn.Embedding(words, settings.embed_size)
        self.initial = nn.Linear(channels, 2 * hidden)
        self.key, self.query = nn.Linear(channels, size), nn.Linear(hidden, size)
        self.cell = nn.LSTMCell(settings.embed_size + channels, hidden)
        self.out = nn.Sequential(nn.Dropout(settings.dropout), nn.Linear(hidden, words))

    def start(self, grids):
        return (grids, self.key(grids)), self.initial(grids.mean(1)).tanh().chunk(2, -1)

    def embed(self, words):
        return self.embedding(words)

    def step(self, memory, state, word, live):
        (grids, keys), (h, c) = memory, state
        alpha = (self.query(h) @ keys.mT / keys.shape[-1] ** 0.5).softmax(-1)
        x = torch.cat([word, alpha @ grids], -1)
        flat = self.cell(x.flatten(0, 1), (h.flatten(0, 1), c.flatten(0, 1)))
        h, c = (each.view(h.shape) for each in flat)
        return Step((h, c), h, alpha)

    def logits(self, output, previous):
        return self.out(output)
