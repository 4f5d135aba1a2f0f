"""METEOR's reduced paraphrase table, and the user's cache folder that stores it."""

import gzip
import os
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner
from scored import measure

from show_attend_tell import compare_runs, evaluate_run
from show_attend_tell.evaluate import evaluation, user_cache
from show_attend_tell.evaluate.commands import compare, evaluate
from show_attend_tell.evaluate.scores import java, meteor, paraphrases, references
from show_attend_tell.evaluate.scores.java import toolkit_folder

WHOLE_TABLE = toolkit_folder("meteor") / "data" / "paraphrase-en.gz"
ENTRIES = [
    ("hot dog", "sausage"),
    ("america", "us"),
    ("shirt", "top"),
    ("café", "bar"),
    ("dog hot", "warm puppy"),
    ("cat", "kitten"),
]


@pytest.fixture
def cache_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(user_cache, "user_cache_path", lambda *_, **__: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture
def small_table(monkeypatch, tmp_path, cache_folder):
    path = tmp_path / "data" / "paraphrase-en.gz"
    path.parent.mkdir()
    path.write_bytes(gzip.compress("".join(f"0.5\n{a}\n{b}\n" for a, b in ENTRIES).encode()))
    monkeypatch.setattr(paraphrases, "toolkit_folder", lambda _: tmp_path)
    return path


def entries_for(*texts):
    lines = gzip.decompress(paraphrases.paraphrase_table(texts).read_bytes()).decode().splitlines()
    return list(zip(lines[1::3], lines[2::3], strict=True))


@pytest.mark.java
def test_the_reduced_table_gives_the_whole_tables_statistics_on_odd_text(monkeypatch, cache_folder):
    draw = random.Random(0)
    with gzip.open(WHOLE_TABLE, "rt", encoding="utf-8") as file:
        lines = file.read(30_000_000).split("\n")
    pairs = draw.sample(list(zip(lines[1:-3:3], lines[2:-2:3], strict=True)), 600)
    pairs += [("united states", "U.S.-based"), ("is not", "isn’t"), ("café", "coffee shop")]

    def garbled(phrase):
        words = ["the", "U.S.", *phrase.split(), "é", "man's"]
        joins = draw.choices(
            [" ", "-", "–", "--", "\u00a0", "/", "... "], [9, 4, 1, 1, 1, 1, 1], k=99
        )
        return "".join(map(str.__add__, words, joins))

    texts = [[garbled(phrase) for phrase in draw.sample(pair, 2)] for pair in pairs]
    captions = [caption for caption, _ in texts] * 2
    captions[len(texts) :] = references.ptb_tokenize(captions[: len(texts)])
    truths = [truth for _, truth in texts]
    truths += references.ptb_tokenize(truths)

    def statistics():
        program = meteor.start_meteor(truths)
        return meteor.meteor_statistics(program, captions, [[truth] for truth in truths])

    reduced = statistics()
    (table,) = (cache_folder / "paraphrases").iterdir()
    assert table.stat().st_size < WHOLE_TABLE.stat().st_size / 10
    monkeypatch.setattr(meteor, "paraphrase_table", lambda _: WHOLE_TABLE)
    np.testing.assert_array_equal(reduced, statistics())
    assert reduced[:, 16:20].any(1).sum() > 300  # captions with a paraphrase match


@pytest.mark.parametrize("chunk_bytes", [1, 9, 1000])
def test_an_entry_stays_if_either_phrase_can_occur(small_table, monkeypatch, chunk_bytes):
    monkeypatch.setattr(paraphrases, "_CHUNK_BYTES", chunk_bytes)
    assert entries_for("a hot-dog in the U.S.", "t-shirt café") == ENTRIES[:4]


def test_a_table_is_cut_only_once(small_table):
    first = entries_for("a cat")
    small_table.unlink()
    assert entries_for("a cat") == first == [("cat", "kitten")]


@pytest.mark.parametrize("kept_bytes", [0, 15, -1])
def test_a_damaged_table_is_cut_again(small_table, kept_bytes):
    path = paraphrases.paraphrase_table(["a cat"])
    path.write_bytes(path.read_bytes()[:kept_bytes])
    assert entries_for("a cat") == [("cat", "kitten")]


def test_without_a_writable_cache_folder_the_whole_table_is_used(small_table, cache_folder):
    cache_folder.write_text("a file is in the way")
    assert paraphrases.paraphrase_table(["a cat"]) == small_table


def test_concurrent_writers_all_get_the_table(small_table):
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(entries_for, ["a cat"] * 32)) == [[("cat", "kitten")]] * 32


