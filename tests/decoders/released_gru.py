"""As the first release's docs gave it, with plain layers. It must keep working unchanged."""

import torch
from torch import nn

from show_attend_tell import Step


class GRUDecoder(nn.Module):
    def __init__(self, settings, words, channels):
        super().__init__()
        hidden, size = settings.hidden_size, settings.attention_size
        self.embedding = nn.Embedding(words, settings.embed_size)
        self.initial = nn.Linear(channels, hidden)
        self.key, self.query = nn.Linear(channels, size), nn.Linear(hidden, size)
        self.score = nn.Linear(size, 1, bias=False)
        self.cell = nn.GRUCell(settings.embed_size + channels, hidden)
        self.out = nn.Sequential(nn.Dropout(settings.dropout), nn.Linear(hidden, words))

    def start(self, grids):
        return (grids, self.key(grids)), (self.initial(grids.mean(1)).tanh(),)

    def embed(self, words):
        return self.embedding(words)

    def step(self, memory, state, word, live):
        (grids, keys), (h,) = memory, state
        hidden = torch.tanh(keys[:, None] + self.query(h)[:, :, None])
        alpha = self.score(hidden).squeeze(-1).softmax(-1)
        x = torch.cat([word, alpha @ grids], -1)
        h = self.cell(x.flatten(0, 1), h.flatten(0, 1)).view(h.shape)
        return Step((h,), h, alpha)

    def logits(self, output, previous):
        return self.out(output)
