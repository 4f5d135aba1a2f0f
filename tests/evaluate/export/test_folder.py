import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from huggingface_hub import ModelCard
from support import QUICK, ROOT, toy_cache

from show_attend_tell import SatError, evaluate_run, train_decoder
from show_attend_tell.evaluate.commands.export import main
from show_attend_tell.evaluate.export.folder import export_run
from show_attend_tell.shared.store.run import SHARED_FILES, SHIPPED_RUNS, Run
from show_attend_tell.shared.store.untrusted import replace_paths
from show_attend_tell.train.defaults import Facts
from show_attend_tell.train.plan import make_plan
from show_attend_tell.train.recipe import read_recipe

pytestmark = pytest.mark.usefixtures("without_java")


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def edit(folder, change):
    stored = json.loads((file := Path(folder, "run.json")).read_text())
    change(stored)
    file.write_text(json.dumps(stored))


def test_an_export_gives_the_runs_scores_with_the_run_and_its_cache_deleted(tmp_path):
    cache = toy_cache(Path("private/toy.h5"))
    base = train_decoder(cache, out="private/base", epochs=1, **QUICK)
    run = train_decoder(cache, out="private/run", init_from=base.resolve(), epochs=3, **QUICK)
    edit(run, lambda stored: stored["encoding"].update(weights_file=str(tmp_path / "private/w")))
    wanted = {split: evaluate_run(run, split=split) for split in ("test", "train")}
    done = CliRunner().invoke(main, ["--run", str(run), "--out", "out"])
    assert "hf upload OWNER/NAME out" in done.stderr
    shutil.rmtree("private")
    moved, theirs = shutil.move("out", "elsewhere"), toy_cache(Path("theirs.h5"))

    for split, scores in wanted.items():
        assert evaluate_run(moved, split=split, features=theirs) == scores
    assert wanted["train"]["trained_on"] == 42
    assert contents(moved).keys() == SHARED_FILES.keys()  # and no evaluation has been added
    everything = b"".join(contents(moved).values())
    for secret in (tmp_path.name, "private", "51.jpg", "is here"):
        assert secret.encode() not in everything
    tuned = Run.open(train_decoder(theirs, init_from=moved, epochs=1, **QUICK))
    assert not tuned.exported

    card = ModelCard.load(Path(moved, "README.md"))
    results = {each.metric_type: each.metric_value for each in card.data.eval_results}
    assert results["cider"] == round(wanted["test"]["cider"], 1)
    assert card.data.pipeline_tag == "image-to-text"
    for fact in ("arrays:toy", "42 training images", wanted["test"]["signature"], "--init-from ."):
        assert fact in card.text


@pytest.mark.parametrize(("source", "inherits"), [("general", True), ("runs/mine", False)])
def test_a_fine_tuned_shipped_model_passes_on_its_terms(toy_run, source, inherits):
    replace(Run.open(toy_run), init_from=source).save()
    card = (export_run(toy_run, out="out") / "README.md").read_text("utf-8")
    assert ("`general`, whose data is offered for research and education" in card) == inherits


def test_scores_of_earlier_weights_are_not_on_the_card(toy_run):
    evaluate_run(toy_run, split="test")
    other = train_decoder(Run.open(toy_run).features_path(), epochs=1, **QUICK)
    shutil.copy(other / "best.safetensors", toy_run)
    assert "The run kept none" in (export_run(toy_run, out="out") / "README.md").read_text("utf-8")


@pytest.mark.parametrize("run", ["v1/finished", "v2/finished", "v2-kinds/hard"])
def test_an_old_run_is_exported_with_what_it_was_trained_on(run):
    folder, cache = ROOT / "tests/fixtures" / run, ROOT / "tests/fixtures" / run[:2] / "feats.h5"
    exported = export_run(folder, out="out")
    assert Run.open(exported).weights_digest() == Run.open(folder).weights_digest()
    scores = evaluate_run(exported, split="train", features=cache)
    assert scores["trained_on"] == scores["images"]


@pytest.mark.parametrize("shipped", SHIPPED_RUNS, ids=lambda folder: folder.name)
def test_a_shipped_model_is_an_export(shipped):
    """If this fails after a change of format, copy the new run.json into the package."""
    again = contents(export_run(shipped.name, out="out"))
    assert again == {name: (shipped / name).read_bytes() for name in SHARED_FILES}
    assert Run.open(shipped).exported
    assert {each.dtype for each in Run.open(shipped).best_weights().values()} == {torch.float16}
    assert ModelCard.load(shipped / "README.md").data.eval_results


def test_generals_recipe_gives_its_settings():
    general = Run.open(Path("general"))
    facts = Facts(
        photos=11_795, captions=58_975, tokenizer="words", decoder_base=None, repeating=0.07
    )
    recipe = read_recipe(general.folder / "recipe.toml")
    [training] = make_plan(recipe, {}, lambda *_: facts, None, None, resume=False).trainings
    made, stored = vars(training.stages[-1]), vars(general.settings)
    differing = {name for name in made if made[name] != stored[name]}
    # Stored as 0, which then meant 5, and as a limit that its 3,951 words do not reach.
    assert set(filter(general.settings.applies, differing)) == {"min_count", "max_words"}


def test_a_decoders_options_keep_only_their_files_names(toy_run):
    options = {"table": "/home/ann/glove.txt", "more": [r"C:\Users\ann\b"], "lm": "openai/gpt2"}
    edit(toy_run, lambda s: s["settings"].update(decoder="mine:Mine", decoder_options=options))
    exported = export_run(toy_run, out="out")
    shared = {"table": "glove.txt", "more": ["b"], "lm": "openai/gpt2"}
    assert Run.open(exported).settings.decoder_options == shared
    assert "--decoder mine:Mine" in (exported / "README.md").read_text("utf-8")


def test_what_is_taken_for_a_path():
    paths = ["/a", "~/a", "./a", "../a", "a/b/c", "data/glove.txt", "a/b.h5", r"D:\a", r"\\a\b\c"]
    others = ["", "/", "a.txt", "and/or", "timm/vgg16.tv_in1k", "Qwen/Qwen2.5-0.5B", "x:y", 3]
    assert replace_paths(paths + others, lambda _: None) == [None] * len(paths) + others


def test_nothing_is_replaced_unasked(toy_run):
    before = contents(toy_run)
    with pytest.raises(SatError, match="holds other files"):
        export_run(toy_run, out=toy_run, overwrite=True)
    assert contents(toy_run) == before
    out = export_run(toy_run, out="out")
    (out / "onnx").mkdir()
    (out / "LICENSE").write_text("mine")
    with pytest.raises(SatError, match="earlier export.*--overwrite"):
        export_run(toy_run, out=out)
    export_run(toy_run, out=out, overwrite=True)
    assert {path.name for path in out.iterdir()} == {*SHARED_FILES, "LICENSE"}


def test_a_file_of_the_run_is_told_to_name_the_folder(toy_run):
    with pytest.raises(SatError, match="is a file, and a run is a folder. Name it: .*toy$"):
        Run.open(toy_run / "best.safetensors")
