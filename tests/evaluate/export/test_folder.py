import json
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from click.testing import CliRunner
from huggingface_hub import ModelCard
from support import QUICK, ROOT, run_command, toy_cache

from show_attend_tell import SatError, evaluate_run, train_decoder
from show_attend_tell.evaluate.commands.export import main
from show_attend_tell.evaluate.export.folder import export_run
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.run import Run
from show_attend_tell.shared.store.run_files import GENERAL, SHARED_FILES, SHIPPED_RUNS
from show_attend_tell.shared.store.trained_on import TrainedOn, trained_on
from show_attend_tell.shared.store.untrusted import replace_paths
from show_attend_tell.train.defaults import Facts
from show_attend_tell.train.plan import make_plan
from show_attend_tell.train.recipe import read_recipe

pytestmark = pytest.mark.usefixtures("without_java")
FIXTURES = ROOT / "tests/fixtures"
V3_EXPORT, V3_CACHE = FIXTURES / "v3-export", FIXTURES / "v3/feats.h5"


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def edit(folder, change):
    stored = json.loads((file := Path(folder, "run.json")).read_text())
    change(stored)
    file.write_text(json.dumps(stored))


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    """An export of a fine-tuned run that was then deleted with its cache, and the run's scores."""
    root = tmp_path_factory.mktemp("owner")
    cache = toy_cache(root / "private/toy.h5")
    base = train_decoder(cache, out=root / "private/base", epochs=1, **QUICK)
    run = train_decoder(cache, out=root / "private/run", init_from=base, epochs=3, **QUICK)
    edit(run, lambda stored: stored["encoding"].update(weights_file=str(root / "private/w")))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", "")  # without Java
        scores = {split: evaluate_run(run, split=split) for split in ("test", "train")}
    export = SimpleNamespace(
        folder=export_run(run, out=root / "out"),
        scores=scores,
        secrets=[root.name, "private", "51.jpg", "is here", *Run.open(run).all_training_data],
    )
    shutil.rmtree(root / "private")
    return export


def test_an_export_gives_the_runs_scores_but_no_share_of_copied_captions(private, toy):
    assert private.scores["train"]["trained_on"] == 42
    for split, scores in private.scores.items():
        assert scores["wording"]["copied"] is not None
        wanted = scores | {"wording": scores["wording"] | {"copied": None}}
        assert evaluate_run(private.folder, split=split, features=toy) == wanted
    assert contents(private.folder).keys() == SHARED_FILES.keys()  # no evaluation was cached there


def test_an_export_holds_no_path_name_caption_or_fingerprint(private):
    everything = b"".join(contents(private.folder).values())
    assert [secret for secret in private.secrets if secret.encode() in everything] == []


def test_the_card_states_the_data_and_the_scores(private):
    card, scores = ModelCard.load(private.folder / "README.md"), private.scores["test"]
    results = {each.metric_type: each.metric_value for each in card.data.eval_results}
    assert results["cider"] == round(scores["cider"], 1)
    assert card.data.pipeline_tag == "image-to-text"
    for fact in ("arrays:toy", "42 training images", scores["signature"], "--init-from ."):
        assert fact in card.text


def test_an_export_can_be_fine_tuned(private, toy):
    tuned = train_decoder(toy, init_from=private.folder, epochs=1, **QUICK)
    assert not Run.open(tuned).exported
    assert evaluate_run(tuned)["wording"]["copied"] is None  # the source's captions are unknown


def confirmable_captions(export, cache):
    """Return how many of a cache's caption and name digests are anywhere in an export's files."""
    cache, everything = Cache(cache), b"".join(contents(export).values())
    digests = TrainedOn.of_rows(cache, cache.rows("train")).private
    assert len(digests)
    return sum(digest.tobytes() in everything for digest in digests)


def test_no_caption_can_be_confirmed_from_an_export(private, toy, toy_run):
    assert confirmable_captions(toy_run, toy)
    assert not confirmable_captions(private.folder, toy)


def test_an_export_leaves_its_training_images_out_of_a_score(private):
    mixed = toy_cache(Path("mixed.h5"), splits=["val"] * 5 + ["train"] * 37 + ["val"] * 18)
    assert evaluate_run(private.folder, features=mixed)["left_out"] == 5


def test_an_export_of_format_3_gives_the_scores_of_its_run():
    old, new = (
        evaluate_run(folder, features=V3_CACHE, split="test")
        for folder in (shutil.copytree(FIXTURES / "v3/finished", "run"), V3_EXPORT)
    )
    assert old == new


@pytest.mark.parametrize("fine_tune", [False, True])
def test_exporting_an_export_of_format_3_again_removes_its_captions(fine_tune):
    assert confirmable_captions(V3_EXPORT, V3_CACHE)
    run = train_decoder(V3_CACHE, init_from=V3_EXPORT, epochs=1) if fine_tune else V3_EXPORT
    export = export_run(run, out="out")
    assert not confirmable_captions(export, V3_CACHE)
    assert Run.open(export).all_training_data != Run.open(V3_EXPORT).all_training_data
    assert evaluate_run(export, features=V3_CACHE)["wording"]["copied"] is None


