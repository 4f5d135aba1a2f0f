import random

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from textbook import END, UNKNOWN

from show_attend_tell.shared.store.migrations.runs import word_splitter
from show_attend_tell.shared.text.ngrams import CiderD, bleu, bleu_counts
from show_attend_tell.shared.text.tokenizer import SPECIAL_TOKENS, Vocabulary, commonest_words
from show_attend_tell.shared.text.words import as_sentence, detokenize, tokenize
from show_attend_tell.shared.text.writing import Writing


@pytest.mark.parametrize(
    ("caption", "words"),
    [
        ('A dog, "Rex", runs. He isn\'t wet!', "a dog rex runs he is n't wet"),
        ("The man’s “T-shirt” (no. 5) …", "the man 's t-shirt no 5"),
        ("the man 's dog .", "the man 's dog"),
        ("player #7\tkicks\r\na ball", "player # 7 kicks a ball"),
        ("Cafe\u0301 ÉLAN", "café élan"),
        ("Собака бежит.", "собака бежит"),
        ("कुत्ता दौड़ता है।", "कुत्ता दौड़ता है"),
        ("...", ""),
    ],
)
def test_words(caption, words):
    assert tokenize(caption) == words.split()
    assert tokenize(detokenize(words.split())) == words.split()


def test_characters():
    assert tokenize("一只狗。在跑", "chars") == list("一只狗 在跑")
    assert detokenize(tokenize("A dog's toy.", "chars"), "chars") == "a dog's toy"


def test_special_tokens_have_fixed_ids_in_a_corpus_with_no_rare_word():
    vocabulary = Vocabulary(commonest_words([tokenize("<unk> a dog <end>")] * 10))
    assert vocabulary.words[:4] == list(SPECIAL_TOKENS)
    assert min(vocabulary.encode("<unk> a dog <end>")) > UNKNOWN
    assert vocabulary.target("zebra") == [UNKNOWN, END]


def test_the_vocabulary_follows_the_share_of_the_text_that_it_covers():
    rare = [["four"]] * 4 + [["five"]] * 5
    assert commonest_words([["a"]] * 600 + rare)[4:] == ["a", "five"]
    assert commonest_words([["a"]] * 60 + rare)[4:] == ["a", "five", "four"]
    assert len(commonest_words([[f"w{n}"] for n in range(3000)] * 5)) == 3004
    assert len(commonest_words([[f"w{n}"] for n in range(20_000)])) == 20_004
    assert len(commonest_words([[f"w{n}"] for n in range(3000)], max_words=100)) == 100


@pytest.mark.parametrize(
    "caption",
    [
        "[CLS] a brown horse [SEP] [PAD]",
        "a brown horse<|endoftext|>",
        "<start_of_text>a brown horse <end_of_text>",
        "<|im_start|>a\ufffd\ufffdbrown\ufffdhorse<|im_end|>",
    ],
)
def test_other_tools_tokens_and_lost_spaces_are_no_words(caption):
    assert tokenize(caption) == ["a", "brown", "horse"]


def test_the_whole_set_decides_whether_it_is_turkish():
    english, turkish = (
        ["In Istanbul a man greets Erdoğan", *["A dog"] * 10],
        ["Işık yanıyor", "ISLAK KEDI"],
    )
    assert tokenize(english[0], writing=Writing.of(english))[:2] == ["in", "istanbul"]
    assert tokenize(turkish[1], writing=Writing.of(turkish))[0] == "ıslak"
    assert word_splitter(2)(english[0], "words", Writing())[0] == "ın"


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        ("The left wheel is bent. There is no rust. The chain is intact.", "words"),
        ("It is bent. No rust.", "chars"),
        ("车轮弯了。没有生锈。", "chars"),
    ],
)
def test_a_set_of_paragraphs_keeps_its_sentences(text, unit):
    assert as_sentence(detokenize(tokenize(text, unit, Writing.of([text])), unit)) == text
    assert "." not in tokenize(text, unit, Writing.of([text, *["A St. Bernard runs."] * 20]))


@pytest.mark.parametrize("seed", range(10))
def test_bleu_and_the_reward_equal_the_toolkits(seed):
    draw = random.Random(seed)

    def sentence(least):
        return draw.choices("abcdef", k=draw.randint(least, 9))

    ours = [sentence(0) for _ in range(12)]
    theirs = [[sentence(1) for _ in range(draw.randint(1, 5))] for _ in ours]
    for_toolkit = (
        {image: [" ".join(each) for each in own] for image, own in enumerate(theirs)},
        {image: [" ".join(each)] for image, each in enumerate(ours)},
    )
    counts = np.sum(list(map(bleu_counts, ours, theirs)), 0)
    assert bleu(counts) / 100 == pytest.approx(Bleu().compute_score(*for_toolkit, verbose=0)[0])
    cider = CiderD(theirs)
    rewards = [cider([each], own)[0] for each, own in zip(ours, theirs, strict=True)]
    assert rewards == pytest.approx(Cider().compute_score(*for_toolkit)[1])


def test_bleu_without_the_brevity_penalty():
    counts = np.array(bleu_counts("abcd", ["abcdefgh"]))
    assert bleu(counts, brevity_penalty=False) == pytest.approx([100] * 4)
    assert bleu(counts) == pytest.approx([100 / np.e] * 4)
