"""The reports of an evaluation and of a comparison, driven in headless Chromium."""

import dataclasses
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from browser import DESK, PHONE
from pages import MARKUP, NAME
from PIL import Image
from selenium.webdriver import Keys

from show_attend_tell import Caption, SatError, compare_runs, evaluate_run
from show_attend_tell.evaluate import selection
from show_attend_tell.evaluate.evaluation import evaluate
from show_attend_tell.evaluate.views import gallery
from show_attend_tell.evaluate.views.report import write_report
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.run import Run
from show_attend_tell.shared.text.words import detokenize

pytestmark = pytest.mark.usefixtures("without_java")

PAGE = Path("report.html")


@pytest.fixture
def show(browser):
    def show(**screen):
        browser.visit(PAGE.resolve().as_uri(), **screen)

    browser.get("about:blank")  # an earlier test's page may still be asking for its server
    browser.get_log("browser")
    yield show
    assert browser.get_log("browser") == []  # no script failed, and nothing was blocked


def evaluated(folder):
    runs = [Run.open(folder)]
    return evaluate(
        runs, selection.select_images(runs, Cache(runs[0].features_path()), "val"), Decoding()
    )


@pytest.fixture
def result(page_runs):
    return evaluated(page_runs.run("soft"))


def saying(words, tokenizer="words", **fields):
    """Word i looks at cell i of the top row."""
    attention = np.zeros((len(words), 4, 4), np.float32)
    attention[range(len(words)), 0, np.arange(len(words)) % 4] = 1
    plain = {"score": 0, "finished": True, "gates": [0.25] * len(words), "cells": None}
    plain["alternatives"] = []
    return Caption(
        text=detokenize(words, tokenizer),
        words=words,
        attention=attention,
        probabilities=[0.5] * len(words),
        **plain | fields,
    )


def write_with(result, *captions):
    """The first images get these captions."""
    write_report(PAGE, result._replace(captions=[*captions, *result.captions[len(captions) :]]))


def choose(browser, **choices):
    script = """for (const [id, value] of Object.entries(arguments[0])) {
        const control = Object.assign(document.getElementById(id), { value });
        for (const kind of ["input", "change"]) control.dispatchEvent(new Event(kind));
    }"""
    browser.execute_script(script, choices)


def numbers(browser):
    return [int(name[-6:-4]) for name in browser.texts(".card h3")]


def data_of(page):
    return json.loads(re.search(r'application/json">(.*?)</script>', page.read_text("utf-8"))[1])


@pytest.mark.parametrize(
    ("kinds", "gate"),
    [(["soft"], True), (["hard"], True), (["transformer"], False), (["soft", "hard"], True)],
)
def test_each_kind_of_run_shows_its_attention(browser, show, page_runs, kinds, gate):
    evaluate_run([page_runs.run(kind) for kind in kinds], report=PAGE, hard_read="location")
    show()
    frame, word = browser.one(".frame"), browser.one(".word")
    plain = browser.brightness(frame)
    browser.point(*browser.centre(word))
    assert (browser.brightness(frame) != plain).any()
    readout = browser.one(".readout").text
    assert readout.startswith(f"{word.text}: probability ")
    assert ("gate" in readout) == gate
    assert browser.one(".kind").text == "evidence"
    word.click()
    evidence = browser.brightness(frame)
    choose(browser, maps="attention")
    assert browser.one(".kind").text == "attention"
    assert (browser.brightness(frame) != evidence)[:-40].any()  # above that label
    assert ("hard" in browser.one(".light").get_attribute("class")) == (kinds == ["hard"])
    assert len(browser.all(".chart:first-child .ring")) == len(kinds)


@pytest.mark.parametrize(("resize", "hard"), [("crop", False), ("whole", True)])
def test_the_light_falls_on_its_cell_of_a_black_image(browser, show, page_runs, resize, hard):
    result = evaluated(page_runs.run("soft", resize))
    write_with(result, saying(["a", "b"], cells=[(0, 0), (0, 1)] if hard else None))
    show()
    choose(browser, order="As in the split")
    browser.all(".word")[1].click()
    assert browser.one(".kind").text == "attention"  # as this caption has no evidence
    browser.execute_script("document.querySelector('.kind').remove()")
    lit = browser.brightness(browser.one(".frame"))
    rows, columns = np.nonzero(lit > 70)  # which the crop's dashes do not move far
    side = 224 / 256
    wanted = (0.5 - side / 16, 0.5 - 3 * side / 8) if resize == "crop" else (3 / 8, 1 / 8)
    assert np.median(columns) / lit.shape[1] == pytest.approx(wanted[0], abs=0.03)
    assert np.median(rows) / lit.shape[0] == pytest.approx(wanted[1], abs=0.05)


