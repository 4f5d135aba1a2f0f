"""Text as written: captions come back with their case, punctuation and signs."""

import json
import random
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from support import QUICK

from show_attend_tell import (
    SatError,
    Settings,
    compare_runs,
    evaluate_run,
    export_run,
    score_captions,
    train_decoder,
    write_cache,
)
from show_attend_tell.shared.store.run import Run
from show_attend_tell.shared.text.scoring import (
    edit_similarity,
    exact_match,
    resolve_score_as,
    scored_tokens,
)
from show_attend_tell.train.folder.vocabulary import learn_text

pytestmark = pytest.mark.usefixtures("without_java")

SIGNS = ["a loaf at $2.75", "A banner: 30% off!", "a van marked B&B", "a 6\" nail (NASA's)"]
FORMULAS = [r"\frac { 3 } { y } - A", r"\Delta _ { a } ^ { \delta }", r"x ^ { 2 } \, \{ X \}"]
TRICKY = [
    *("dog", "Dog", "DOG", "dOg", "iPhone", "İki", "ıslak", "Straße", "STRASSE", "ǅ", "ΟΔΟΣ"),
    *("<unk>", "<end>", "<+>", "<capital>", "<no-ending>", "<", ">", "+", "\\", r"\Delta", "'s"),
    *(".", " .", "。", "!", "-", "2.5", "e\u0301", "\u0301", "\u200d", "\u200b", "狗", "👩‍🚀"),
    *[" "] * 12,
    *("\t", "\n", "\u00a0"),
]
CHARACTERS = [
    character
    for character in map(chr, range(32, min(sys.maxunicode, 0x1F700)))
    if unicodedata.category(character) not in ("Cn", "Cs", "Co", "Cc")
]


def vocabulary_for(captions, **settings):
    return learn_text(captions, Settings(**{"min_count": 1, **settings}), None).vocabulary


def cache_of(captions, out="feats.h5"):
    """Each caption has features of its own."""
    features = np.random.default_rng(0).normal(0, 0.2, (48, 4, 8))
    texts = [[captions[row % len(captions)]] for row in range(48)]
    for row, grid in enumerate(features):
        grid[:, row % len(captions)] += 3
    splits = ["train"] * 36 + ["val"] * 6 + ["test"] * 6
    ids = [f"{out}-{row}.jpg" for row in range(48)]
    return write_cache(features, ids, texts, encoder="made", splits=splits, out=out)


def captions_of(run, **flags):
    evaluate_run(run, split="test", **flags)
    (file,) = Path(run).glob("evaluations/*/captions.json")
    return {row["caption"] for row in json.loads(file.read_bytes())}


@pytest.mark.parametrize("unit", ["words", "chars"])
@pytest.mark.parametrize("seed", range(40))
def test_decoding_a_training_captions_ids_gives_it_back(seed, unit):
    draw = random.Random(seed)
    start, ending = draw.choice(["", "A ", "The"]), draw.choice(["", ".", " .", "。"])

    def caption():
        parts = [draw.choice(draw.choice([TRICKY, TRICKY, CHARACTERS])) for _ in range(8)]
        usual = [draw.random() < 0.8 for _ in range(2)]
        return start * usual[0] + "".join(parts) + ending * usual[1]

    captions = [caption() for _ in range(60)]
    vocabulary = vocabulary_for(captions, tokenizer=unit)
    decoded = [vocabulary.decode(vocabulary.encode(text)) for text in captions]
    assert decoded == [" ".join(text.split()) for text in captions]


def test_start_and_end_tokens_around_every_caption_are_not_learned():
    vocabulary = vocabulary_for(["<start> A dog. <end>", "startseq A cat. endseq"])
    assert sorted(vocabulary.words[4:]) == ["a", "cat", "dog"]


def test_the_forms_of_a_word_share_one_id():
    vocabulary = vocabulary_for(["a dog", "a dog", "a Dog", "a DOG"])
    assert len({vocabulary.encode(f"a {word}")[1] for word in ("dog", "Dog", "DOG")}) == 1


def test_a_typical_caption_takes_one_token_for_each_word():
    vocabulary = vocabulary_for(["Ein Hund läuft.", "Der Hund sieht ein Pferd.", "oh"])
    assert len(vocabulary.encode("Ein Hund sieht ein Pferd.")) == 5


