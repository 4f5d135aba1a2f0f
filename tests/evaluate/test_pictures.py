"""Attention pictures as files."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import font_manager
from PIL import Image

from show_attend_tell import Caption
from show_attend_tell.evaluate.views import pictures
from show_attend_tell.evaluate.views.pictures import MAP_NAMES, Picture
from show_attend_tell.shared.model.search.evidence import Trace


def saved(words, form, **fields):
    attention = np.random.default_rng(0).random((len(words), 3, 3), np.float32)
    caption = Caption(
        text=" ".join(words),
        words=words,
        score=0,
        finished=True,
        attention=attention,
        gates=None,
        cells=None,
        probabilities=[1] * len(words),
        alternatives=[],
        **fields,
    )
    path = Path(f"picture.{form}")
    photo = Image.new("RGB", (40, 30), "teal")
    Picture.of(photo, caption, (5, 0, 35, 30), "evidence").save(path, form)
    return path


def texts_of(svg):
    return {text.text: text for text in ElementTree.parse(svg).findall(".//{*}text")}


def test_an_svg_holds_the_words_as_text():
    words = ["<b>&amp;", r"$\frac{$", "=1+1"]
    assert set(texts_of(saved(words, "svg"))) == {*words, " ".join(words), MAP_NAMES["attention"]}


def test_it_says_which_map_it_shows_and_marks_unknown_words():
    trace = Trace(None, [], [], None, maps=np.ones((5, 3, 3), np.float32))
    texts = texts_of(saved([*"abcd", "Dad"], "svg", trace=trace, unknown=["Dad"]))
    assert {"d", "Dad*", f"{MAP_NAMES['evidence']} * A word that the model does not know."} < {
        *texts
    }


def test_a_panel_is_sharp_on_a_slide():
    teal = (np.asarray(Image.open(saved(["dog"], "png")).convert("RGB")) == (0, 128, 128)).all(-1)
    assert teal.sum(1).max() > 490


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
    pictures._say_what_to_install.cache_clear()
    one, other = (np.asarray(Image.open(saved([word], "png"))) for word in "𝒜𝒞")
    assert (one != other).any()  # two boxes would be alike
    assert (len(pictures.families_for("a 𝒜")), capsys.readouterr().err) == (2, "")


def test_chinese_and_japanese_are_drawn_with_a_font_that_has_them(capsys):
    if not any("NotoSansCJK" in path for path in font_manager.findSystemFonts()):
        pytest.skip("needs Noto Sans CJK")
    assert "CJK" in texts_of(saved(["いぬ"], "svg"))["いぬ"].get("style")
    assert capsys.readouterr().err == ""


@pytest.mark.filterwarnings("error")
def test_without_such_a_font_one_note_names_it(monkeypatch, capsys):
    monkeypatch.setattr(pictures, "_installed", lambda region: [])
    pictures._say_what_to_install.cache_clear()
    for word in "狗猫":
        saved([word], "png")
    assert capsys.readouterr().err.count("Noto Sans CJK") == 1
