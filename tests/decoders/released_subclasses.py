"""Subclasses of the built-in decoders, written for version 0.2.0, which had no masks."""

import torch

from show_attend_tell import LSTMDecoder, Step, TransformerDecoder


class CopiedStep(LSTMDecoder):
    def step(self, memory, state, word, live):
        (a, keys, _mean, _policy), (h, c) = memory, state
        alpha = self.f_att(keys, h).softmax(-1)
        z = self.f_att.context(a, alpha)
        h, c = self.cell(word + self.U(h) + self.Z(z), c)
        return Step((h, c), torch.cat([h, z], -1), alpha)


class MeanInStep(LSTMDecoder):
    def step(self, memory, state, word, live):
        return super().step(memory, state, word + self.Z(memory.a.mean(1, keepdim=True)), live)


class ScaledGrids(LSTMDecoder):
    def start(self, grids):
        return super().start(2 * grids)


class ScaledValues(TransformerDecoder):
    def sequence(self, memory, state, words, live):
        keys, values = memory
        return super().sequence(type(memory)(keys, 2 * values), state, words, live)
