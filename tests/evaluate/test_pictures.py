"""Attention pictures as files."""

import random
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import font_manager
from pages import caption_of
from PIL import Image

from show_attend_tell.evaluate.views import figures
from show_attend_tell.evaluate.views.maps import MAP_NAMES, Backdrop
from show_attend_tell.evaluate.views.pictures import Picture
from show_attend_tell.evaluate.views.words import WrittenWords
from show_attend_tell.shared.model.search.evidence import Trace


def saved(words, file_format, text=None, size=(40, 30), images=1, **fields):
    grid = (images, 3, 3) if images > 1 else (3, 3)
    caption = caption_of(text or " ".join(words), words, grid, gates=None, **fields)
    backdrops = [Backdrop(Image.new("RGB", size, "teal"), (0, 0, *size))] * images
    path = Path(f"picture.{file_format}")
    Picture.of(backdrops, caption, "evidence").save(path, file_format)
    return path


def teal_pixels(png):
    return (np.asarray(Image.open(png).convert("RGB")) == (0, 128, 128)).all(-1)


def texts_of(svg):
    return {text.text: text for text in ElementTree.parse(svg).findall(".//{*}text")}


def test_an_svg_holds_the_words_as_text():
    words = ["<b>&amp;", r"$\frac{$", "=1+1"]
    assert set(texts_of(saved(words, "svg"))) >= {*words, " ".join(words)}


def test_it_says_which_map_it_shows_and_marks_unknown_words():
    trace = Trace(None, [], [], None, maps=np.ones((5, 3, 3), np.float32))
    texts = texts_of(saved([*"abcd", "Dad"], "svg", trace=trace, unknown=["Dad"]))
    assert {"d", "Dad*"} < {*texts}
    assert f"{MAP_NAMES['evidence']} * Not in the model's vocabulary." in " ".join(texts)


def test_words_are_shown_as_the_text_writes_them():
    texts = texts_of(saved(["hi", "rose"], "svg", text="Hi, Rose!"))
    assert {"Hi", "Rose", "Hi, Rose!"} < {*texts}


def test_words_and_gaps_always_make_up_the_text():
    generator, characters = random.Random(0), "aAbß İ,.’'狗🐕\u0301"
    for _ in range(300):
        text, *words = (
            "".join(generator.choices(characters, k=generator.randrange(most)))
            for most in (20, *[4] * generator.randrange(6))
        )
        written = WrittenWords.of(caption_of(text, words))
        assert len(written.words) == len(words)
        assert "".join(map(str.__add__, written.gaps, [*written.words, ""])) == text


def test_a_panel_is_sharp_on_a_slide():
    assert teal_pixels(saved(["dog"], "png")).sum(1).max() > 490


def test_a_long_formula_is_drawn_at_more_than_its_own_size():
    teal = teal_pixels(saved(["x"] * 60, "png", size=(400, 50)))
    assert teal.sum(1).max() > 700
    assert teal.sum(0).max() > 85


def test_every_image_of_an_example_is_drawn():
    row = max(teal_pixels(saved(["a"], "png", images=3)), key=np.sum)
    assert np.diff(row.astype(int)).tolist().count(1) == 3


def test_a_pdf_holds_the_words_in_a_font_that_publishers_take():
    content = saved(["dog"], "pdf").read_bytes()
    assert b"/CIDFontType2" in content
    assert b"/ToUnicode" in content
    assert b"/Type3" not in content


def test_panels_run_in_the_direction_of_the_script():
    for words, leftwards in (["a", "dog"], False), (["כלב", "רץ"], True):
        texts = texts_of(saved(words, "svg"))
        first, second = (float(texts[word].get("x")) for word in words)
        assert (second < first) == leftwards


def test_characters_that_the_default_font_lacks_are_drawn_with_another(capsys):
    """Matplotlib brings STIX, which has these."""
    figures._note_missing_font.cache_clear()
    one, other = (np.asarray(Image.open(saved([word], "png"))) for word in "𝒜𝒞")
    assert (one != other).any()  # two boxes would be alike
    assert (len(figures.font_families("a 𝒜")), capsys.readouterr().err) == (2, "")


def test_chinese_and_japanese_are_drawn_with_a_font_that_has_them(capsys):
    if not any("NotoSansCJK" in path for path in font_manager.findSystemFonts()):
        pytest.skip("needs Noto Sans CJK")
    assert "CJK" in texts_of(saved(["いぬ"], "svg"))["いぬ"].get("style")
    assert capsys.readouterr().err == ""


@pytest.mark.filterwarnings("error")
def test_without_such_a_font_one_note_names_it(monkeypatch, capsys):
    monkeypatch.setattr(figures, "_installed_fonts", lambda region: [])
    figures._note_missing_font.cache_clear()
    for word in "狗猫":
        saved([word], "png")
    assert capsys.readouterr().err.count("Noto Sans CJK") == 1
