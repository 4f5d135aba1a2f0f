"""Captions in any script: their tokens and their scores."""

import random
import sys
import unicodedata
from functools import cache

import pytest
import regex
from scored import measure

from show_attend_tell.evaluate.scores import references as reference_module
from show_attend_tell.evaluate.scores.scoring import score_table
from show_attend_tell.shared.store.migrations.runs import word_splitter
from show_attend_tell.shared.text.words import choose_tokenizer, detokenize, tokenize
from show_attend_tell.shared.text.writing import PLAIN

SCRIPTS = [
    "Latin",
    "Greek",
    "Cyrillic",
    "Armenian",
    "Georgian",
    "Hebrew",
    "Arabic",
    "Thaana",
    "Ethiopic",
    "Devanagari",
    "Bengali",
    "Gurmukhi",
    "Gujarati",
    "Oriya",
    "Tamil",
    "Telugu",
    "Kannada",
    "Malayalam",
    "Sinhala",
    "Thai",
    "Lao",
    "Khmer",
    "Myanmar",
    "Tibetan",
    "Hangul",
    "Han",
    "Hiragana",
    "Katakana",
    "Cherokee",
    "Adlam",
]
INVISIBLE = "\u200b\u200e\u200f\u2060\ufeff\u00ad\u202b\u2066\u061c"


@cache
def characters(kind):
    return regex.findall(rf"(?V1)[{kind}--\p{{DI}}]", assigned())


@cache
def assigned():
    every = map(chr, range(min(sys.maxunicode, 0x1F000)))
    return "".join(c for c in every if unicodedata.category(c)[0] in "LMP")


def random_words(draw, script, count):
    letters, marks = (characters(rf"[\p{{{script}}}&&\p{{{kind}}}]") for kind in "LM")
    marks = [*marks, ""] if marks else ["\u0301", "", ""]
    return [
        "".join(draw.choice(letters) + draw.choice(marks) for _ in range(draw.randint(2, 4)))
        for _ in range(count)
    ]


def spelling(text):
    """Letters and marks, whatever their case or composition."""
    folded = unicodedata.normalize("NFD", text).upper().casefold().replace("\u0307", "")
    return sorted(
        c for c in unicodedata.normalize("NFD", folded) if unicodedata.category(c)[0] in "LM"
    )


@pytest.mark.parametrize("script", SCRIPTS)
def test_nothing_is_lost_and_tokenising_twice_changes_nothing(script):
    draw = random.Random(script)
    others = [*characters(r"\p{P}"), *" .,-'\"()1\u200c\u200d" * 40, *INVISIBLE]
    for _ in range(25):
        words = random_words(draw, script, 5)
        caption = "".join(word + "".join(draw.choices(others, k=2)) for word in words)
        for tokenizer in ("words", "chars"):
            tokens = tokenize(caption, tokenizer)
            assert spelling("".join(tokens)) == spelling(caption)
            assert tokenize(detokenize(tokens, tokenizer), tokenizer) == tokens


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_caption_scores_in_full_against_itself_however_it_is_typed(script, monkeypatch):
    monkeypatch.delattr(reference_module, "ptb_tokenize")  # no such score may depend on Java
    draw = random.Random(script)
    marks = [mark for mark in characters(r"\p{P}") if not mark.isascii() and mark not in "＃％＆＠"]
    captions = [random_words(draw, script, 6) for _ in range(8)]
    typed = [
        [" ".join(w[0] + draw.choice(INVISIBLE) + w[1:] + draw.choice(marks) for w in words)]
        for words in captions
    ]
    plain = [unicodedata.normalize("NFD", " ".join(words)) for words in captions]
    assert [len(tokenize(own[0])) for own in typed] == [6] * 8
    for tokenizer in ("words", "chars"):
        metrics = measure(plain, typed, tokenizer, score_as="coco").metrics()
        assert (metrics["bleu4"], metrics["meteor"]) == (pytest.approx(100), None)


