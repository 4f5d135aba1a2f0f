import itertools
import math
from pathlib import Path

import pytest
import torch
from model_inputs import as_inputs
from support import QUICK_TRANSFORMER, as_targets, outcome_of, random_model, words_of
from textbook import END, PAD
from torch import nn
from torch.testing import assert_close

from show_attend_tell import (
    ParallelDecoder,
    SatError,
    TransformerDecoder,
    evaluate_run,
    train_decoder,
    train_recipe,
)
from show_attend_tell.shared.model.model import TrainedModel
from show_attend_tell.shared.model.search.decoding import decode
from show_attend_tell.shared.model.search.stepper import ban_special_tokens
from show_attend_tell.shared.model.teacher_forcing import step_by_step, teacher_forced, words_fed
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.run import Run
from show_attend_tell.shared.text.tokenizer import SPECIAL_TOKENS, Vocabulary

pytestmark = pytest.mark.usefixtures("without_java")
TARGETS = as_targets([[[4, 5, 6, 7, 8, END], [7, END], [9, 4, END]], [[8, 9, END]]] * 4)
REAL = TARGETS != PAD


def transformer(seed=0, **settings):
    return random_model(seed, architecture="transformer", **settings)


def with_gradients(model, logits, *others):
    log_p = logits.log_softmax(-1).gather(-1, TARGETS[..., None]).squeeze(-1)[REAL]
    return [log_p, *others, *torch.autograd.grad(log_p.sum(), list(model.parameters()))]


def parallel(model, grids):
    forced = teacher_forced(model, as_inputs(grids), TARGETS)
    assert len(forced.logits) < TARGETS.numel()  # padding was skipped
    logits = forced.logits.new_zeros(TARGETS.numel(), 11).index_copy(0, forced.live, forced.logits)
    return logits.view(*TARGETS.shape, -1), forced.alpha[REAL]


def test_the_parallel_pass_equals_the_steps():
    model, grids = transformer()[0].double(), torch.randn(8, 7, 6)
    assert isinstance(model.decoder, ParallelDecoder)
    fed = words_fed(TARGETS)
    stepped = step_by_step(model.decoder, *model.start(as_inputs(grids), 3), model.embed(fed), REAL)
    logits = model.decoder.logits(stepped.output, fed)
    model.decoder.step = None  # training must not need it
    found = with_gradients(model, *parallel(model, grids))
    assert_close(found, with_gradients(model, logits, stepped.alpha[REAL]))


def test_it_equals_torchs_own_attention_with_a_grid_for_each_caption():
    model, grids = transformer()[0].double(), torch.randn(8, 7, 6)
    d, future = model.decoder, torch.ones(6, 6).triu(1).bool()

    def attend(q, k, v, out, mask=None):
        same = {f"{x}_proj_weight": torch.eye(16).double() for x in "qkv"}
        return nn.functional.multi_head_attention_forward(
            *(q, k, v, 16, 2, None, None, None, None, False, 0, out.weight, out.bias),
            **{"attn_mask": mask, "use_separate_proj_weight": True, **same},
        )[0]

    a = (grids.double() - model.feature_mean) / model.feature_deviation
    grid = d.grid(a.repeat_interleave(3, 0).transpose(0, 1)).chunk(2, -1)
    x = 4 * d.embedding(words_fed(TARGETS).flatten(1))
    angles = [[step / 10_000 ** (2 * pair / 16) for pair in range(8)] for step in range(6)]
    waves = [[wave(angle) for angle in row for wave in (math.sin, math.cos)] for row in angles]
    x = x + torch.tensor(waves, dtype=torch.float64)[:, None]
    for block in d.blocks:
        own, cross, norms = block.self_attention, block.cross_attention, block.norms
        x = x + attend(*own.qkv(norms[0](x)).chunk(3, -1), own.out, future)
        x = x + attend(cross.query(norms[1](x)), *grid, cross.out)
        x = x + block.feed_forward(norms[2](x))
    wanted = with_gradients(model, d.output(d.norm(x)).view(*TARGETS.shape, -1))
    assert_close(with_gradients(model, parallel(model, grids)[0]), wanted)


def test_a_step_reads_through_the_alpha_that_it_returns():
    """Its gradient is that of moving every head's weights alike, and no weight's is changed."""
    model, grids = transformer()[0].double(), torch.randn(2, 7, 6)
    memory, state = model.start(as_inputs(grids), 3)
    reads, middle = [], model.decoder.blocks[1].cross_attention
    middle.out.register_forward_pre_hook(lambda _, inputs: reads.extend(inputs))
    step = model.decoder.step(memory, state, model.embed(torch.randint(4, 11, (2, 3))))
    to_alpha, to_read = torch.autograd.grad(step.output.sin().sum(), [step.alpha, *reads])
    assert to_alpha.norm() > 0.01
    assert_close(to_alpha, torch.einsum("ichs,ihls->icl", to_read.view(2, 3, 2, 8), memory.values))


