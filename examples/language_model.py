"""A frozen language model as the decoder, after ClipCap (Mokady, Hertz and Bermano, 2021).

Only the mapping from the grid to a prefix is trained, and only it is saved in the run folder.

sat-train --decoder examples.language_model:PrefixDecoder --learning-rate 3e-3 \\
    --word-dropout 0 --label-smoothing 0
"""

import os

import torch
from torch import nn
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from show_attend_tell import Step, Tokenizer

MODEL = os.environ.get("LANGUAGE_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
# The prefix stands inside a request, in the chat format on which the model was trained.
BEFORE, AFTER = "<|im_start|>user\n", " Caption this image.<|im_end|>\n<|im_start|>assistant"


class Subwords(Tokenizer):
    def __init__(self):
        self.subwords = AutoTokenizer.from_pretrained(MODEL)
        roles = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<repo_name>"]
        self.special = tuple(self.subwords.convert_tokens_to_ids(roles))  # pad, start, end, unknown

    def __len__(self):
        return len(self.subwords)

    def encode(self, text):
        plain = text.lower().strip(" .")
        return self.subwords.encode(plain, add_special_tokens=False, split_special_tokens=True)

    def decode(self, ids):
        return self.subwords.decode(ids)


class PrefixDecoder(nn.Module):
    tokenizer = Subwords()

    def __init__(self, settings, words, channels, prefix=8):
        super().__init__()
        self.lm = AutoModelForCausalLM.from_pretrained(MODEL).float().requires_grad_(False)
        width = self.lm.config.hidden_size
        self.queries = nn.Parameter(0.1 * torch.randn(prefix, width))
        self.read = nn.MultiheadAttention(width, 8, kdim=channels, vdim=channels, batch_first=True)
        self.mlp = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, width))

    def start(self, grids, mask=None):
        """The state is each layer's keys and values: of the prefix, and later of the words too."""
        queries = self.queries.expand(len(grids), -1, -1)
        padding = None if mask is None else ~mask
        prefix = queries + self.mlp(self.read(queries, grids, grids, padding)[0])
        before, after = (self._vectors(text).expand(len(grids), -1, -1) for text in (BEFORE, AFTER))
        return None, self._advance(torch.cat([before, prefix, after], 1), state=())[1]

    def embed(self, words):
        """The start token is read as the line break that opens the reply."""
        is_start = (words == self.tokenizer.special[1]).unsqueeze(-1)
        return torch.where(is_start, self._vectors("\n")[0], self.lm.get_input_embeddings()(words))

    def sequence(self, memory, state, words, live):
        batch = words.shape[1:3]  # images, captions
        flat = [x.flatten(0, 1) for x in state]
        output, state = self._advance(words.flatten(1, 2).transpose(0, 1), flat)
        state = tuple(x.unflatten(0, batch) for x in state)
        return Step(state, output.transpose(0, 1).unflatten(1, batch))

    def step(self, memory, state, word, live):
        whole = self.sequence(memory, state, word[None], live)
        return Step(whole.state, whole.output[0])

    def logits(self, output, previous):
        return self.lm.get_output_embeddings()(output)

    def _vectors(self, text):
        ids = self.tokenizer.subwords.encode(text, add_special_tokens=False)
        return self.lm.get_input_embeddings().weight[ids]

    def _advance(self, vectors, state):
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(zip(state[::2], state[1::2], strict=True)):
            cache.update(keys, values, layer)
        # By position, after the ids, mask and positions: transformers has renamed this argument.
        output = self.lm.base_model(None, None, None, cache, inputs_embeds=vectors, use_cache=True)
        return output[0], tuple(x for layer in cache.layers for x in (layer.keys, layer.values))
