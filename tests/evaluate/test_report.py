"""The reports of an evaluation and of a comparison, driven in headless Chromium."""

import dataclasses
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from browser import DESK, PHONE
from pages import MARKUP, NAME, caption_of
from PIL import Image
from scipy.ndimage import minimum_filter
from selenium.webdriver import Keys
from support import QUICK

from show_attend_tell import SatError, compare_runs, evaluate_run, train_decoder, write_cache
from show_attend_tell.evaluate.compare.report import write_comparison
from show_attend_tell.evaluate.evaluation import evaluate
from show_attend_tell.evaluate.selection import select_images
from show_attend_tell.evaluate.views import gallery
from show_attend_tell.evaluate.views.report import write_report
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.run import Run
from show_attend_tell.shared.store.run_files import GENERAL

pytestmark = pytest.mark.usefixtures("without_java")

PAGE = Path("report.html")


@pytest.fixture
def show(browser):
    def show(query="", **screen):
        browser.visit(PAGE.resolve().as_uri() + query, **screen)

    browser.get("about:blank")  # an earlier test's page may still be polling its server
    browser.get_log("browser")
    yield show
    assert browser.get_log("browser") == []  # no script failed, and nothing was blocked


def evaluated(folder):
    runs = [Run.open(folder)]
    return evaluate(runs, select_images(runs, Cache(runs[0].features_path()), "val"), Decoding())


@pytest.fixture
def result(page_runs):
    return evaluated(page_runs.run("soft"))


def write_with(result, *captions):
    """Write a report in which the first examples have these captions."""
    captions = [*captions, *result.captions[len(captions) :]]
    texts = [caption.text for caption in captions]
    write_report(PAGE, dataclasses.replace(result, captions=captions, texts=texts))


def with_cider(result, cider):
    tables = result.statistics.tables | {"cider": np.array(cider, float)}
    statistics = dataclasses.replace(result.statistics, tables=tables)
    return dataclasses.replace(result, statistics=statistics)


def numbers(browser):
    return [int(name[-6:-4]) for name in browser.texts(".card h3")]


def examples_in(page):
    data = re.search(r'application/json">(.*?)</script>', page.read_text("utf-8"))[1]
    return json.loads(data)["examples"]


def bright_spot(browser, frame):
    """Return the centre of a frame's bright area, as fractions of its width and height."""
    brightness = browser.brightness(frame)
    rows, columns = np.nonzero(minimum_filter(brightness, 5) > 70)  # without thin borders
    return np.median(columns) / brightness.shape[1], np.median(rows) / brightness.shape[0]


@pytest.mark.parametrize(
    ("kinds", "gate"),
    [(["soft"], True), (["hard"], True), (["transformer"], False), (["soft", "hard"], True)],
)
def test_each_kind_of_run_shows_both_maps(browser, show, page_runs, kinds, gate):
    evaluate_run([page_runs.run(kind) for kind in kinds], report=PAGE, hard_read="location")
    show()
    frame, word = browser.one(".frame"), browser.one(".word")
    plain = browser.brightness(frame)
    word.click()
    evidence, readout = browser.brightness(frame), browser.one(".readout").text
    assert (evidence != plain).any()
    assert re.fullmatch(rf"{word.text}: probability .*", readout)
    assert browser.one(".kind").text == "evidence"
    assert ("gate" in readout) == gate
    browser.choose(maps="attention")
    assert browser.one(".kind").text == "attention"
    assert (browser.brightness(frame) != evidence)[:-30].any()  # above the label
    assert bool(browser.all(".pixelated")) == (kinds == ["hard"])


@pytest.mark.parametrize(
    ("cache", "grid", "hard", "centre"),
    [
        ("crop", (4, 4), False, (0.5 - 224 / 256 / 16, 0.5 - 224 / 256 / 8)),
        ("whole", (4, 4), True, (3 / 8, 3 / 8)),
        ("pad", (2, 8), True, (3 / 8, 3 / 4)),
    ],
)
def test_a_map_lies_on_the_pixels_of_its_cell(browser, show, page_runs, cache, grid, hard, centre):
    attention = np.zeros((1, *grid), np.float32)
    attention[0, 1, 1] = 1
    caption = caption_of("a", attention=attention, cells=[(1, 1)] if hard else None)
    write_with(evaluated(page_runs.run("soft", cache)), caption)
    show("?order=As+in+the+split&word=0.0.0")
    assert browser.one(".kind").text == "attention"  # this caption has no evidence
    assert bright_spot(browser, browser.one(".frame")) == pytest.approx(centre, abs=0.05)


