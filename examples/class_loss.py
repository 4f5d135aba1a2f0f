"""An auxiliary loss: the first step's state must also tell the image's class.

sat-train --decoder examples.class_loss:WithClass --decoder-option 'classes=["beach", "forest"]'
"""

import torch
import torch.nn.functional as F
from torch import nn

from show_attend_tell import LSTMDecoder


class WithClass(LSTMDecoder):
    def __init__(self, settings, words, channels, classes, column="class", weight=0.2):
        super().__init__(settings, words, channels)
        self.classes, self.column, self.weight = classes, column, weight
        self.classify = nn.Linear(settings.hidden_size, len(classes))

    def losses(self, memory, whole, columns):
        h = whole.output[0, :, 0, : self.settings.hidden_size]  # the same for all of its captions
        labels = [self.classes.index(name) for name in columns[self.column]]
        loss = F.cross_entropy(self.classify(h), torch.tensor(labels, device=h.device))
        return {"class": self.weight * loss}