@pytest.mark.parametrize(("seed", "penalty"), [(0, 0), (1, 0.7), (2, 1), (3, 3)])
@torch.no_grad()
def test_a_wide_beam_is_exhaustive_search(seed, penalty):
    (model, settings), grid = transformer(seed, words=8), torch.randn(1, 6, 6)
    every = [[*ids, END] for n in (1, 2, 3) for ids in itertools.product(range(4, 8), repeat=n)]
    forced = teacher_forced(model, as_inputs(grid), as_targets([every]))
    ban_special_tokens(forced.logits, forced.rows(forced.fed), model.special)
    scores = forced.log_p()[0].sum(0)[0] / torch.tensor([len(y) for y in every]) ** penalty
    vocabulary, best = Vocabulary([*SPECIAL_TOKENS, *"abcd"]), int(scores.argmax())
    wide = Decoding(beam=5**4, length_penalty=penalty, precision="float32")
    (found,) = decode([TrainedModel(model, settings, 4)], [as_inputs(grid)], wide)
    assert found.words == words_of(vocabulary, every[best])
    assert found.score == pytest.approx(scores[best].item(), abs=1e-4)
    wanted = forced.alpha[: len(found.words), 0, best].view(-1, 2, 3)
    assert_close(torch.from_numpy(found.attention), wanted, atol=1e-5, rtol=0)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_it_learns_and_joins_an_lstm_in_an_ensemble(toy, toy_run, precision):
    settings = QUICK_TRANSFORMER | {"epochs": 12, "patience": 12, "dropout": 0}
    run = train_decoder(toy, **settings | {"precision": precision})
    assert evaluate_run(run, precision=precision)["bleu2"] > 70
    both = evaluate_run([run, toy_run], precision=precision)
    assert both["bleu2"] > 70
    assert "model:transformer+soft" in both["signature"]


def test_self_critical_training_takes_its_shape_and_raises_the_reward(toy):
    start = train_decoder(toy, epochs=3, **QUICK_TRANSFORMER)
    settings = {"objective": "self-critical", "learning_rate": 0.005, "batch_size": 16}
    run = Run.open(train_decoder(toy, init_from=start, epochs=8, patience=8, **settings))
    assert (run.settings.architecture, run.settings.layers) == ("transformer", 2)
    assert -run.history()[-1]["loss"] > 1.3 * -run.history()[0]["loss"] > 0


def test_a_subclass_trains_exactly_as_the_built_in_one(toy):
    settings = QUICK_TRANSFORMER | {"epochs": 1}
    wanted = outcome_of(train_decoder(toy, **settings))
    settings["decoder"] = "show_attend_tell:TransformerDecoder"
    assert outcome_of(train_decoder(toy, **settings)) == wanted
    del settings["architecture"]
    assert outcome_of(train_decoder(toy, **settings)) == wanted
    with pytest.raises(SatError, match="not a subclass of TransformerDecoder"):
        train_decoder(toy, architecture="transformer", decoder="show_attend_tell:LSTMDecoder")


@pytest.mark.parametrize("recipe", ["quick", "mine.toml"])
def test_a_flag_makes_a_recipe_a_transformers(toy, recipe):
    Path("mine.toml").write_text("layers = 1")
    (run,) = train_recipe(recipe, toy, architecture="transformer", epochs=1, embed_size=8)
    assert "decoder.blocks.0.norms.0.bias" in Run.open(run).best_weights()


def test_search_steps_through_a_subclasss_own_sequence():
    class Doubled(TransformerDecoder):
        def sequence(self, *arguments):
            whole = super().sequence(*arguments)
            return whole._replace(output=2 * whole.output)

    model, settings = random_model(architecture="transformer")
    plain, doubled = model.decoder, Doubled(settings, 11, 6)
    doubled.load_state_dict(plain.state_dict())
    memory, state = plain.start(torch.randn(2, 9, 6))
    state, word = tuple(x[:, None] for x in state), plain.embed(torch.tensor([[4], [5]]))
    wanted, found = (each.step(memory, state, word) for each in (plain, doubled))
    assert_close((found.output, found.alpha), (2 * wanted.output, wanted.alpha))
