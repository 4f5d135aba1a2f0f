import json
import random
import shutil
from pathlib import Path
from types import SimpleNamespace

import pycocoevalcap.meteor.meteor as toolkit_meteor
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer
from scored import measure

from show_attend_tell import SatError, score_captions
from show_attend_tell.evaluate import user_cache
from show_attend_tell.evaluate.scores import java
from show_attend_tell.evaluate.scores.scoring import METRICS

TOOLKIT_METRICS = ("bleu1", "bleu2", "bleu3", "bleu4", "meteor", "rouge_l", "cider")
REFERENCES = (
    "image,caption\na.jpg,a dog runs on grass\nb.jpg,two cats sleep here\nsub/c.jpg,one red bus\n"
)


def toolkit_scores(candidates, references):
    """pycocoevalcap, run as its texts `COCOEvalCap` runs it."""
    theirs, ours = (
        PTBTokenizer().tokenize(
            {n: [{"caption": c} for c in texts] for n, texts in enumerate(side)}
        )
        for side in (references, [[candidate] for candidate in candidates])
    )
    scorers = (toolkit_meteor.Meteor(), Rouge(), Cider())
    scores = Bleu().compute_score(theirs, ours, verbose=0)[0]
    scores += [scorer.compute_score(theirs, ours)[0] for scorer in scorers]
    return dict(zip(TOOLKIT_METRICS, (100 * score for score in scores), strict=True))


def score(predictions, references=REFERENCES):
    Path("predictions.json").write_text(json.dumps(predictions))
    Path("references.csv").write_text(references, encoding="utf-8")
    return score_captions("predictions.json", "references.csv", partial=True)


@pytest.mark.java
def test_scores_equal_the_toolkits_wherever_it_is_installed(monkeypatch, tmp_path, capsys):
    draw = random.Random(0)
    text = "A the dog Dogs runs running jogs man's (red) café , . | don't on in big large"
    words = text.split()
    references = [[" ".join(draw.choices(words, k=9)) for _ in range(3)] for _ in range(40)]
    candidates = [" ".join(draw.choices(words, k=7)) for _ in references]
    candidates[0], candidates[1] = references[0][0], ""
    references[2][0] = "a dog ||| a man"
    wanted = toolkit_scores(candidates, references)

    toolkit = tmp_path / "My Programs é"
    for folder in ("meteor", "tokenizer"):
        shutil.copytree(Path(toolkit_meteor.__file__).parents[1] / folder, toolkit / folder)
    files = sorted(toolkit.rglob("*"))
    monkeypatch.setattr(
        java, "find_spec", lambda _: SimpleNamespace(submodule_search_locations=[toolkit])
    )
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Duser.language=de -Duser.country=DE")
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    monkeypatch.setattr(user_cache, "user_cache_path", lambda *_, **__: tmp_path / "My Cache é")
    capsys.readouterr()
    found = measure(candidates, references).metrics()
    assert {name: found[name] for name in wanted} == pytest.approx(wanted, abs=1e-6)
    assert capsys.readouterr().out == ""
    assert sorted(toolkit.rglob("*")) == files


@pytest.mark.java
def test_the_published_scores_are_reproduced(real_data, monkeypatch):
    files = real_data / "scoring/predictions.json", real_data / "scoring/references.json"
    scores = score_captions(*files)
    assert [round(scores[name], 1) for name in TOOLKIT_METRICS] == [
        57.9,
        40.4,
        27.9,
        19.1,
        19.5,
        39.6,
        60.0,
    ]
    assert "tokenizer:ptb-java" in scores["signature"]
    monkeypatch.setenv("PATH", "")
    assert score_captions(*files)["bleu4"] == pytest.approx(scores["bleu4"], abs=0.1)


@pytest.mark.java
def test_unusual_white_space_shifts_no_caption():
    captions = [f"one{space}two" for space in "\r\v\f\n\x85\u2028\u2029"]
    assert java.ptb_tokenize(["", *captions, "...", ""]) == ["", *["one two"] * 7, "", ""]


@pytest.mark.java
def test_java_that_fails_to_start_is_not_taken_for_captions(monkeypatch, capsys):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Xmx1k")
    statistics = measure(["a dog runs far"], [["A dog runs far."]])
    assert (statistics.protocol, statistics.metrics()["bleu4"]) == (
        "python-words",
        pytest.approx(100),
    )
    assert "Java failed with status 1" in capsys.readouterr().err