def test_the_least_recently_used_files_are_deleted(cache_folder):
    paths = [user_cache.cache_path("kind", key) for key in range(user_cache.MAX_FILES + 1)]
    for age, path in enumerate(paths[:-1]):
        user_cache.write_cached(path, b"content")
        os.utime(path, (age, age))
    assert user_cache.read_cached(paths[0]) == b"content"
    user_cache.write_cached(paths[-1], b"content")
    assert [path for path in paths if not path.exists()] == [paths[1]]


@pytest.fixture
def meteor_starts(monkeypatch):
    """Replaces Java with a METEOR that finds perfect matches, and lists each start of it."""
    starts = []

    def start(*arguments):
        starts.append(arguments)
        perfect = f"2 2 0 0 2 2 {'0 ' * 14}1 2 2"
        return SimpleNamespace(exchange=lambda lines: [perfect] * len(lines))

    monkeypatch.setattr(references, "find_java", lambda: "java")
    monkeypatch.setattr(references, "ptb_tokenize", lambda texts: [t.lower() for t in texts])
    monkeypatch.setattr(meteor, "paraphrase_table", lambda _: "table")
    monkeypatch.setattr(meteor, "JavaProgram", start)
    return starts


def test_meteor_starts_before_the_search(toy_run, meteor_starts, monkeypatch):
    decode = evaluation.decode

    def decode_once_started(*arguments):
        deadline = time.monotonic() + 60
        while not meteor_starts:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return decode(*arguments)

    monkeypatch.setattr(evaluation, "decode", decode_once_started)
    assert evaluate_run(toy_run)["meteor"] == 100


def test_meteor_starts_once_for_all_rows(toy_run, meteor_starts):
    rows = compare_runs(toy_run, baselines=True)["rows"]
    assert (len(meteor_starts), [row["scores"]["meteor"]["mean"] for row in rows]) == (1, [100] * 3)


def test_a_comparison_of_cached_scores_starts_no_meteor(toy_run, meteor_starts):
    evaluate_run(toy_run)
    assert compare_runs(toy_run)["rows"][0]["scores"]["meteor"]["mean"] == 100
    assert len(meteor_starts) == 1


@pytest.mark.parametrize(("command", "argument"), [(evaluate, "--json"), (compare, "runs")])
def test_no_meteor_skips_only_meteor(toy_run, meteor_starts, command, argument):
    result = CliRunner().invoke(command.main, [argument, "--no-meteor"], catch_exceptions=False)
    assert (meteor_starts, "tokenizer:ptb-java" in result.stdout) == ([], True)


def test_meteor_is_added_to_cached_captions_without_decoding(toy_run, meteor_starts, capsys):
    assert evaluate_run(toy_run, meteor=False)["meteor"] is None
    assert compare_runs(toy_run)["rows"][0]["scores"]["meteor"]["mean"] == 100
    assert "Evaluating" not in capsys.readouterr().err


@pytest.mark.skipif(os.name == "nt", reason="the stand-in for Java is a script")
@pytest.mark.parametrize(
    ("behaviour", "message"),
    [
        ("time.sleep(60)", "timed out"),
        ("pass", "answered 1 lines with 0"),
        ("print('oops')", "not numbers"),
    ],
)
def test_a_failure_of_meteor_loses_only_meteor(
    monkeypatch, tmp_path, small_table, capsys, behaviour, message
):
    script = f"if '-jar' in sys.argv: {behaviour}\nelse: print(sys.stdin.read(), end='')"
    Path("java").write_text(f"#!{sys.executable}\nimport sys, time\n{script}")
    Path("java").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(java, "_SECONDS_TO_START", 3 if "sleep" in behaviour else 300)
    scores = measure(["a dog"], [["a dog"]]).metrics()
    assert (scores["meteor"], scores["bleu1"]) == (None, pytest.approx(100))
    assert message in capsys.readouterr().err
