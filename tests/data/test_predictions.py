"""Matching predictions to references, as `sat-score` and `sat-compare` do."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner
from data_support import FORMATS, save_rows
from support import Patches, make_images, run_command

from show_attend_tell import SatError, extract_features, score_captions
from show_attend_tell.data.formats.captions import read_captions
from show_attend_tell.data.images import load_image
from show_attend_tell.data.names import coco_image_id
from show_attend_tell.data.predictions import read_predictions
from show_attend_tell.evaluate.commands.score import main
from show_attend_tell.evaluate.scores.images import ScoredImages
from show_attend_tell.shared.store.cache import Cache

pytestmark = pytest.mark.usefixtures("without_java")

TRUTH = {"a.jpg": "a dog runs far", "b.jpg": "two cats sleep here", "c.jpg": "one red bus stops"}
SPLITS = {"a.jpg": "train", "b.jpg": "test", "c.jpg": "test"}


def saved(content, name):
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))
    return Path(name)


def match(predictions, examples, **options):
    return read_predictions(saved(predictions, "predicted"), examples, Path("refs"), **options)


def karpathy(*splits):
    """Return examples where 1.tif has the imgid 0, 2.tif has the imgid 1, and so on."""
    images = [
        {"filename": f"{n + 1}.tif", "imgid": n, "split": split, "sentences": [{"raw": "A"}]}
        for n, split in enumerate(splits)
    ]
    return read_captions(saved({"images": images}, "dataset.json"))


TEST_IDS = ["2.tif", "3.tif"]


@pytest.mark.parametrize("required", [None, TEST_IDS])
@pytest.mark.parametrize("first", [1, 2])
def test_numbers_are_imgids_or_file_names_whichever_covers_a_split(first, required):
    examples = karpathy("train", "test", "test", "val")
    found = match({first: "x", first + 1: "y"}, examples, required=required)
    assert found == {"2.tif": "x", "3.tif": "y"}


@pytest.mark.parametrize("required", [None, TEST_IDS])
def test_imgids_of_a_whole_set_are_not_taken_for_file_names(required):
    examples = karpathy("train", "test", "test", "val", "val")
    found = match({n: f"for {n + 1}.tif" for n in range(5)}, examples, required=required)
    assert found == {f"{n}.tif": f"for {n}.tif" for n in range(1, 6)}


def test_numbers_that_fit_both_ways_are_refused():
    with pytest.raises(SatError, match="could be the imgid"):
        match({1: "x", 2: "y"}, karpathy("test", "test", "test"))


@pytest.mark.parametrize("imgids", [range(5), range(1, 5)])
def test_imgids_are_refused_by_a_cache_that_does_not_know_them(imgids):
    examples = [replace(e, columns={}) for e in karpathy("train", "test", "test", "val", "val")]
    with pytest.raises(SatError, match="may be row numbers"):
        match(dict.fromkeys(imgids, "x"), examples, required=TEST_IDS)


def test_such_a_cache_accepts_the_numbers_of_a_whole_splits_file_names():
    examples = [replace(e, columns={}) for e in karpathy("train", "test", "test", "val")]
    assert match({2: "x", 3: "y"}, examples, required=TEST_IDS) == {"2.tif": "x", "3.tif": "y"}


def test_a_file_name_wins_over_an_image_id_that_numbers_the_rows():
    rows = [{"image_id": n, "file_name": f"{3 - n}.tif", "caption": f"{3 - n}"} for n in (1, 2)]
    assert match(rows, karpathy("test", "test")) == {"1.tif": "1", "2.tif": "2"}


def test_a_required_example_without_a_prediction_is_named():
    with pytest.raises(SatError, match="no caption for 1 of the 2 images to score: 3.tif"):
        match({"2.tif": "x", "9.tif": "y"}, karpathy("val", "test", "test"), required=TEST_IDS)


@pytest.fixture
def studies():
    pairs = {"S1": ["x/a.png", "x/b.png"], "S2": ["x/c.png", "x/b.png"]}
    rows = [{"id": name, "image_path": pair, "report": "A"} for name, pair in pairs.items()]
    return read_captions(save_rows(rows, "json"))


@pytest.mark.parametrize(
    "name", ["x/a.png + x/b.png", ["x/a.png", "x/b.png"], ["A.png", "b"], "S1", "x/a.png"]
)
def test_a_study_is_named_by_its_images_its_id_or_an_image_of_its_own(studies, name):
    assert match([{"image": name, "caption": "x"}], studies) == {"x/a.png + x/b.png": "x"}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["x/b.png"], "could be x/a.png . x/b.png, x/c.png . x/b.png"),
        ([["x/b.png", "x/a.png"]], "has no captions for"),
        (["x/a.png", "S1"], "has a second prediction"),
    ],
)
def test_a_study_is_never_matched_by_guess_or_twice(studies, names, message):
    with pytest.raises(SatError, match=message):
        match([{"image": name, "caption": "x"} for name in names], studies)


@pytest.mark.parametrize("suffix", FORMATS)
def test_two_columns_of_captions_need_the_prediction_column(suffix):
    rows = [{"image": k, "caption": v, "blip2_caption": "no word fits"} for k, v in TRUTH.items()]
    files = save_rows(rows, suffix), saved(TRUTH, "references.json")
    with pytest.raises(SatError, match="--prediction-column blip2_caption"):
        score_captions(*files)
    assert score_captions(*files, prediction_column="blip2_caption")["bleu1"] < 0.01


def test_two_columns_of_single_words_are_ambiguous_too():
    with pytest.raises(SatError, match="--prediction-column ocr"):
        match("image,text,ocr\n1.tif,CCO,CCN", karpathy("test"))


def test_columns_that_cannot_be_captions_need_no_flag():
    table = "image,caption,score,model,prompt,at\n1.tif,a dog,0.5,blip2,a photo of,2024-01-02 10:00"
    assert match(table, karpathy("test")) == {"1.tif": "a dog"}


def score_some(names, **options):
    rows = [{"image": name, "caption": TRUTH[name], "split": SPLITS[name]} for name in TRUTH]
    predictions = saved({name: TRUTH[name] for name in names}, "predicted.json")
    return score_captions(predictions, save_rows(rows, "csv"), **options)


def test_predictions_for_part_of_a_split_are_refused():
    with pytest.raises(SatError, match="only 1 of the 3 images.*It lacks c.jpg.*--partial"):
        score_some(["b.jpg"])


def test_predictions_for_a_whole_split_are_scored():
    assert score_some(["b.jpg", "c.jpg"])["images"] == 2


def test_a_part_is_scored_on_request():
    assert score_some(["b.jpg"], partial=True)["images"] == 1


def score_lines(predictions, references):
    return score_captions(saved(predictions, "hyp.txt"), saved(references, "ref.txt"))


@pytest.mark.parametrize(
    "lines", [[*TRUTH.values()], ["{ a } b c d e k l m", "[ f , g ] h i j n o p q"]]
)
def test_files_of_bare_captions_are_paired_line_by_line(lines):
    scores = score_lines("\n".join(lines), "\n".join(lines) + "\n\n")
    assert (scores["images"], scores["bleu4"]) == (len(lines), pytest.approx(100))


def test_an_empty_line_is_an_empty_prediction():
    assert score_lines("\nc d\n", "a b\nc d\n")["rouge_l"] == pytest.approx(50)


@pytest.mark.parametrize(
    ("predictions", "references", "message"),
    [
        ("a\nb\n", "a\nb\nc\n", "hyp.txt has 2 lines, but ref.txt has 3"),
        ("a\nb\nc", "a\n\nc", "ref.txt, line 2: the reference is empty"),
        ("a dog", "image,caption\na.jpg,a dog", "does not say which image"),
        ("a.jpg a dog", "a.jpg a dog", "has no header"),
        ("1\ta dog", "1\ta dog", "no column is recognized"),
    ],
)
def test_lines_that_cannot_be_paired_are_refused(predictions, references, message):
    with pytest.raises(SatError, match=message):
        score_lines(predictions, references)


def groups(references, by):
    return list(score_captions(saved(TRUTH, "predicted.json"), references, by=by)["groups"])


@pytest.mark.parametrize(
    "values",
    [["1.1", "1.10", "2"], ["1", "2", "2.0"], ["Beach", "beach", "park"], ["NA", "True", "true"]],
)
def test_groups_are_the_values_as_written(values):
    rows = [
        {"image": k, "caption": TRUTH[k], "kind": v} for k, v in zip(TRUTH, values, strict=True)
    ]
    assert groups(save_rows(rows, "csv"), "kind") == values


def test_json_numbers_are_grouped_as_written_too():
    pairs = zip(TRUTH, ["1.1", "1.10", "2"], strict=True)
    lines = [f'{{"image": "{name}", "caption": "A b", "kind": {number}}}' for name, number in pairs]
    assert groups(saved("\n".join(lines), "references.jsonl"), "kind") == ["1.1", "1.10", "2"]


def test_grouping_by_a_dropped_column_gives_the_reason():
    rows = [{"image": name, "caption": "A", "rater": rater} for name in TRUTH for rater in "xy"]
    with pytest.raises(SatError, match="'rater' was dropped, because it has different values"):
        groups(save_rows(rows, "csv"), "rater")


def test_sat_score_takes_the_column_flags():
    rows = [{"scan": name, "truth": text, "model": text} for name, text in TRUTH.items()]
    path = str(save_rows(rows, "csv"))
    flags = "--image-column scan --caption-column truth --prediction-column model --json"
    result = CliRunner().invoke(main, [path, path, *flags.split()])
    assert json.loads(result.stdout)["bleu4"] == pytest.approx(100)


def test_sat_score_reports_a_missing_file_without_importing_torch():
    script = (
        "import sys; from click.testing import CliRunner;"
        "from show_attend_tell.evaluate.commands.score import main;"
        "print(CliRunner().invoke(main, ['a.json', 'b.json']).output, 'torch' in sys.modules)"
    )
    output = run_command("python", "-c", script).stdout
    assert "There is no file at" in output
    assert output.endswith("False\n")


@pytest.mark.parametrize(
    ("name", "number"),
    [("x/COCO_test2014_000000000005.jpg", 5), ("000000000042.jpg", 42), ("dog_7.jpg", None)],
)
def test_cocos_image_id_is_read_from_a_file_name(name, number):
    assert coco_image_id(name) == number


def test_an_id_that_a_spreadsheet_saved_with_a_decimal_point_is_still_that_id():
    table = "image,image_id,caption\n1.jpg,2.0,A\n2.jpg,1.0,B"
    assert match({1: "x"}, read_captions(saved(table, "a.csv"))) == {"2.jpg": "x"}


@pytest.fixture
def cached():
    """A cache of three examples, each with two images, two raters and a version number."""
    make_images(Path("photos"), 6)
    rows = [
        {"images": [f"00{n}.png", f"00{n + 3}.png"], "caption": "A", "version": v, "rater": rater}
        for n, v in enumerate(["1.1", "1.10", "2"])
        for rater in "xy"
    ]
    path = extract_features(images="photos", captions=save_rows(rows, "csv"), encoder=Patches())
    return ScoredImages.in_cache(Cache(path), range(3))


def test_a_cache_groups_by_the_text_but_gives_decoders_the_numbers(cached):
    assert cached.groups("version") == {"1.1": [0], "1.10": [1], "2": [2]}
    assert [columns["version"] for columns in cached.columns] == [1.1, 1.1, 2]


def test_a_cache_remembers_why_a_column_was_dropped(cached):
    with pytest.raises(SatError, match="'rater' was dropped, because.*run sat-extract again"):
        cached.groups("rater")


def test_a_metric_gets_all_of_an_examples_images_or_a_refusal(cached):
    assert cached.open_all(1) == [load_image(Path("photos", f"00{n}.png")) for n in (1, 4)]
    with pytest.raises(SatError, match="001.png . 004.png has several"):
        cached.open(1)