def test_an_old_export_of_photographs_still_knows_them_after_it_is_exported_again():
    before, after = (
        trained_on(Run.open(folder), [])
        for folder in (Path("pretrained"), export_run("pretrained", out="out"))
    )
    assert after.complete
    assert not after.private.size + after.unsorted.size
    assert len(after.perceptual_hashes) == len(before.perceptual_hashes) > 5000


def test_an_old_run_whose_images_can_no_longer_be_told_from_its_captions_says_so(capsys):
    export = export_run(shutil.copytree(FIXTURES / "v2/finished", "run"), out="out")
    assert "cannot recognise all of its training images" in capsys.readouterr().err
    assert evaluate_run(export, features=FIXTURES / "v2/feats.h5")["trained_on"] is None


@pytest.mark.parametrize(("source", "inherits"), [("general", True), ("runs/mine", False)])
def test_a_fine_tuned_shipped_model_passes_on_its_terms(toy_run, source, inherits):
    replace(Run.open(toy_run), init_from=source).save()
    card = (export_run(toy_run, out="out") / "README.md").read_text("utf-8")
    assert ("`general`, whose data is offered for research and education" in card) == inherits


def test_scores_of_earlier_weights_are_not_on_the_card(toy_run):
    evaluate_run(toy_run, split="test")
    other = train_decoder(Run.open(toy_run).features_path(), epochs=1, **QUICK)
    shutil.copy(other / "best.safetensors", toy_run)
    assert "The run had no scores" in (export_run(toy_run, out="out") / "README.md").read_text(
        "utf-8"
    )


@pytest.mark.parametrize("run", ["v1/finished", "v2/finished", "v2-kinds/hard", "v3/finished"])
def test_an_old_run_is_exported_with_what_it_was_trained_on(run):
    folder = shutil.copytree(FIXTURES / run, Path("run"))
    cache = shutil.copy(FIXTURES / run[:2] / "feats.h5", Path("feats.h5"))  # where the run had it
    exported = export_run(folder, out="out")
    assert Run.open(exported).weights_digest() == Run.open(folder).weights_digest()
    assert not confirmable_captions(exported, cache)
    scores = evaluate_run(exported, split="train", features=cache)
    assert scores["trained_on"] == scores["images"]


@pytest.mark.parametrize("shipped", SHIPPED_RUNS, ids=lambda folder: folder.name)
def test_a_shipped_model_is_an_export(shipped):
    again = contents(export_run(shipped.name, out="out"))
    for name in "best.safetensors", "README.md":
        assert again[name] == (shipped / name).read_bytes()
    assert Run.open(shipped).exported
    assert {each.dtype for each in Run.open(shipped).best_weights().values()} == {torch.float16}
    assert ModelCard.load(shipped / "README.md").data.eval_results


def planned_for_general(recipe, init_from=None):
    """Return the settings of the last stage of one of the recipes that `general` is made with."""
    facts = Facts(
        images=11_795, captions=58_975, tokenizer="words", decoder_base=None, custom_data=True
    )
    written = read_recipe(GENERAL / recipe)
    [training] = make_plan(written, {}, lambda *_: facts, None, init_from, resume=False).trainings
    return training.stages[-1]


def test_generals_last_recipe_gives_its_settings():
    assert planned_for_general("last-step.toml", init_from=GENERAL) == Run.open(GENERAL).settings


@pytest.mark.parametrize("recipe", ["recipe.toml", "teacher.toml", "long-teacher.toml"])
def test_generals_teachers_share_a_vocabulary(recipe):
    settings = planned_for_general(recipe)
    assert (settings.text, settings.min_count) == ("normalized", 5)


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


def test_only_an_earlier_export_is_overwritten_and_only_when_asked(toy_run):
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


@pytest.mark.parametrize("out", ["notes.txt", "notes.txt/model"])
def test_a_file_as_the_destination_is_refused(toy_run, out):
    Path("notes.txt").write_text("mine")
    with pytest.raises(SatError, match="notes.txt is a file"):
        export_run(toy_run, out=out, overwrite=True)
    assert Path("notes.txt").read_text() == "mine"


def test_the_command_says_how_to_upload(toy_run):
    done = CliRunner().invoke(main, ["--run", str(toy_run), "--out", "out"])
    assert "hf upload OWNER/NAME out" in done.stderr


def test_the_command_reports_mistakes_before_it_imports_torch(toy_run):
    script = """
import sys
from click.testing import CliRunner
from show_attend_tell.evaluate.commands.export import main

for flags in ["--run", "absent"], ["--weights", "absent"], ["--out", "runs"]:
    print(CliRunner().invoke(main, ["--run", sys.argv[1], "--out", "out", *flags]).output.strip())
print("torch" in sys.modules)
"""
    lines = run_command("python", "-P", "-c", script, toy_run).stdout.splitlines()
    wanted = ["absent is not a run", "weights at absent", "holds other files", "False"]
    assert all(text in line for text, line in zip(wanted, lines, strict=True)), lines


def test_a_file_of_the_run_is_told_to_name_the_folder(toy_run):
    with pytest.raises(SatError, match="is a file, and a run is a folder. Name it: .*toy$"):
        Run.open(toy_run / "best.safetensors")