@pytest.mark.parametrize("unit", ["words", "chars"])
def test_a_run_on_custom_data_says_its_captions_as_written(unit):
    run = train_decoder(cache_of(SIGNS), epochs=40, tokenizer=unit, dropout=0, **QUICK)
    assert captions_of(run) == set(SIGNS)


def test_normalized_text_is_lower_case_words():
    run = train_decoder(
        cache_of(["A Dog runs!", "Cats, too."]), epochs=9, text="normalized", **QUICK
    )
    assert captions_of(run) == {"a dog runs", "cats too"}


@pytest.mark.parametrize("first", ["as-written", "normalized"])
@pytest.mark.parametrize("second", ["as-written", "normalized"])
def test_fine_tuning_keeps_the_words_of_a_source_of_either_kind(first, second):
    cache = cache_of(["The man's Dog runs.", "A cat sits."])
    source = train_decoder(cache, epochs=12, text=first, out="source", **QUICK)
    run = train_decoder(cache, init_from=source, text=second, epochs=1, learning_rate=0.0)
    written = {"The man's Dog runs.", "A cat sits."}
    normalized = {"the man's dog runs", "a cat sits"}
    assert captions_of(run) == (written if second == "as-written" else normalized)


def test_fine_tuning_keeps_commands_that_differ_only_in_case():
    source = train_decoder(cache_of([r"\delta \sigma"]), epochs=1, out="source", **QUICK)
    run = train_decoder(cache_of([r"\Delta x"], "more.h5"), init_from=source, epochs=1)
    assert {r"\delta", r"\Delta", r"\sigma"} <= set(Run.open(run).vocabulary.words)


def test_a_run_whose_captions_have_control_characters_can_be_exported():
    run = train_decoder(cache_of(["a dog\x92s bone"]), epochs=1, **QUICK)
    assert "dogs" in Run.open(export_run(run, out="exported")).vocabulary.words


def test_exported_seeds_still_share_a_row():
    runs = train_decoder(cache_of(SIGNS), epochs=1, seeds=2, **QUICK)
    exports = [export_run(runs / f"seed={seed}", out=f"export{seed}") for seed in (0, 1)]
    assert len(compare_runs(exports, features="feats.h5")["rows"]) == 1


def test_a_table_from_sat_caption_gives_back_captions_that_look_like_spreadsheet_formulas():
    Path("predicted.csv").write_text("image,caption,score\na.png,'- x ^ 2,-0.1\n")
    Path("true.json").write_text(json.dumps({"a.png": ["- x ^ 2"]}))
    assert score_captions("predicted.csv", "true.json", score_as="written")["exact"] == 100


def test_exact_ignores_other_tools_start_and_end_tokens():
    assert exact_match("a dog", ["<start> a dog <end>"]) == 100


def test_the_edit_similarity_can_pick_the_best_epoch():
    run = train_decoder(cache_of(FORMULAS), epochs=8, patience=8, select="edit", **QUICK)
    history = Run.open(run).history()
    best = [record for record in history if record["best"]][-1]
    assert (
        best["val_edit"] == max(record["val_edit"] for record in history) > history[0]["val_edit"]
    )


def test_cider_does_not_pick_an_epoch_for_formulas_until_the_protocol_is_named():
    with pytest.raises(SatError, match="--score-as written"):
        train_decoder(cache_of(FORMULAS), select="cider", **QUICK)


@pytest.mark.parametrize("references", [["A dog."], ["A dog , wet , runs on the sand ."], SIGNS])
def test_ordinary_captions_are_scored_as_coco(references):
    assert resolve_score_as("auto", references) == "coco"


def test_the_written_protocol_counts_case_and_punctuation():
    assert scored_tokens(r"No rust, \frac{A}", score_as="written") == [
        *("No", "rust", ",", r"\frac", "{", "A", "}")
    ]


@pytest.mark.parametrize(
    ("caption", "exact", "edit"),
    [("x  ^ { 2 }", 100, 100), ("X ^ { 2 }", 0, 80), ("x ^ 2", 0, 60), ("", 0, 0)],
)
def test_exact_and_edit_compare_with_the_nearest_reference(caption, exact, edit):
    references = ["y", "x ^ { 2 }"]
    assert exact_match(caption, references) == exact
    assert edit_similarity(caption, references) == pytest.approx(edit)


def test_the_edit_similarity_can_count_characters():
    assert edit_similarity("ein Hand", ["ein Hund"], "chars") == pytest.approx(100 * 7 / 8)
