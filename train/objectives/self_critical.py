"""Self-critical sequence training (Rennie et al., 2017), with CIDEr-D as the reward."""

import torch
from torch import Tensor

from show_attend_tell.shared.model.attention import draw
from show_attend_tell.shared.model.model import Model
from show_attend_tell.shared.model.search.beam import roll_out
from show_attend_tell.shared.model.search.stepper import Stepper, ban_special_tokens
from show_attend_tell.shared.model.teacher_forcing import teacher_forced
from show_attend_tell.shared.run import Run
from show_attend_tell.shared.text.bleu import repeats_itself
from show_attend_tell.shared.text.tokenizer import tokenize
from show_attend_tell.shared.text.vocabulary import END, PAD
from show_attend_tell.train.inputs.batches import Batch
from show_attend_tell.train.inputs.caches import Caches
from show_attend_tell.train.inputs.corpus import GROUP_LIMIT, Corpus
from show_attend_tell.train.objectives.cider import CiderD
from show_attend_tell.train.objectives.objective import Loss, Objective


class SelfCritical(Objective):
    capturable = False  # the reward is computed on the host
    select = "cider"

    def __init__(self, run: Run, caches: Caches) -> None:
        super().__init__()
        self._run, self._caches = run, caches
        self._cider = CiderD(map(self._references, caches.training_rows(run.settings)))

    @classmethod
    def of(cls, run: Run, caches: Caches) -> "SelfCritical":
        return cls(run, caches)

    def corpus(self, run: Run, caches: Caches) -> tuple[Corpus, int]:
        """Each photo once, however many captions it has: a visit's reward reads them all."""
        corpus = Corpus.of(run, caches, caches.training_rows(run.settings), GROUP_LIMIT)
        return corpus, len(corpus.rows) * run.settings.samples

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

    def rewards(self, words: Tensor, rows: list[int]) -> Tensor:
        """(images, captions). The end token counts, or "with a" would be a good way to stop."""
        spelling = self._run.vocabulary.words
        scores, repeats = [], []
        for row, captions in zip(rows, words.permute(1, 2, 0).tolist(), strict=True):
            candidates = [[spelling[word] for word in each if word != PAD] for each in captions]
            scores.append(self._cider(candidates, self._references(row)))
            repeats.append(list(map(repeats_itself, candidates)))
        return torch.tensor(scores) - self._run.settings.repeat_penalty * torch.tensor(repeats)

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
        run, captions = self._run, self._caches.entries[row].captions
        tokens = (
            tokenize(text, run.settings.tokenizer, run.tokenizer_version) for text in captions
        )
        return [[*each, run.vocabulary.words[END]] for each in tokens]