def test_an_example_shows_all_its_images_with_their_maps(browser, show, page_runs):
    result = evaluated(page_runs.run("soft", "pairs"))
    write_report(PAGE, result)
    show("?order=As+in+the+split")
    assert [len(browser.all(f".card:nth-child({n}) img")) for n in (1, 2)] == [2, 1]

    attention = caption_of("a", grid=(2, 4, 4)).attention[:, ::-1]  # the second image's first cell
    write_with(result, caption_of("a", attention=attention, cells=[(1, 0, 0)]))
    show("?order=As+in+the+split&word=0.0.0")
    first, second = browser.all(".card:first-child .frame")
    assert browser.brightness(first)[2:-2, 2:-2].max() < 40
    assert bright_spot(browser, second) == pytest.approx((1 / 8, 1 / 8), abs=0.05)


def test_a_cache_of_arrays_shows_maps_on_a_blank_grid(browser, show):
    arrays = [np.random.default_rng(row).normal(size=(2 + row % 3, 4)) for row in range(12)]
    splits, names = ["val"] * 6 + ["train"] * 6, [f"clip {row}" for row in range(12)]
    cache = write_cache(arrays, names, [["a b c"]] * 12, encoder="frames", splits=splits)
    evaluate_run(train_decoder(cache, epochs=3, **QUICK), report=PAGE)
    show("?order=As+in+the+split&word=0.0.0&word=2.0.0")
    assert [each.get_property("width") for each in browser.all(".map:not([hidden])")] == [2, 4]
    assert browser.one("#arrays").is_displayed()
    assert "not found" not in browser.one("#images").text


def test_the_pointer_shows_a_map_and_a_click_pins_it(browser, show, result):
    write_with(result, caption_of("a black wall"))
    show("?order=As+in+the+split")
    first, second, _ = browser.all(".card:first-child .word")
    box = browser.box(first, "center")
    browser.point(*browser.centre(first))
    browser.point(box["right"] + 2, box["y"] + 8)  # the space between two words
    assert browser.one(".map").is_displayed()
    browser.point(0, 0)
    assert not browser.one(".map").is_displayed()
    second.click()
    browser.point(0, 0)
    assert browser.texts(".active") == ["black"]


def test_the_keyboard_moves_along_a_caption_and_on_to_the_next(browser, show, result):
    write_with(result, caption_of("a black wall"))
    show("?order=As+in+the+split")
    browser.all(".word")[1].click()
    browser.point(0, 0)
    browser.press(Keys.ARROW_RIGHT)
    assert browser.one(".readout").text == "wall: probability 0.50, gate 0.25"
    browser.press(Keys.HOME)
    assert browser.texts(".active") == ["a"]
    browser.press(Keys.ESCAPE)
    assert browser.all(".active") == []
    browser.press(Keys.TAB, Keys.TAB)
    assert browser.all(".active") == browser.all(".card:nth-child(2) .word:first-child")
    browser.press(Keys.TAB)
    assert browser.all(".active, .map:not([hidden])") == []


def test_touch_works_on_a_phone_in_the_dark_theme(browser, show, result):
    write_report(PAGE, result)
    show(width=320, theme="dark")
    assert not browser.overflows()
    assert browser.one("#maps").rect["width"] > 80
    assert browser.brightness(browser.one("table")).mean() < 60
    browser.tap(browser.one("#theme"))
    browser.until(lambda: browser.brightness(browser.one("nav")).mean() > 200)
    browser.tap(browser.one("a[href='#images']"))
    browser.until(lambda: browser.current_url.endswith("#images"))
    browser.tap(browser.one(".word"))
    browser.until(browser.one(".map").is_displayed)
    browser.tap(browser.one(".frame"))
    browser.until(lambda: not browser.one(".map").is_displayed())


