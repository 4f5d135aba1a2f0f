"""Pretrained word vectors, from GloVe's or fastText's text file. Only a new run reads the file.

sat-train --decoder examples.word_vectors:WithVectors --embed-size 300 --decoder-option file=F.txt
"""

from pathlib import Path

import torch

from show_attend_tell import LSTMDecoder, SatError


class WithVectors(LSTMDecoder):
    def __init__(self, settings, words, channels, vocabulary, file, freeze=False):
        super().__init__(settings, words, channels)
        self.ids, self.file = {word: index for index, word in enumerate(vocabulary)}, Path(file)
        self.E.requires_grad_(not freeze)

    def initialize(self):
        size, found = self.settings.embed_size, 0
        with self.file.open(encoding="utf-8") as lines:
            for word, *numbers in (line.rstrip().split(" ") for line in lines):
                if word in self.ids and len(numbers) == size:
                    self.E.weight[self.ids[word]] = torch.tensor(list(map(float, numbers)))
                    found += 1
        if not found:
            raise SatError(f"{self.file} has no vector of size {size}. Check --embed-size.")