def test_mouse_and_keyboard(browser, show, result):
    write_with(result, saying(["a", "black", "wall"]))
    show()
    choose(browser, order="As in the split")
    first, second, _ = browser.all(".card:first-child .word")
    box = browser.box(first, "center")
    browser.point(*browser.centre(first))
    browser.point(box["right"] + 2, box["y"] + 8)  # the space between two words
    assert browser.one(".light").is_displayed()
    browser.point(0, 0)
    assert not browser.one(".light").is_displayed()
    second.click()
    browser.point(0, 0)
    assert browser.texts(".lit") == ["black"]

    browser.press(Keys.ARROW_RIGHT)
    assert browser.one(".readout").text == "wall: probability 0.50, gate 0.25"
    browser.press(Keys.HOME)
    assert browser.texts(".lit") == ["a"]
    browser.press(Keys.ESCAPE)
    assert browser.all(".lit") == []
    browser.press(Keys.TAB, Keys.TAB)
    assert browser.all(".lit") == browser.all(".card:nth-child(2) .word:first-child")
    browser.press(Keys.TAB)
    assert browser.all(".lit, .light:not([hidden])") == []


def test_touch_on_a_phone_in_the_dark(browser, show, result):
    write_report(PAGE, result)
    show(width=PHONE, theme="dark")
    assert not browser.overflows()
    assert browser.brightness(browser.one("table")).mean() < 60
    assert browser.box(browser.one(".chart text"))["height"] >= 12
    browser.tap(browser.one("#theme"))
    browser.until(lambda: browser.brightness(browser.one("nav")).mean() > 200)
    browser.tap(browser.one("a[href='#photos']"))
    browser.until(lambda: browser.current_url.endswith("#photos"))
    browser.tap(browser.one(".word"))
    browser.until(browser.one(".light").is_displayed)
    browser.tap(browser.one(".frame"))
    browser.until(lambda: not browser.one(".light").is_displayed())


def test_search_filters_and_order_reach_the_whole_split(browser, show, result):
    tables = result.statistics.tables | {"cider": np.arange(30.0)}
    statistics = dataclasses.replace(result.statistics, tables=tables)
    result = dataclasses.replace(
        result, captions=[saying(["a", "wall"])] * 30, statistics=statistics
    )
    repeating, dangling = saying(["a", "red", "wall"] * 2), saying(["a", "wall", "with"])
    cut_off, stutter = saying(["a"], finished=False), saying(["a", "blue", "and", "blue", "wall"])
    first = saying(["a", "man"]), repeating, dangling, cut_off, saying(["a", "town"]), stutter
    write_with(result, *first)
    show()
    assert numbers(browser) == list(range(29, 5, -1))
    browser.box(browser.one("#more"))
    browser.until(lambda: len(numbers(browser)) == 30)

    choose(browser, order="Worst CIDEr")
    filters = {"Repeats": [1], "Unfinished": [2, 3], "A word the references lack": [0]}
    for label, wanted in filters.items():
        choose(browser, filter=label)
        assert numbers(browser) == wanted
    assert browser.texts(".novel") == ["man"]
    choose(browser, filter="All images")
    browser.one("#search").send_keys("29")
    assert numbers(browser) == [29]
    for query, within, wanted in [
        ("MAN", "Everything", [0]),
        ("7.png", "Everything", [7, 17, 27]),
        ('blue "woman 2"', "References", [2]),
        ("tow", "Captions", [4]),
        ('"tow"', "Captions", []),
        ("red", "Captions", [1]),
        ("(.*", "Captions", []),
    ]:
        choose(browser, search=query, within=within)
        assert numbers(browser) == wanted
        assert browser.one("#count").text == f"{len(wanted)} of 30 images"