@pytest.mark.parametrize(
    ("caption", "words"),
    [
        ("İki i\u0307ki", "iki iki"),
        ("ΟΔΟΣ Straße", "οδος straße"),
        ("a\u200b \u200bbro\u200cwn d\u00ado\u200bg \u200d", "a brown dog"),
        ("می\u200cدود\u200c، ශ්\u200dරී അവന്\u200d", "می\u200cدود ශ්\u200dරී അവന്\u200d"),
        ("кто-то.бежит -там", "кто-то бежит там"),
        ("¿col·legi? ג׳ירפה ٢٫٥", "col·legi ג׳ירפה ٢٫٥"),
        ("the café’s T\u2011shirt", "the café 's t-shirt"),
        ("狗.猫-鱼：鸟", "狗 猫 鱼 鸟"),
    ],
)
def test_words(caption, words):
    assert tokenize(caption) == words.split()


def test_a_character_keeps_its_marks():
    assert tokenize("สุนัขวิ่ง", "chars") == ["สุ", "นั", "ข", "วิ่", "ง"]


def test_version_1_keeps_the_released_tokens():
    assert word_splitter(1)("İki \u200bköpek.kedi", "words", PLAIN) == [
        "i\u0307ki",
        "\u200bköpek.kedi",
    ]
    assert word_splitter(1)("สุนัข", "chars", PLAIN) == list("สุนัข")


def test_the_versions_agree_on_flickr8k(real_data):
    words = set((real_data / "flickr8k/Flickr8k_text/Flickr8k.token.txt").read_text().split())
    text = " ".join(word for word in words if not word.isalpha() and ".jpg" not in word)
    assert tokenize(text) == word_splitter(1)(text, "words", PLAIN)


@pytest.mark.parametrize(
    ("captions", "tokenizer"),
    [
        (["一只狗在沙滩上奔跑。", "穿T恤的人， 在跑"], "chars"),
        (["犬が砂浜を走っている"], "chars"),
        (["สุนัขสีน้ำตาลวิ่งบนทราย ใกล้ทะเลสีฟ้า ในตอนเช้าตรู่"], "chars"),
        (["ခွေးတစ်ကောင် သဲပေါ်မှာပြေးနေသည်။"], "chars"),
        (["ឆ្កែ\u200bរត់\u200bលើ\u200bខ្សាច់"], "chars"),
        (["一只 狗 在 沙滩 上 奔跑"], "words"),
        (["สุนัข วิ่ง บน ทราย"], "words"),
        (["개가 모래 위를 달린다", "강아지"], "words"),
        (["a sign says 北京欢迎你来到这里", *["a dog"] * 10], "words"),
        ([], "words"),
    ],
)
def test_text_without_spaces_is_read_as_characters(captions, tokenizer, capsys):
    assert choose_tokenizer(iter(captions)) == tokenizer
    assert ("--tokenizer chars" in capsys.readouterr().err) == (tokenizer == "chars")


@pytest.mark.parametrize(
    ("reference", "candidate", "bleu1"),
    [
        ("ಹುಡುಗ ಓಡುತ್ತಾನೆ", "ಹುಡುಗಿ ಓಡುತ್ತೇನೆ", 0),
        ("एक कुत्ता दौड़ रहा है।", "एक कुत्ता दौड़ रहा है", 100),
        ("كلب بني، يجري", "كلب بني يجري", 100),
        ("İki köpek koşuyor", "iki köpek koşuyor", 100),
        ("KIRMIZI KÖPEK", "kırmızı köpek", 100),
        ("sınır", "sinir", 0),
        ("große Straße", "GROSSE STRASSE", 100),
        ("¡Un niño corre!", "un niño corre", 100),
    ],
)
def test_other_languages_are_scored_without_java(reference, candidate, bleu1, monkeypatch, capsys):
    monkeypatch.delattr(reference_module, "ptb_tokenize")
    scores = measure([candidate], [[reference]]).scores({})
    assert (scores["bleu1"], scores["meteor"]) == (pytest.approx(bleu1, abs=1e-3), None)
    assert "not in English" in capsys.readouterr().err
    assert "METEOR (English)" in score_table(scores)


def test_sentences_that_count_as_words_are_called_so(capsys):
    assert measure(["一只狗在跑"], [["一只猫在跑"]], "words").metrics()["bleu1"] < 1e-3
    assert "--tokenizer chars" in capsys.readouterr().err
