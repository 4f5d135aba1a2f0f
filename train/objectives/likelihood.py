"""The paper's objectives (section 4), for soft and for hard attention."""

import torch
from torch import Tensor

from show_attend_tell.shared.model.lstm import LocationPolicy, draw
from show_attend_tell.shared.model.model import Model
from show_attend_tell.shared.model.teacher_forcing import (
    TeacherForced,
    scheduled_words,
    teacher_forced,
    words_fed,
)
from show_attend_tell.shared.settings import Settings
from show_attend_tell.shared.text.tokenizer import Special, Tokenizer
from show_attend_tell.train.inputs.batches import Batch
from show_attend_tell.train.inputs.caches import Caches
from show_attend_tell.train.inputs.corpus import Corpus
from show_attend_tell.train.objectives.objective import Loss, Objective


class Likelihood(Objective):
    """Cross-entropy, plus the attention penalty (soft) or REINFORCE and entropy terms (hard)."""

    baseline: Tensor  # hard attention's REINFORCE baseline: a moving average of log p per word

    def __init__(self, settings: Settings, caches: Caches | None = None) -> None:
        super().__init__(settings, caches)
        self._penalty = settings.penalty if settings.applies("penalty") else 0
        self.register_buffer("baseline", torch.zeros(()))

    def corpus(self, tokenizer: Tokenizer, caches: Caches, rows: list[int]) -> Corpus:
        corpus = Corpus.of(tokenizer, caches, rows)
        if self.settings.captions_per_photo:
            corpus.draw_by_consensus(self.settings.captions_per_photo)
        return corpus

    def forward(self, model: Model, batch: Batch, progress: Tensor) -> Loss:
        settings, inputs, targets = self.settings, batch.inputs, batch.targets
        fed, policy = words_fed(targets, model.special), None
        if settings.teacher_forcing < 1:
            true_share = 1 - progress * (1 - settings.teacher_forcing)
            fed = scheduled_words(model, inputs, targets, true_share)
        if settings.word_dropout:
            fed = with_words_dropped(fed, settings.word_dropout, model.special)
        if settings.attention == "hard":
            cooling = (settings.end_temperature / settings.start_temperature) ** progress
            expected = torch.rand(len(inputs), device=targets.device) < settings.expected_share
            temperature = settings.start_temperature * cooling
            policy = LocationPolicy(draw, temperature, expected, settings.straight_through)
        forced = teacher_forced(model, inputs, targets, fed, policy)
        total, reported = self.of_pass(forced, policy)
        return Loss(self.with_decoder_losses(total, model, forced, batch), reported)

    def of_pass(self, forced: TeacherForced, policy: LocationPolicy | None = None) -> Loss:
        """Return the loss of a teacher-forced pass."""
        log_p, mean_log_p = forced.log_p()
        total = -log_p.lerp(mean_log_p, self.settings.label_smoothing).sum()
        if policy is not None:
            total = total - self._hard_terms(forced, log_p.detach(), policy.expected)
        elif forced.alpha is not None and self._penalty:
            total = total + self._penalty * doubly_stochastic(
                forced.alpha, forced.real, forced.mask
            )
        return Loss(total, torch.stack([-log_p.detach().sum(), forced.real.sum()]))

    def observe(self, reported: Tensor) -> None:
        """Update hard attention's baseline: b = 0.9 b + 0.1 log p."""
        self.baseline.lerp_(-reported[0] / reported[1], 0.1)

    def _hard_terms(self, forced: TeacherForced, log_p: Tensor, expected: Tensor | None) -> Tensor:
        """Return hard attention's REINFORCE and entropy terms, which are to be maximised.

        They are lambda_r (log p(y | s, a) - b) log p(s | a) + lambda_e H[s].
        """
        assert forced.alpha is not None
        assert forced.whole.location is not None
        log_alpha = forced.alpha.clamp_min(1e-30).log()
        log_p_s = (
            log_alpha.gather(-1, forced.whole.location.unsqueeze(-1)).squeeze(-1) * forced.real
        )
        if expected is not None:
            # Images that used the expected context instead of their sampled location get no
            # REINFORCE term.
            log_p_s = log_p_s.masked_fill(expected[:, None], 0)
        reward = (log_p - self.baseline) * forced.real
        reward = reward.flip(0).cumsum(0).flip(0) if self.settings.reward_to_go else reward.sum(0)
        entropy = -(forced.alpha * log_alpha).sum(-1) * forced.real
        return (self.settings.reinforce * reward * log_p_s + self.settings.entropy * entropy).sum()


def with_words_dropped(fed: Tensor, rate: float, special: Special) -> Tensor:
    """Replace random input words with <unk> (word dropout, Bowman et al., 2016).

    This makes the decoder rely more on the image.
    """
    words = (fed != special.pad) & (fed != special.start)
    dropped = words & (torch.rand(fed.shape, device=fed.device) < rate)
    return fed.masked_fill(dropped, special.unknown)


def doubly_stochastic(alpha: Tensor, real: Tensor, mask: Tensor | None = None) -> Tensor:
    """Return the paper's doubly stochastic attention penalty (section 4.2.1).

    It is sum_i (1 - sum_t alpha_ti)^2, summed over captions, and encourages a caption to attend to
    every location.
    """
    shortfall = 1 - (alpha * real.unsqueeze(-1)).sum(0)
    if mask is not None:
        shortfall = shortfall * mask[:, None]
    return (shortfall.square().sum(-1) * real[0]).sum()