def test_the_address_holds_the_view_and_links_to_one_image(browser, show, result):
    def view():
        controls = [each.get_property("value") for each in browser.all(".controls label > *")]
        return controls, numbers(browser)

    write_report(PAGE, result)
    show()
    choose(browser, search="blue", within="References", order="Random")
    controls, order = wanted = view()
    assert controls == ["blue", "References", "All images", "Random"]
    assert sorted(order) == list(range(2, 30, 3)) != order
    browser.get("about:blank")
    browser.back()
    assert view() == wanted

    browser.all(".card h3 a")[1].click()
    assert numbers(browser) == [order[1]]
    browser.refresh()
    assert numbers(browser) == [order[1]]
    browser.back()
    browser.until(lambda: view() == wanted)


def test_curves_mark_the_best_epoch_and_can_be_read(browser, show, result):
    history = [
        {"epoch": n, "loss": 5 - n, "val_bleu4": n, "val_cider": None, "best": n < 3}
        for n in (1, 2, 3, 4)
    ]
    history[3]["loss"] = float("nan")
    run = Run.open(Path(shutil.copytree(result.runs[0].folder, "run")))
    settings = dataclasses.replace(run.settings, select="bleu4", val_limit=7)
    run = dataclasses.replace(run, settings=settings)
    Path("run/metrics.jsonl").write_text("\n".join(map(json.dumps, history)))
    write_report(PAGE, result._replace(runs=[run]))
    show()
    assert browser.texts(".chart figcaption") == ["Training loss", "Validation BLEU-4"]
    first, second, _ = browser.all(".chart:first-child circle")
    assert browser.all(".chart:first-child .ring") == [second]
    assert browser.one(".chart li").text == "● 3.00 at epoch 2, the one kept"
    validation = browser.one("#validation").text
    assert "the best validation BLEU-4. Validation used at most 7 images" in validation
    browser.point(*browser.centre(first))
    assert browser.one(".chart li").text == "● 4.00 at epoch 1"
    browser.execute_script("arguments[0].focus()", browser.one(".chart svg"))
    browser.press(Keys.ARROW_RIGHT * 4)
    assert browser.one(".chart li").text == "● 2.00 at epoch 3"


def test_text_stays_text_in_any_script_and_nothing_is_fetched(browser, show, result):
    chinese, hebrew = saying(list("一只狗 在跑"), "chars"), saying(["כלב", "רץ", "בשלג"])
    write_with(result, saying(MARKUP.split()), chinese, hebrew, saying(["it", "'s"]), saying([]))
    show()
    choose(browser, order="As in the split")
    wanted = [MARKUP, "一只狗 在跑", "כלב רץ בשלג", "it's", "No words"]
    assert browser.texts(".caption")[:5] == wanted
    assert (
        browser.texts(".references li:last-child")[0] == f"{MARKUP} is shown as text to the woman 0"
    )
    assert (
        browser.one(".card h3").text == browser.one("img").get_attribute("alt") == f"{NAME} 00.png"
    )
    assert browser.one("h1").text == browser.title == "soft crop &lt;: val split"
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    (notice,) = browser.texts(".notice")
    assert notice.startswith("These scores are of 30 images. CIDEr")

    first, second, _ = browser.all(".card:nth-child(3) .word")
    assert second.rect["x"] < first.rect["x"]
    first.click()
    browser.press(Keys.ARROW_LEFT)
    assert browser.texts(".lit") == ["רץ"]


def test_the_papers_rows_stand_only_beside_its_data(result):
    write_report(PAGE, result)
    assert "Xu et al." not in PAGE.read_text("utf-8")
    source = dataclasses.replace(result.cache.contents.source, dataset="coco")
    result.cache.contents = dataclasses.replace(result.cache.contents, source=source)
    write_report(PAGE, result)
    for part in ("Xu et al. (2015), soft, on VGG, coco", ">70.7<", "do not compare", "(English)"):
        assert part in PAGE.read_text("utf-8")


def test_it_works_without_images_or_attention_and_says_so(browser, show, page_runs, monkeypatch):
    monkeypatch.setattr(gallery, "load_cached_image", lambda source, example: None)
    evaluate_run(page_runs.run("none"), report=PAGE)
    show()
    assert "never had: 30." in browser.one("#images .notice").text
    assert "Image not found" in browser.one(".card").text
    assert browser.one(".readout").text == "This model has no attention"


