"""Self-critical sequence training (Rennie et al., 2017), with CIDEr-D as the reward."""

import torch
from torch import Tensor

from show_attend_tell.shared.model.inputs import Inputs
from show_attend_tell.shared.model.lstm import draw
from show_attend_tell.shared.model.model import Model
from show_attend_tell.shared.model.search.beam import roll_out
from show_attend_tell.shared.model.search.stepper import Stepper, ban_special_tokens
from show_attend_tell.shared.model.teacher_forcing import teacher_forced
from show_attend_tell.shared.store.run import Run
from show_attend_tell.shared.text.ngrams import CiderD, Weighed, repeats_itself
from show_attend_tell.shared.text.scoring import scored_tokens
from show_attend_tell.shared.text.tokenizer import Special, Tokenizer
from show_attend_tell.train.inputs.batches import Batch, round_up_steps
from show_attend_tell.train.inputs.caches import Caches
from show_attend_tell.train.inputs.corpus import GROUP_LIMIT, Corpus
from show_attend_tell.train.objectives.objective import Loss, Objective

_END = "<end>"
_MAX_CACHED = 8000  # images whose references' tf-idf vectors are cached, at about 30 kB each


class SelfCritical(Objective):
    """Self-critical sequence training, which maximises the CIDEr-D of sampled captions.

    In each step, `sample` generates captions, `with_rewards` scores them on the CPU, and `forward`
    computes the policy-gradient loss.
    """

    def __init__(self, run: Run, tokenizer: Tokenizer, caches: Caches) -> None:
        super().__init__(run.settings, caches)
        self._run, self._tokenizer, self._caches = run, tokenizer, caches
        self._score_as = caches.score_as(run.settings)
        self._cider = CiderD(
            map(self._references, caches.training_rows(run.settings, run.first_rows))
        )
        self._weighed: dict[int, Weighed] = {}

    def corpus(self, tokenizer: Tokenizer, caches: Caches, rows: list[int]) -> Corpus:
        """Return a corpus that visits each image once an epoch, however many captions it has."""
        corpus = Corpus.of(tokenizer, caches, rows, GROUP_LIMIT)
        corpus.learned = len(corpus.rows) * self.settings.samples
        return corpus

    @torch.no_grad()
    def sample(self, model: Model, inputs: Inputs) -> Tensor:
        """Sample captions for each image, and return them as (steps, images, captions)."""

        def choose(log_p: Tensor) -> Tensor:
            return draw((log_p / self.settings.word_temperature).softmax(-1))

        # A CUDA graph cannot stop sampling early when every caption has ended. Sample all steps
        # with --no-graphs too, so that both modes draw the same random numbers.
        stop_early = not (inputs.features.is_cuda and model.capturable)
        step = Stepper(model.eval(), inputs, self.settings.samples, None)
        return roll_out(step, step.start, self._run.max_steps, choose, model.special, stop_early)[0]

    def with_rewards(self, batch: Batch, words: Tensor) -> Batch:
        """Return the batch with these sampled captions as its targets, and their rewards."""
        on_cpu = words.cpu()
        longest = int((on_cpu != Special(*self._tokenizer.special).pad).sum(0).max())
        rewards = self.rewards(on_cpu, batch.rows.tolist()).to(words.device)
        return batch._replace(targets=words[: round_up_steps(longest)].clone(), rewards=rewards)

    def forward(self, model: Model, batch: Batch, _progress: Tensor) -> Loss:
        rewards = batch.rewards
        assert rewards is not None
        # Turn dropout off, so that the model gives the same probabilities as when it sampled the
        # words.
        forced = teacher_forced(model.eval(), batch.inputs, batch.targets)
        # A model trained with label smoothing puts an unrelated word into most captions sampled at
        # temperature 1, and the reward would only teach it to avoid such words. So captions are
        # sampled at a lower temperature, and the loss must use that temperature too.
        cooled = forced.logits / self.settings.word_temperature
        allowed = ban_special_tokens(cooled, forced.rows(forced.fed), model.special)
        log_p, _ = forced._replace(logits=allowed).log_p()

        # A caption's baseline is the mean reward of the image's other captions.
        baselines = (rewards.sum(1, keepdim=True) - rewards) / (self.settings.samples - 1)
        total = -((rewards - baselines) * log_p).sum()
        reported = torch.stack([-rewards.sum(), rewards.new_full((), rewards.numel())])
        return Loss(self.with_decoder_losses(total, model, forced, batch), reported)

    def rewards(self, words: Tensor, rows: list[int]) -> Tensor:
        """Return each sampled caption's reward, as (images, captions).

        The end token is scored as a word. Otherwise the model would learn to stop in mid-phrase,
        for example after "with a".
        """
        scores, repeats = [], []
        for row, captions in zip(rows, words.permute(1, 2, 0).tolist(), strict=True):
            candidates = list(map(self._words, captions))
            references = self._weighed_references(row)
            scores.append([self._cider.score(each, references) for each in candidates])
            repeats.append(list(map(repeats_itself, candidates)))
        return torch.tensor(scores) - self.settings.repeat_penalty * torch.tensor(repeats)

    def _words(self, ids: list[int]) -> list[str]:
        tokenizer = self._tokenizer
        words = scored_tokens(
            tokenizer.decode(tokenizer.without_special(ids)),
            self.settings.tokenizer,
            self._score_as,
        )
        return [*words, _END] if Special(*tokenizer.special).end in ids else words

    def _weighed_references(self, row: int) -> Weighed:
        weighed = self._weighed.get(row) or self._cider.weighed(self._references(row))
        if len(self._weighed) < _MAX_CACHED:
            self._weighed[row] = weighed
        return weighed

    def _references(self, row: int) -> list[list[str]]:
        return [
            [*scored_tokens(text, self.settings.tokenizer, self._score_as), _END]
            for text in self._caches.examples[row].captions
        ]
