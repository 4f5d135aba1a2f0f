"""Custom metrics, the SigLIP score, scores by group, and the detection of English."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from click.testing import CliRunner
from PIL import Image
from scored import measure
from support import make_images, toy_cache

from show_attend_tell import SatError, compare_runs, evaluate_run, score_captions, write_cache
from show_attend_tell.evaluate.commands import evaluate, score
from show_attend_tell.evaluate.scores import references as reference_module
from show_attend_tell.evaluate.scores.english import is_english
from show_attend_tell.evaluate.scores.images import ScoredImages
from show_attend_tell.evaluate.scores.metrics import Metric
from show_attend_tell.evaluate.scores.scoring import Scorer
from show_attend_tell.evaluate.scores.siglip import SigLIP
from show_attend_tell.shared.store.cache import Cache

pytestmark = pytest.mark.usefixtures("without_java")

CUSTOM_METRIC = """
from show_attend_tell import Metric

class Brevity(Metric):
    label = "Length %"

    def statistics(self, captioned):
        pairs = zip(captioned.captions, captioned.references)
        return [(len(ours.split()), len(theirs[0].split())) for ours, theirs in pairs]

    def score(self, rows):
        return 100 * rows[:, 0].sum() / rows[:, 1].sum()
"""


def write_files(predicted, references):
    Path("predictions.json").write_text(json.dumps(predicted))
    Path("true.csv").write_text(references, encoding="utf-8")
    return "predictions.json", "true.csv"


def test_a_custom_metric_is_scored_and_printed_by_sat_score():
    Path("custom_scores.py").write_text(CUSTOM_METRIC)
    files = write_files({"a": "a dog", "b": "a"}, "image,caption\na,a red dog\nb,the cat")
    assert score_captions(*files, metric="custom_scores:Brevity")["brevity"] == 60
    result = CliRunner().invoke(score.main, [*files, "--metric", "custom_scores:Brevity"])
    assert [line.split()[-1] for line in result.stdout.splitlines()[:2]] == ["%", "60.00"]
    assert "|metrics:brevity|" in result.stdout
    assert result.stderr.endswith("Next: sat-compare RUN predictions.json\n")


def test_a_custom_metric_gets_intervals_and_tests_in_a_comparison(toy_run):
    Path("custom_scores.py").write_text(CUSTOM_METRIC)
    value = evaluate_run(toy_run, metric=["custom_scores:Brevity"])["brevity"]
    Path("short.json").write_text(json.dumps({f"{row}.jpg": "a" for row in range(60)}))
    comparison = compare_runs([toy_run, "short.json"], metric="custom_scores:Brevity")
    ours, short = (row["scores"]["brevity"] for row in comparison["rows"])
    assert (ours["mean"], short["mean"], short["p_photos"] < 0.001) == (value, 20, True)
    assert ours["low"] <= value <= ours["high"]
    assert "brevity" not in compare_runs(toy_run)["rows"][0]["scores"]


def test_a_metric_written_from_the_manual_of_0_2_0_sees_what_that_promises():
    seen = {}

    class Length(Metric):
        def statistics(self, captioned):
            photos = captioned.photos
            seen.update(vars(captioned), names=photos.names, size=photos.open(1).size)
            seen.update(columns=photos.columns)
            return [len(caption.split()) for caption in captioned.captions]

    make_images(Path("photos"), 2)
    references = "image,caption,kind\n000.png,A red dog.,x\n001.png,The cat,y"
    files = write_files({"000.png": "A dog!", "001.png": "a"}, references)
    assert score_captions(*files, metric=Length(), images="photos")["length"] == 1.5
    assert (seen["captions"], seen["tokenized"]) == (["A dog!", "a"], ["a dog", "a"])
    assert seen["references"] == [["A red dog."], ["The cat"]]
    assert seen["tokenized_references"] == [["a red dog"], ["the cat"]]
    assert (list(seen["names"]), seen["size"]) == (["000.png", "001.png"], (16, 12))
    assert list(seen["columns"]) == [{"kind": "x"}, {"kind": "y"}]


class Mutator(Metric):
    """Changes everything that it is given."""

    def statistics(self, captioned):
        for captions, references in (
            (captioned.captions, captioned.references),
            (captioned.tokenized, captioned.tokenized_references),
        ):
            for caption, texts in zip(captions, references, strict=True):
                texts.append(caption)
        captioned.photos.names.reverse()
        captioned.photos.columns[0]["changed"] = True
        return [1.0] * len(captioned.captions)

    def score(self, rows):
        rows += 1
        return rows.mean()


class Witness(Metric):
    def statistics(self, captioned):
        self.seen = captioned.references, captioned.photos.names, captioned.photos.columns
        return [0] * len(captioned.captions)


def test_a_metric_cannot_change_another_score(toy_run):
    Path("wrong.json").write_text(json.dumps({f"{row}.jpg": "a cow" for row in range(60)}))
    alone, after = Witness(), Witness()
    clean, spoilt = (
        compare_runs([toy_run, "wrong.json"], metric=metrics)["rows"][1]["scores"]
        for metrics in ([alone], [Mutator(), after])
    )
    assert (spoilt.pop("mutator")["mean"], spoilt, after.seen) == (2, clean, alone.seen)


def test_a_metrics_class_may_be_given_for_an_instance(toy_run):
    assert evaluate_run(toy_run, metric=Witness)["witness"] == 0


def returning(rows, **attributes):
    return type("Mine", (Metric,), {"statistics": lambda *_: rows, **attributes})()


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ("spice", "no extra metric 'spice'"),
        ("absent:Class", "Cannot import"),
        ("json:JSONDecoder", "must be a show_attend_tell.Metric"),
        (5, "must be a show_attend_tell.Metric"),
        (Metric, "with a method `statistics`"),
        (type("Needy", (Witness,), {"__init__": lambda self, size: None}), "needs arguments"),
        (returning([1, 2], table="bleu"), "'bleu' is taken"),
        ("siglip=nowhere", "nowhere has no config.json"),
        (returning([1, 2], score=lambda *_: np.nan), "Mine gave nan"),
        (returning([1, 2], name="images"), "'images' is taken"),
        *((returning(rows), "each of the 2 images") for rows in (1, [1], [1, np.nan], [[1], []])),
    ],
)
def test_a_bad_metric_is_explained(metric, message):
    files = write_files({"a": "a dog", "b": "a"}, "image,caption\na,a red dog\nb,the cat")
    with pytest.raises(SatError, match=message):
        score_captions(*files, metric=metric)


def test_groups_have_ciders_weights_from_the_whole_set():
    predicted = {"a": "a red dog runs", "b": "a red cat", "c": "a blue bus"}
    true = ["a red dog runs far", "a red cat sits", "the blue bus"]
    rows = zip(predicted, true, ["pet", "pet", ""], strict=True)
    files = write_files(predicted, "\n".join(["image,caption,Kind", *map(",".join, rows)]))
    groups = score_captions(*files, by="kind")["groups"]
    each = 100 * measure(list(predicted.values()), [[text] for text in true]).cider
    assert {name: (value["images"], value["cider"]) for name, value in groups.items()} == {
        "": (1, pytest.approx(each[2])),
        "pet": (2, pytest.approx(each[:2].mean())),
    }
    assert groups["pet"]["bleu1"] == pytest.approx(100 * np.exp(1 - 9 / 7))
    with pytest.raises(SatError, match="no column 'class'. Choose from Kind"):
        score_captions(*files, by="class")


def test_a_caches_columns_group_an_evaluation(toy_run):
    columns = {"animal": [row % 3 for row in range(60)], "tags": [["x", "y"], ["x"]] * 30}
    features = toy_cache(Path("columns.h5"), columns=columns)
    scores = evaluate_run(toy_run, features=features, by="tags")
    assert {name: value["images"] for name, value in scores["groups"].items()} == {"x": 9, "y": 5}
    assert scores["groups"]["x"]["cider"] == scores["cider"]
    printed = CliRunner().invoke(evaluate.main, ["--features", features, "--by", "animal"]).stdout
    ends = [line.split()[-2:] for line in printed.splitlines()[:5]]
    assert ends == [["Images", "Group"], ["9", "(all)"], ["3", "0"], ["3", "1"], ["3", "2"]]
    with pytest.raises(SatError, match="There is no column 'animal'"):
        evaluate_run(toy_run, by="animal")


@pytest.mark.parametrize(
    ("references", "cider"),
    [(["a dog runs far"], None), (["a dog runs far"] * 3, None), (["a b c d", "e f g h"], 1000)],
)
def test_cider_is_missing_where_no_word_has_weight(references, cider):
    found = measure(references, [[text] for text in references]).metrics()
    assert (found["cider"], found["bleu4"]) == pytest.approx((cider, 100))


@pytest.mark.parametrize(
    "captions",
    [
        "seekor anjing berlari di pantai|dua anak bermain bola di taman",
        "een hond is aan het rennen in het gras|een man in een rode jas zit op een bank",
        "un perro mira a un gato|una mujer come pan en la mesa",
        "a menina corre na praia|um homem de camisa azul",
        "un chat dort sur la table|une femme en robe rouge dans un parc",
        "ein Mann in Rot an der Wand|ein Kind spielt mit dem Ball",
        "un cane corre sulla spiaggia|due bambini giocano a palla",
        "isang aso at pusa sa damuhan|mbwa anakimbia ufukweni",
        "a dog|a cat|ಬಿಳಿ ಕುರಿ",
    ],
)
def test_other_languages_get_no_english_meteor_whatever_their_letters(captions, monkeypatch):
    monkeypatch.delattr(reference_module, "ptb_tokenize")
    texts = captions.split("|")
    assert measure(texts, [[text] for text in texts]).metrics()["meteor"] is None


@pytest.mark.parametrize(
    "captions",
    [
        "A sign reads «Добро пожаловать в Москву»|the café|“red” bus",
        "two cats sleeping|children playing football|dog's ball",
        "No acute cardiopulmonary abnormality.|Lungs are clear.|Heart size normal",
        "In Istanbul a man greets Erdoğan|<start> image number 12 <end>",
    ],
)
def test_english_needs_no_small_words_and_may_quote_any_sign(captions):
    assert all(is_english([text]) for text in captions.split("|"))


def test_captions_in_two_languages_alternating_are_not_english():
    assert not is_english(["a dog runs", "ein Hund rennt schnell"] * 1500)


@pytest.fixture(scope="module")
def tiny_siglip(tmp_path_factory):
    """Return the folder of a tiny random SigLIP, and the same model loaded by transformers."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import SiglipConfig, SiglipModel

    folder = tmp_path_factory.mktemp("siglip")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    sizes["num_attention_heads"] = 2
    text = sizes | {"vocab_size": 5, "max_position_embeddings": 4}
    parts = {"text_config": text, "vision_config": sizes}
    torch.manual_seed(0)
    model = SiglipModel(SiglipConfig(**parts)).eval()
    (folder / "config.json").write_text(json.dumps(parts))
    safetensors.torch.save_file(model.state_dict(), folder / "model.safetensors")
    words = {word: index for index, word in enumerate(["<unk>", "</s>", "a", "dog", "cat"])}
    tokenizer = Tokenizer(models.WordLevel(words, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", None, [("</s>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder, model


@torch.no_grad()
def test_siglip_is_the_models_own_cosine_from_images_or_from_grids(tiny_siglip, capsys):
    folder, model = tiny_siglip
    files = make_images(Path("photos/deep"), 3)
    names, predicted = [f"{n:03}.png" for n in range(3)], ["a dog", "cat a cat a dog", "a dog"]
    photos = [
        Image.open(files["images"] / name).resize((224, 224), Image.BICUBIC) for name in names
    ]
    pixels = torch.from_numpy(np.stack(photos)).permute(0, 3, 1, 2) / 127.5 - 1
    output = model(torch.tensor([[2, 3, 1, 1], [4, 2, 4, 1], [2, 3, 1, 1]]), pixels)
    wanted = 100 * (output.image_embeds * output.text_embeds).sum(1)

    Path("predictions.json").write_text(json.dumps(dict(zip(names, predicted, strict=True))))
    arguments = {"references": files["captions"], "metric": f"siglip={folder}"}
    scores = score_captions("predictions.json", images="photos", **arguments)
    assert scores["siglip"] == pytest.approx(wanted.mean().item(), abs=1e-3)
    assert "favours captioners" in capsys.readouterr().err
    with pytest.raises(SatError, match="--images"):
        score_captions("predictions.json", **arguments)

    assert SigLIP(folder).statistics(Scorer([["seekor anjing"]]).metric_input(["x"])) is None

    shutil.rmtree("photos")
    grids = output.vision_model_output.last_hidden_state.numpy().reshape(3, 14, 14, -1)
    splits = ["train", "val", "test"]
    cache = Cache(
        write_cache(
            grids, names, [["a"]] * 3, splits=splits, encoder="x", out="f.h5", channels_first=False
        )
    )
    captioned = Scorer([["a"]] * 3, "words", ScoredImages.in_cache(cache, range(3))).metric_input(
        predicted
    )
    with pytest.raises(SatError, match="000.png is missing"):
        SigLIP(folder).statistics(captioned)
    cache.encoding = replace(cache.encoding, encoder="siglip", size=(224, 224))
    np.testing.assert_allclose(SigLIP(folder).statistics(captioned), wanted, atol=0.05)