def test_a_cap_is_stated_and_keeps_the_best_and_the_worst(result, capsys):
    write_report(PAGE, result, max_images=4)
    ciders = [photo["captions"][0]["cider"] for photo in data_of(PAGE)["photos"]]
    whole = (100 * result.statistics.cider).round(1)
    assert (len(ciders), ciders[0], ciders[-1]) == (4, whole.max(), whole.min())
    assert "4 of the 30 images" in PAGE.read_text("utf-8")
    assert "--report-photos 30" in capsys.readouterr().err


def test_images_of_noise_keep_to_their_share_of_the_file(result, monkeypatch):
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(400, 400, 3), dtype="u1"))
    monkeypatch.setattr(gallery, "load_cached_image", lambda source, example: noise)
    monkeypatch.setattr(gallery, "DEFAULT_REPORT_IMAGES", 5)
    write_report(PAGE, result, max_images=5)
    assert 10_000 < len(json.dumps(data_of(PAGE)["photos"])) / 5 < 19_900


@pytest.mark.parametrize("width", [DESK, PHONE])
def test_a_comparison_shows_the_largest_differences_first(browser, show, page_runs, width):
    runs = [page_runs.run("soft"), page_runs.run("hard", "whole")]
    table = compare_runs(runs, report=PAGE)
    assert table == compare_runs(runs)
    show(width=width)
    results = [evaluated(run) for run in runs]
    gaps = np.abs(np.subtract(*(each.statistics.cider for each in results)))
    order = numbers(browser)
    assert gaps[order[0]] == gaps.max() > gaps.min()
    assert (np.diff(gaps[order]) < 0.002).all()
    assert browser.texts(".card:first-child .caption") == [
        r.captions[order[0]].text for r in results
    ]
    assert browser.texts(".card:first-child .facts b") == [run.name for run in runs]
    assert "attention hard" in browser.one("tbody tr:last-child").text
    assert "attention" not in browser.one("tbody tr:first-child").text  # soft is the default
    assert not browser.overflows()

    for word in browser.all(".card:first-child .word:first-child"):
        word.click()
    soft, hard = browser.all(".card:first-child .light")
    assert 0 < soft.rect["width"] < hard.rect["width"] / 2  # cropped, and whole
    assert (soft.rect["x"] < hard.rect["x"]) == (width == DESK)


@pytest.mark.parametrize("command", [evaluate_run, compare_runs])
def test_it_cannot_take_the_place_of_another_kind_of_file(command, page_runs):
    with pytest.raises(SatError, match=r"FILE\.html"):
        command(page_runs.run("soft"), report="feats.h5")


def test_both_reports_say_when_a_run_was_trained_on_the_images(page_runs):
    run = page_runs.run("soft")
    evaluate_run(run, split="train", report=PAGE)
    assert "was trained on 18 of these images" in PAGE.read_text("utf-8")
    (kept,) = compare_runs(run, split="train")["rows"]
    assert (kept["trained_on"], "trained_on:18" in kept["signature"]) == (18, True)
    compare_runs(run, split="train", report="both.html", report_photos=2)
    for part in ("was trained on 18 of these images", "2 of the 18 images"):
        assert part in Path("both.html").read_text("utf-8")


def test_it_gives_the_figures_of_wording_and_of_boxes(result):
    figures = {"correctness": 0.6, "uniform": 0.3, "pointing": 0.7, "centre": 0.5, "phrases": 1200}
    result.scores["attention"] = figures | {"fall": 0.1, "random_fall": 0.01}
    result.scores["evidence"] = figures | {"fall": 0.2, "random_fall": 0.01}
    result.scores["left_out"] = 3
    result.scores["wording"] |= {"repeating": 0.053, "copied": None}
    write_report(PAGE, result)
    page = PAGE.read_text("utf-8")
    assert "1,200 phrases of the references, 60% of the attention" in page
    assert "60% of the evidence" in page
    assert "probability by 0.200, and a random tenth by 0.010" in page
    assert "on copies of them: 3." in page
    assert "5.3% repeat themselves" in page
    assert "are training captions" not in page
