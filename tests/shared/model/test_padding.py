"""Padding never changes a result: an example is the same alone and in a batch with larger ones."""

import numpy as np
import pytest
import torch
from support import as_targets, random_model
from textbook import END
from torch.testing import assert_close

from show_attend_tell.shared.model.inputs import Inputs, Layout, round_up
from show_attend_tell.shared.model.model import TrainedModel
from show_attend_tell.shared.model.search.decoding import decode
from show_attend_tell.shared.model.search.evidence import find_evidence
from show_attend_tell.shared.model.teacher_forcing import teacher_forced
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.train.objectives.likelihood import Likelihood

LAYERS = {"grid_layer": 5, "positions": "grid"}
MODELS = [
    {},
    {"attention": "hard"},
    {"attention": "none"},
    {"architecture": "transformer"},
    LAYERS,
    {"architecture": "transformer", **LAYERS},
]
CAPTION = [4, 7, 5, END]


def example(parts, rows, columns):
    return Inputs(torch.randn(1, parts * rows * columns, 6), None, Layout(rows, columns))


def letterboxed(inputs, rows, columns):
    """Place each image at the top left of a larger grid, as `--resize pad` does, on noise."""
    grids = 9 * torch.randn(1, inputs.parts, rows, columns, 6)
    mask = torch.zeros(grids.shape[:-1], dtype=torch.bool)
    corner = (slice(None), slice(None), *map(slice, inputs.layout))
    grids[corner], mask[corner] = inputs.features.unflatten(1, (-1, *inputs.layout)), True
    return Inputs(grids.flatten(1, 3), mask.flatten(1), Layout(rows, columns))


def captions_of(trained, inputs):
    decoding = Decoding(precision="float32", hard_read="location")
    captions = list(decode([trained], [inputs], decoding))
    find_evidence([caption.trace for caption in captions], inputs)
    return captions


@pytest.mark.parametrize("settings", MODELS, ids=str)
@pytest.mark.parametrize("layout", [(2, 3), (1, 1)], ids=["images", "vectors"])
def test_a_caption_is_the_same_alone_and_beside_longer_examples(settings, layout):
    trained = TrainedModel(*random_model(**settings), max_steps=6)
    examples = [example(parts, *layout) for parts in (1, 5, 3)]
    for inputs, batched in zip(
        examples, captions_of(trained, Inputs.concatenate(examples)), strict=True
    ):
        (alone,) = captions_of(trained, inputs)
        assert (batched.text, batched.cells) == (alone.text, alone.cells)
        assert batched.score == pytest.approx(alone.score, abs=1e-5)
        if alone.attention is not None:
            np.testing.assert_allclose(batched.attention, alone.attention, atol=1e-5)
            np.testing.assert_allclose(batched.evidence, alone.evidence, atol=1e-4)


@pytest.mark.parametrize(
    ("parts", "layout", "shape"), [(1, (2, 3), (2, 3)), (2, (2, 3), (2, 2, 3)), (4, (1, 1), (1, 4))]
)
def test_maps_and_cells_have_the_examples_shape(parts, layout, shape):
    trained = TrainedModel(*random_model(attention="hard"), max_steps=6)
    caption, _ = captions_of(trained, Inputs.concatenate([example(n, *layout) for n in (parts, 7)]))
    assert caption.attention.shape == caption.evidence.shape == (len(caption.words), *shape)
    for weights, cell in zip(caption.attention, caption.cells, strict=True):
        assert weights[cell] == weights.max()


@pytest.mark.parametrize("settings", [{}, {"architecture": "transformer"}, LAYERS], ids=str)
def test_the_maps_of_a_letterboxed_image_are_zero_on_the_padding(settings):
    trained, image = TrainedModel(*random_model(**settings), max_steps=6), example(1, 2, 3)
    (alone,), (padded,) = (
        captions_of(trained, image),
        captions_of(trained, letterboxed(image, 4, 5)),
    )
    for name in ("attention", "evidence"):
        expected = np.pad(getattr(alone, name), [(0, 0), (0, 2), (0, 2)])
        np.testing.assert_allclose(getattr(padded, name), expected, atol=1e-4)


@pytest.mark.parametrize("settings", MODELS, ids=str)
def test_padding_changes_neither_the_loss_nor_its_gradients(settings):
    model, settings = random_model(penalty=0.7, **settings)
    images, results = example(2, 2, 3), []
    padded = letterboxed(images, 4, 5).padded(3)
    for inputs in (images, padded, padded.cropped()):
        loss = Likelihood(settings).of_pass(teacher_forced(model, inputs, as_targets([[CAPTION]])))
        gradients = torch.autograd.grad(loss.total, list(model.parameters()), allow_unused=True)
        results.append([loss.total, *gradients])
    assert_close(results[1:], [results[0]] * 2, atol=1e-4, rtol=1e-3)


def test_cropping_removes_only_what_is_padding_in_every_example():
    images = [letterboxed(example(1, *size), 6, 6) for size in ((2, 4), (3, 1))]
    assert Inputs.concatenate(images).cropped().layout == (3, 4)


def test_sampled_locations_are_a_share_of_each_examples_real_ones():
    model, _ = random_model()
    batch = Inputs.concatenate([example(parts, 1, 1) for parts in (1, 4, 10)] * 20)
    inputs = batch.with_sampled_locations(0.35)
    seen, every = model.grids(inputs), model.grids(batch)
    assert inputs.decoder_mask().sum(1).tolist() == [1, 2, 4] * 20
    for index, mask in enumerate(inputs.decoder_mask()):
        matches = (seen[index][mask][:, None] == every[index][batch.mask[index]]).all(-1)
        assert matches.sum(1).tolist() == [1] * len(matches)
        assert matches.sum(0).max() == 1


def test_each_example_gets_its_own_sample_of_locations():
    inputs = Inputs.concatenate([example(1, 2, 5) for _ in range(20)]).with_sampled_locations(0.35)
    samples = [frozenset(sample) for sample in inputs.sampled.tolist()]
    assert {len(sample) for sample in samples} == {4}
    assert frozenset.union(*samples) == set(range(10))


def test_lengths_are_rounded_up_to_few_sizes():
    assert all(length <= round_up(length) <= 1.5 * length for length in range(1, 300))
    assert sorted(set(map(round_up, range(1, 33)))) == [1, 2, 3, 4, 6, 8, 12, 16, 24, 32]


@pytest.mark.parametrize(
    ("positions", "sees_order", "sees_mirroring"),
    [("none", False, False), ("order", True, False), ("grid", True, True)],
)
def test_position_codes_show_what_they_are_set_to(positions, sees_order, sees_mirroring):
    (model, _), grids = random_model(positions=positions), torch.randn(1, 2, 2, 3, 6)
    plain, swapped, mirrored = (
        teacher_forced(
            model, Inputs(each.flatten(1, 3), None, Layout(2, 3)), as_targets([[CAPTION]])
        ).logits
        for each in (grids, grids.flip(1), grids.flip(3))
    )
    assert plain.allclose(swapped, atol=1e-4) != sees_order
    assert plain.allclose(mirrored, atol=1e-4) != sees_mirroring