def test_search_reaches_the_whole_split(browser, show, result):
    texts = ["a man", "a red wall", "a town", *["a wall"] * 27]
    write_with(with_cider(result, range(30)), *map(caption_of, texts))
    show()
    assert numbers(browser) == list(range(29, 5, -1))
    browser.box(browser.one("#more"))
    browser.until(lambda: len(numbers(browser)) == 30)
    browser.choose(order="Worst CIDEr")
    for query, within, wanted in [
        ("MAN", "Everything", [0]),
        ("7.png", "Everything", [7, 17, 27]),
        ('blue "woman 2"', "References", [2]),
        ("tow", "Captions", [2]),
        ('"tow"', "Captions", []),
        ("(.*", "Captions", []),
    ]:
        browser.choose(search=query, within=within)
        assert numbers(browser) == wanted
        assert browser.one("#count").text == f"{len(wanted)} of 30 images"


def test_a_filter_marks_words_that_no_reference_has(browser, show, result):
    write_with(result, *map(caption_of, ["A Man ,", *["a TOWN !"] * 29]))
    show()
    browser.choose(filter="Has a word that no reference has")
    assert browser.texts(".mark-novel .novel") == ["Man"]


def test_the_filters_find_as_many_as_the_summary_counts(browser, show, page_runs, monkeypatch):
    faulty = ["a red wall a red wall", "a blue and blue wall", "a wall with", "a wall of"]
    captions = [*map(caption_of, [*faulty, *["a wall"] * 23])]
    captions += [caption_of("a town", finished=False)] * 3
    monkeypatch.setattr("show_attend_tell.evaluate.evaluation.decode", lambda *_: iter(captions))
    evaluate_run(page_runs.run("soft"), report=PAGE)
    show()
    summary = browser.one("#shares").text
    assert "6 (20.0%) are distinct" in summary
    for label, statement, count in [
        ("Repeats", "repeat", 1),
        ("Ends mid-phrase", "end mid-phrase", 2),
        ("Cut off", "are cut off", 3),
    ]:
        browser.choose(filter=label)
        assert len(numbers(browser)) == count
        assert f"{count} ({count / 30:.1%}) {statement}" in summary


def test_it_says_when_the_model_has_collapsed(browser, show, page_runs, monkeypatch):
    same = [caption_of("a wall")] * 30
    monkeypatch.setattr("show_attend_tell.evaluate.evaluation.decode", lambda *_: iter(same))
    warnings = evaluate_run(page_runs.run("soft"), report=PAGE)["warnings"]
    show()
    assert len(warnings) == 2  # of the collapse, and of the constant caption
    assert browser.texts("main > .notice") == warnings


def test_the_search_and_order_survive_an_image_a_reload_and_show_all(browser, show, result):
    def view():
        controls = [each.get_property("value") for each in browser.all(".controls label > *")]
        return controls, numbers(browser)

    write_report(PAGE, result)
    show()
    browser.choose(search="blue", within="References", order="Random")
    controls, order = wanted = view()
    assert controls == ["blue", "References", "All images", "Random"]
    assert sorted(order) == list(range(2, 30, 3)) != order
    browser.all(".card h3 a")[1].click()
    browser.refresh()
    assert numbers(browser) == [order[1]]
    browser.one("#count a").click()
    assert view() == wanted


def test_back_returns_to_the_card_that_was_left(browser, show, result):
    write_report(PAGE, result)
    show(width=PHONE)
    browser.box(browser.one("#more"))
    browser.until(lambda: len(numbers(browser)) == 30)
    selector = ".card:nth-child(28) h3 a"
    top = browser.box(browser.one(selector), "center")["top"]
    browser.one(selector).click()
    assert len(numbers(browser)) == 1
    browser.back()
    script = "return document.querySelector(arguments[0])?.getBoundingClientRect().top"
    browser.until(lambda: browser.execute_script(script, selector) == pytest.approx(top, abs=20))