@pytest.mark.usefixtures("without_java")
class TestWithoutJava:
    def test_it_says_what_is_missing_and_how_to_get_it(self, capsys):
        scores = score([{"image_id": "a.jpg", "caption": "A dog runs on grass."}])
        assert (scores["meteor"], scores["images"], scores["bleu4"]) == (
            None,
            1,
            pytest.approx(100),
        )
        assert "tokenizer:python-words" in scores["signature"]
        notes = capsys.readouterr().err
        for words in (
            "METEOR is missing",
            "default-jre-headless",
            "under 100 images",
            "prediction, of 3",
        ):
            assert words in notes

    def test_start_and_end_tokens_never_count(self):
        marked = REFERENCES.replace("a dog runs on grass", "<start> a dog runs on grass <end>")
        plain = score([{"image_id": "a.jpg", "caption": "a dog sits"}])
        found = score([{"image_id": "a.jpg", "caption": "<start> a dog sits <end> <pad>"}], marked)
        assert [found[name] for name in METRICS] == [plain[name] for name in METRICS]

    @pytest.mark.parametrize("name", ["sub/c.jpg", "sub\\c.jpg", "c.jpg", "photos/sub/c.jpg"])
    def test_a_path_names_its_image(self, name):
        assert score([{"image": name, "caption": "one red bus"}])["bleu3"] == pytest.approx(100)

    @pytest.mark.parametrize(
        ("predictions", "references"),
        [
            ('{"a.jpg": "DOG", "b.jpg": ["CAT"]}', "image,caption\na.jpg,DOG\nb.jpg,CAT"),
            ('{"1": [{"caption": "DOG"}], "2": ["CAT"]}', '{"2": ["CAT"], "1": ["DOG"]}'),
            ("file_name,prediction,caption\na.jpg,DOG,no\nb.jpg,CAT,no", "NAMED"),
            ("image_id;image;caption\n8;a.jpg;DOG\n9;b.jpg;CAT", "NAMED"),
            ('{"a": "DOG", "B.JPG": "CAT"}', "NAMED"),
            (
                "image_id,caption\n1,DOG\n2,CAT",
                '{"v/COCO_val2014_000000000001.jpg": "DOG", "2.jpg": "CAT"}',
            ),
            ('{"COCO_val2014_000000000001.jpg": "DOG", "002": "CAT"}', '{"1": "DOG", "2": "CAT"}'),
            ('{"001": "DOG", "2": "CAT"}', "image,image_id,text\n2.jpg,001,DOG\n1.jpg,002,CAT"),
            ('{"x": "DOG", "y": "CAT"}', "image,image_id,text\ny.jpg,x,DOG\nx.jpg,y,CAT"),
            (
                '{"a.jpg": "DOG", "b.jpg": "CAT", "c.jpg": "no"}',
                "image,text,is_rejected\na.jpg,DOG,0\nb.jpg,CAT,0\nb.jpg,spam,1\nc.jpg,spam,1",
            ),
        ],
    )
    def test_predictions_find_their_references(self, predictions, references):
        for name, text in ("ours", predictions), ("theirs", references):
            text = text.replace("NAMED", '{"a.jpg": "DOG", "b.jpg": "CAT"}')
            Path(name).write_text(
                text.replace("DOG", "a dog runs far").replace("CAT", "two cats sleep here")
            )
        scores = score_captions("ours", "theirs")
        assert (scores["images"], scores["bleu4"]) == (2, pytest.approx(100))

    def test_empty_predictions_are_counted(self, capsys):
        assert score({"a.jpg": " ", "b.jpg": "two cats"})["images"] == 2
        assert "1 of the 2 predictions are empty" in capsys.readouterr().err

    def test_a_number_is_an_id_where_the_references_have_ids(self):
        with pytest.raises(SatError, match="no captions for 7"):
            score({"7": "a dog"}, "image,image_id,caption\n7.jpg,1,a dog")

    @pytest.mark.parametrize("reference", ["一只狗在沙滩上跑。", "一只 狗 在 沙滩 上 跑"])
    def test_text_without_spaces_is_scored_by_characters_unless_told(self, reference):
        scores = score({"a.jpg": "一只狗在沙滩上跑"}, f"a.jpg#zhc#0 {reference}")
        assert (scores["bleu4"], scores["meteor"]) == (pytest.approx(100), None)
        assert "tokenizer:python-chars" in scores["signature"]
        by_words = score_captions("predictions.json", "references.csv", tokenizer="words")
        assert "tokenizer:python-words" in by_words["signature"]

    @pytest.mark.parametrize(
        ("predictions", "message"),
        [
            ([], "has no predictions"),
            ([{"image_id": 7, "caption": "x"}], "no captions for 7"),
            ([{"image_id": "a.jpg", "caption": "x"}] * 2, "entry 2: a.jpg has a second prediction"),
            ([{"image_id": "a.jpg", "caption": None}], "entry 1: there are 0 predictions"),
            ({"a.jpg": ["x", "y"]}, "'a.jpg': there are 2 predictions"),
            (["a dog"], "entry 1: expected an object"),
        ],
    )
    def test_bad_predictions_are_named(self, predictions, message):
        with pytest.raises(SatError, match=message):
            score(predictions)
