"""Self-critical sequence training (Rennie et al., 2017), with CIDEr-D as the reward."""

import torch
from torch import Tensor, nn

from show_attend_tell.shared.cache import Cache
from show_attend_tell.shared.model.attention import draw
from show_attend_tell.shared.model.model import Model
from show_attend_tell.shared.model.search.beam import roll_out
from show_attend_tell.shared.model.search.stepper import Stepper, ban_special_tokens
from show_attend_tell.shared.model.teacher_forcing import teacher_forced
from show_attend_tell.shared.run import Run, training_rows
from show_attend_tell.shared.text.tokenizer import tokenize
from show_attend_tell.shared.text.vocabulary import END, PAD
from show_attend_tell.train.inputs.batches import Batch
from show_attend_tell.train.objectives.cider import CiderD
from show_attend_tell.train.objectives.likelihood import Loss


class SelfCritical(nn.Module):
    def __init__(self, run: Run, cache: Cache) -> None:
        super().__init__()
        self._run, self._cache = run, cache
        self._cider = CiderD(map(self._references, training_rows(cache, run.settings)))

    def forward(self, model: Model, batch: Batch, _progress: Tensor) -> Loss:
        # Without dropout, so that the replay is the very policy that chose the words.
        model.eval()
        samples = self._run.settings.samples
        words = self._sample(model, batch.grids)
        rewards = self.rewards(words, batch.rows.tolist()).to(words.device)
        words, rewards, greedy = words[..., :samples], rewards[:, :samples], rewards[:, samples:]
        others = (rewards.sum(1, keepdim=True) - rewards) / (samples - 1)
        advantage = rewards - (greedy if greedy.numel() else others)

        forced = teacher_forced(model, batch.grids, words[: int(words.count_nonzero(0).max())])
        # Label smoothing leaves a stray word in most captions that are sampled as they stand, and
        # the reward then teaches only to avoid those. So the policy is the cooled distribution.
        cooled = forced.logits / self._run.settings.word_temperature
        sampler = forced._replace(logits=ban_special_tokens(cooled, forced.rows(forced.fed)))
        total = -(advantage * sampler.log_p()[0]).sum()
        return Loss(total, torch.stack([-rewards.sum(), rewards.new_tensor(rewards.numel())]))

    def observe(self, reported: Tensor) -> None:
        """The baseline comes from the batch itself, so there is nothing to keep."""

    def rewards(self, words: Tensor, rows: list[int]) -> Tensor:
        """(images, captions). The end token counts, or "with a" would be a good way to stop."""
        spelling = self._run.vocabulary.words
        scores = []
        for row, captions in zip(rows, words.permute(1, 2, 0).tolist(), strict=True):
            candidates = [[spelling[word] for word in each if word != PAD] for each in captions]
            scores.append(self._cider(candidates, self._references(row)))
        return torch.tensor(scores)

    @torch.no_grad()
    def _sample(self, model: Model, grids: Tensor) -> Tensor:
        """The sampled captions and then, if it is the critic, the greedy one."""
        settings = self._run.settings

        def choose(log_p: Tensor) -> Tensor:
            drawn, greedy = log_p[:, : settings.samples], log_p[:, settings.samples :]
            cooled = (drawn / settings.word_temperature).softmax(-1)
            return torch.cat([draw(cooled), greedy.argmax(-1)], 1)

        step = Stepper(model, grids, settings.samples + (settings.critic == "greedy"), None)
        return roll_out(step, step.start, self._run.max_steps, choose)[0]

    def _references(self, row: int) -> list[list[str]]:
        end, tokenizer = self._run.vocabulary.words[END], self._run.settings.tokenizer
        return [
            [*tokenize(caption, tokenizer), end] for caption in self._cache.entries[row].captions
        ]