@pytest.mark.parametrize(("width", "height"), [(1280, 800), (844, 390), (PHONE, 700)])
def test_a_linked_image_is_seen_with_its_caption(browser, show, result, width, height):
    write_report(PAGE, result)
    show()
    address = browser.one(".card h3 a").get_attribute("href")
    browser.get("about:blank")
    browser.visit(address, width=width, height=height)
    browser.until(lambda: browser.on_screen(".stage") and browser.on_screen(".caption"))


def test_a_link_keeps_the_kind_of_map_and_the_pinned_word(browser, show, result):
    write_report(PAGE, result)
    show()
    browser.choose(maps="attention")
    browser.box(browser.one("#more"))
    browser.until(lambda: len(numbers(browser)) == 30)
    word = ".card:nth-child(28) .word:nth-child(2)"
    browser.box(browser.one(word), "center")
    browser.one(word).click()
    address = browser.current_url
    browser.get("about:blank")
    browser.visit(address)
    assert browser.all(".active") == [browser.one(word)]
    assert browser.texts(".kind:not([hidden])") == ["attention"]
    browser.until(lambda: browser.on_screen(word))


def test_a_link_to_an_absent_image_says_so(browser, show, result):
    write_report(PAGE, result)
    show("?photo=<b>gone.jpg")
    assert browser.one("#count").text == "This report has no image named “<b>gone.jpg”. Show all"


def test_a_seeds_folder_is_named_by_its_experiment(browser, show, page_runs):
    for kind in ("soft", "hard"):
        shutil.copytree(page_runs.run(kind), f"runs/{kind}/seed=0")
    evaluate_run("runs/soft/seed=0", report=PAGE)
    show()
    assert browser.one("h1").text == "soft (seed 0): val split"
    compare_runs(["runs/soft/seed=0", "runs/hard/seed=0"], report=PAGE)
    show()
    assert browser.one("h1").text == "soft (seed 0) against hard (seed 0): val split"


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
    write_report(PAGE, dataclasses.replace(result, runs=[run]))
    show()
    titles = [chart.accessible_name for chart in browser.all(".chart svg")]
    assert titles == ["Training loss", "Validation BLEU-4"]
    first, second, _ = browser.all(".chart:first-child circle")
    assert browser.all(".chart:first-child .ring") == [second]
    assert browser.one(".chart li").text == "● 3.00 at epoch 2, which the run uses"
    assert "validation BLEU-4. Validation used at most 7 images" in browser.one("#validation").text
    browser.point(*browser.centre(first))
    assert browser.one(".chart li").text == "● 4.00 at epoch 1"
    browser.execute_script("arguments[0].focus()", browser.one(".chart svg"))
    browser.press(Keys.ARROW_RIGHT * 4)
    assert browser.one(".chart li").text == "● 2.00 at epoch 3"


def test_generals_curves_show_a_reward_and_say_what_is_averaged(browser, show, result):
    write_report(PAGE, dataclasses.replace(result, runs=[Run.open(GENERAL)]))
    show()
    reward, *validation = browser.texts(".chart figcaption")
    assert reward.startswith("Training reward")
    assert float(browser.one(".chart li b").text) > 0
    assert ["The mean over the run's data sets" in title for title in validation] == [True] * 5


def test_a_run_on_text_as_written_keeps_case_and_punctuation(browser, show, page_runs):
    result = evaluated(page_runs.run("written"))
    write_report(PAGE, result)
    show("?order=As+in+the+split")
    assert browser.texts(".caption") == result.texts[:24]
    assert {"A", ",", "Town"} <= {*browser.texts(".word")}


def test_text_stays_text_in_any_script_and_nothing_is_fetched(browser, show, result):
    captions = [
        caption_of(MARKUP),
        caption_of("一只狗 在跑", list("一只狗 在跑")),
        caption_of("Hi, it’s 🐕 İz!", ["hi", "it", "'s", "🐕", "i̇z"]),
        caption_of(""),
    ]
    write_with(result, *captions)
    show("?order=As+in+the+split")
    assert browser.texts(".caption")[:4] == [*(each.text for each in captions[:3]), "No words"]
    assert browser.texts(".card:nth-child(3) .word") == ["Hi", "it", "’s", "🐕", "İz"]
    assert browser.texts(".references li:last-child")[0].startswith(MARKUP)
    name = f"{NAME} 00.png"
    assert browser.one(".card h3").text == browser.one("img").get_attribute("alt") == name
    assert browser.one("h1").text == browser.title == "soft crop &lt;: val split"
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0


