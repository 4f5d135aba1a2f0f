"""Scoring examples that have padding, or several images."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import QUICK, Patches, make_images

from show_attend_tell import (
    Metric,
    SatError,
    compare_runs,
    evaluate_run,
    extract_features,
    train_decoder,
)
from show_attend_tell.evaluate.scores.siglip import SigLIP

pytestmark = pytest.mark.usefixtures("without_java")


@pytest.fixture(scope="module")
def _studies_run(tmp_path_factory):
    """A run on 20 examples, of which every other one has two images."""
    folder = tmp_path_factory.mktemp("studies")
    make_images(folder / "images", 40)
    entries = [
        {
            "images": [f"{2 * n + i:03}.png" for i in range(1 + n % 2)],
            "caption": f"the study shows {('one lung', 'two lungs')[n % 2]}",
            "split": "train" if n < 14 else "val",
        }
        for n in range(20)
    ]
    (folder / "studies.json").write_text(json.dumps(entries))
    cache = extract_features(
        images=folder / "images",
        captions=folder / "studies.json",
        encoder=Patches(),
        size=32,
        out=folder / "feats.h5",
    )
    return train_decoder(cache, out=folder / "run", epochs=2, **QUICK)


@pytest.fixture
def studies_run(_studies_run):
    return shutil.copytree(_studies_run, Path("run"))


class ImageCount(Metric):
    def statistics(self, captioned):
        return [len(captioned.photos.open_all(place)) for place in range(len(captioned.captions))]


def test_an_example_of_several_images_is_scored_once(studies_run):
    scores = evaluate_run(studies_run, metric=ImageCount)
    assert (scores["images"], scores["imagecount"]) == (6, 1.5)


def test_a_comparison_takes_examples_of_several_images(studies_run):
    comparison = compare_runs(studies_run, baselines=True, columns="flops,edit", figure="f.png")
    assert (comparison["images"], len(comparison["rows"])) == (6, 3)
    assert comparison["rows"][0]["flops"] > 0


def test_boxes_refuse_examples_of_several_images(studies_run):
    with pytest.raises(SatError, match="--boxes needs one image for each example"):
        evaluate_run(studies_run, boxes="shapes")


def test_siglip_refuses_examples_of_several_images(studies_run):
    with pytest.raises(SatError, match="these examples have several"):
        evaluate_run(studies_run, metric=SigLIP())


def test_boxes_are_measured_on_the_image_and_not_on_its_padding():
    def boxes(size, resize):
        features = extract_features(
            "shapes",
            root="images",
            encoder=Patches(),
            size=size,
            resize=resize,
            limit=8,
            out=f"{resize}.h5",
        )
        run = train_decoder(features, epochs=1, **QUICK)
        return evaluate_run(run, boxes="shapes", precision="float32")["attention"]

    whole, padded = boxes(64, "whole"), boxes("64x128", "pad")
    for name in ("phrases", "uniform", "centre"):
        assert padded[name] == pytest.approx(whole[name])
    assert np.isfinite(list(padded.values())).all()
    assert padded["correctness"] == pytest.approx(whole["correctness"], rel=0.2)