def test_the_arrow_keys_follow_a_right_to_left_script(browser, show, result):
    write_with(result, caption_of("כלב רץ בשלג"))
    show("?order=As+in+the+split")
    first, second, _ = browser.all(".card:first-child .word")
    assert second.rect["x"] < first.rect["x"]
    first.click()
    browser.press(Keys.ARROW_LEFT)
    assert browser.texts(".active") == ["רץ"]


def test_the_papers_rows_are_shown_only_for_its_data_sets(result):
    write_report(PAGE, result)
    assert "Xu et al." not in PAGE.read_text("utf-8")
    source = dataclasses.replace(result.cache.contents.source, dataset="coco")
    result.cache.contents = dataclasses.replace(result.cache.contents, source=source)
    write_report(PAGE, result)
    for part in ("Xu et al. (2015), soft, on VGG, coco", ">70.7<", "do not compare"):
        assert part in PAGE.read_text("utf-8")


def test_it_works_without_images_or_attention_and_says_so(browser, show, page_runs, monkeypatch):
    monkeypatch.setattr(gallery, "load_cached_image", lambda *_: None)
    evaluate_run(page_runs.run("none"), report=PAGE)
    show()
    assert "features were extracted: 30." in browser.one("#images .notice").text
    assert "Image not found" in browser.one(".card").text
    assert browser.one(".readout").text == "This model has no attention"


def test_a_limited_report_says_so_and_keeps_the_best_and_the_worst(result, capsys):
    write_report(PAGE, result, max_images=4)
    ciders = [example["captions"][0]["cider"] for example in examples_in(PAGE)]
    whole = (100 * result.statistics.cider).round(1)
    assert (len(ciders), ciders[0], ciders[-1]) == (4, whole.max(), whole.min())
    assert "4 of the 30 images" in PAGE.read_text("utf-8")
    assert "--report-photos 30" in capsys.readouterr().err


def test_images_of_noise_keep_to_their_share_of_the_file(result, monkeypatch):
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(400, 400, 3), dtype="u1"))
    monkeypatch.setattr(gallery, "load_cached_image", lambda *_: noise)
    monkeypatch.setattr(gallery, "DEFAULT_REPORT_IMAGES", 5)
    write_report(PAGE, result, max_images=5)
    assert 10_000 < len(json.dumps(examples_in(PAGE))) / 5 < 19_900


def test_it_gives_the_scores_against_boxes_and_the_images_left_out(result):
    figures = {"correctness": 0.6, "uniform": 0.3, "pointing": 0.7, "centre": 0.5, "phrases": 1200}
    result.scores["attention"] = figures | {"fall": 0.1, "random_fall": 0.01}
    result.scores["evidence"] = figures | {"fall": 0.2, "random_fall": 0.01}
    result.scores["left_out"] = 3
    write_report(PAGE, result)
    for part in (
        "1,200 phrases of the references, 60% of the attention",
        "probability by 0.200, and hiding a random tenth lowers it by 0.010",
        "on copies of them: 3.",
    ):
        assert part in PAGE.read_text("utf-8")


@pytest.mark.parametrize("width", [DESK, PHONE])
def test_a_comparison_shows_the_largest_differences_first(browser, show, page_runs, width):
    runs = [page_runs.run("soft"), page_runs.run("hard", "whole")]
    compare_runs(runs, report=PAGE)
    show(width=width)
    results = [evaluated(run) for run in runs]
    gaps, order = np.abs(np.subtract(*(r.statistics.cider for r in results))), numbers(browser)
    assert gaps[order[0]] == gaps.max() > gaps.min()
    assert (np.diff(gaps[order]) < 0.002).all()
    assert browser.texts(".card:first-child .caption") == [r.texts[order[0]] for r in results]
    assert browser.texts(".card:first-child .tags b") == [run.name for run in runs]
    assert not browser.overflows()

    for word in browser.all(".card:first-child .word:first-child"):
        word.click()
    cropped, whole = browser.all(".card:first-child .map")
    assert 0 < cropped.rect["width"] < whole.rect["width"] / 2
    assert (cropped.rect["x"] < whole.rect["x"]) == (width == DESK)


def test_a_comparison_shows_the_baselines_captions(browser, show, page_runs):
    compare_runs(page_runs.run("soft"), baselines=True, report=PAGE)
    show()
    assert {"constant", "nearest"} < {*browser.texts("tbody th b")}
    assert browser.texts(".card:first-child .text-only b") == ["constant", "nearest"]
    assert all("wall" in text for text in browser.texts(".text-only p[dir]"))


@pytest.fixture
def two_rows(page_runs):
    """A comparison of two runs, for a test to edit, and a function that writes its report."""
    runs = [page_runs.run("soft"), page_runs.run("hard")]
    comparison, results = compare_runs(runs), [*map(evaluated, runs)]
    results = [with_cider(results[0], range(30)), with_cider(results[1], [0] * 30)]
    return comparison, lambda: write_comparison(PAGE, comparison, ["soft", "hard"], results, 30)


def test_a_comparison_names_and_rounds_its_settings(browser, show, two_rows):
    comparison, write = two_rows
    for row, data in zip(comparison["rows"], ["22ab6784", "0f0f0f0f"], strict=True):
        row["settings"] |= {"learning_rate": 0.0028 / 3, "training_data": data}
    write()
    show()
    soft, hard = browser.texts("tbody th small")
    assert "attention" not in soft  # soft attention is the default
    for detail in ("seed 0", "attention hard", "learning rate 0.000933,", "training set 2"):
        assert detail in hard
    assert "beam search of width 3 with length penalty 0.7" in browser.one("#setup").text
    assert "beam3" not in browser.one("main").text


@pytest.mark.parametrize(
    ("images", "p", "p_photos", "verdict"),
    [
        (30, 0.001, 0.001, "30 images are too few"),
        (500, 0.2, 0.001, "which could be chance."),
        (500, 0.01, 0.001, "which is unlikely to be chance"),
        (500, None, 0.2, "which could be chance."),
        (500, None, 0.001, "but the random seed could"),
    ],
)
def test_a_comparison_says_whether_to_believe_a_difference(two_rows, images, p, p_photos, verdict):
    comparison, write = two_rows
    first, second = (row["scores"]["cider"] for row in comparison["rows"])
    second |= {"mean": first["mean"] - 2.5, "p": p, "p_photos": p_photos}
    comparison["images"] = images
    write()
    sentence = re.search('class="verdict">(.*?)<', PAGE.read_text("utf-8"))[1]
    assert sentence.startswith("“hard” scores 2.5 CIDEr below “soft”")
    assert verdict in sentence


def test_a_comparison_without_cider_says_so(two_rows):
    comparison, write = two_rows
    for row in comparison["rows"]:
        row["scores"]["cider"] = dict.fromkeys(row["scores"]["cider"])
    write()
    assert "“hard” has no CIDEr" in PAGE.read_text("utf-8")


def test_where_a_run_leads_lists_no_ties(browser, show, two_rows):
    two_rows[1]()
    show()
    browser.choose(order="Where soft leads")
    assert browser.one("#count").text == "29 of 30 images"
    browser.choose(order="Where hard leads")
    assert browser.one("#count").text == "hard leads on none of these images."
    assert numbers(browser) == []


@pytest.mark.parametrize("command", [evaluate_run, compare_runs])
def test_a_report_cannot_replace_another_kind_of_file(command, page_runs):
    with pytest.raises(SatError, match=r"FILE\.html"):
        command(page_runs.run("soft"), report="feats.h5")


@pytest.mark.parametrize("command", [evaluate_run, compare_runs])
def test_a_report_says_when_a_run_was_trained_on_its_images(command, page_runs):
    command(page_runs.run("soft"), split="train", report=PAGE)
    assert "was trained on 18 of these images" in PAGE.read_text("utf-8")
