"""The decoders and the training script in examples/, used as their first lines say."""

import shutil
import sys
from pathlib import Path

import pytest
import torch
from support import ANIMALS, QUICK, ROOT, toy_cache

from show_attend_tell import SatError, evaluate_run, train_decoder
from show_attend_tell.shared.model.model import load_trained
from show_attend_tell.shared.store.run import Run

pytestmark = pytest.mark.usefixtures("without_java")
CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def examples(monkeypatch):
    shutil.copytree(ROOT / "examples", "examples")
    monkeypatch.setattr(sys, "path", [str(Path.cwd()), *sys.path])
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] == "examples"]:
        del sys.modules[name]


@pytest.mark.parametrize(
    "decoder", ["examples.gru:GRUDecoder", "examples.sentinel:AdaptiveDecoder"]
)
def test_a_recurrent_example_learns(toy, decoder):
    run = train_decoder(toy, decoder=decoder, epochs=15, dropout=0, **QUICK)
    assert evaluate_run(run, decoder=decoder)["bleu2"] > 70


def test_an_auxiliary_loss_reads_its_column_and_is_logged_by_name(capsys):
    cache = toy_cache(Path("feats.h5"), columns={"class": [ANIMALS[n % 3] for n in range(60)]})
    own = {"decoder": "examples.class_loss:WithClass", "decoder_options": {"classes": ANIMALS}}
    first, *_, last = Run.open(train_decoder(cache, epochs=10, **own, **QUICK)).history()
    assert last["losses"]["class"] < first["losses"]["class"] / 4
    assert f"class {last['losses']['class']:.3f}" in capsys.readouterr().err


def test_word_vectors_are_read_once_and_kept_though_frozen(toy):
    Path("glove.txt").write_text("2 16\ndog" + " 0.5" * 16 + "\nzebra" + " 1" * 16 + "\n")
    decoder, options = "examples.word_vectors:WithVectors", {"file": "glove.txt", "freeze": True}
    run = Run.open(train_decoder(toy, decoder=decoder, decoder_options=options, epochs=1, **QUICK))
    Path("glove.txt").unlink()
    vectors = load_trained(run, CPU, decoder).model.decoder.E.weight
    assert vectors[run.vocabulary.ids["dog"]].tolist() == [0.5] * 16


def save_language_model(seed):
    """A tiny one, whose words take several tokens, and whose special ids are not the first four."""
    import tokenizers
    import transformers

    bpe = tokenizers.ByteLevelBPETokenizer()
    bpe.train_from_iterator(["a red green blue dog cat bird is here today see the"] * 2, 275)
    bpe.add_special_tokens(["<repo_name>", "<|im_end|>", "<|im_start|>", "<|endoftext|>"])
    bpe.save("tokenizer.json")
    transformers.PreTrainedTokenizerFast(tokenizer_file="tokenizer.json").save_pretrained("lm")
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(
        vocab_size=bpe.get_vocab_size(), num_attention_heads=4, initializer_range=0.2, **sizes
    )
    torch.manual_seed(seed)
    transformers.LlamaForCausalLM(config).save_pretrained("lm")


def test_a_frozen_language_model_trains_resumes_and_stays_out_of_the_folder(toy, monkeypatch):
    save_language_model(seed=0)
    monkeypatch.setenv("LANGUAGE_MODEL", "lm")
    own = {"decoder": "examples.language_model:PrefixDecoder"}
    train_decoder(toy, out="run", epochs=2, word_dropout=0, **own, **QUICK)
    run = Run.open(train_decoder(out="run", resume=True, epochs=4, **own))
    losses = [record["val_loss"] for record in run.history()]
    assert losses[3] < losses[1] < losses[0]
    assert not [name for name in run.best_weights() if name.startswith("decoder.lm.")]
    assert evaluate_run("run", **own)["images"] == 9
    tuned = train_decoder(toy, init_from="run", objective="self-critical", epochs=1, **own)
    assert Run.open(tuned).best_weights().keys() == run.best_weights().keys()

    tokenizer = load_trained(run, CPU, own["decoder"]).model.tokenizer
    ids = tokenizer.encode("A zebra is here.")
    words = [(word.text, tokenizer.decode(ids[word.tokens])) for word in tokenizer.words_in(ids)]
    assert words == [("a", "a"), ("zebra", " zebra"), ("is", " is"), ("here", " here")]

    save_language_model(seed=1)
    with pytest.raises(SatError, match="frozen weights .* are not those"):
        evaluate_run("run", **own)


def test_a_distilled_student_learns_what_only_its_other_teachers_know(toy, toy_run, monkeypatch):
    from examples import distill

    monkeypatch.setattr(distill, "LEARNING_RATE", QUICK["learning_rate"])
    untrained = train_decoder(toy, out="untrained", epochs=1, **QUICK | {"learning_rate": 1e-9})
    runs = map(str, [untrained, toy_run, toy_run])
    distill.main([*runs, "--out", "student", "--epochs", "20"], standalone_mode=False)
    before, after = evaluate_run(untrained), evaluate_run("student")
    assert after["bleu2"] > before["bleu2"] + 30
    assert "unfinished" not in after["signature"]


def test_distilling_refuses_runs_with_different_vocabularies(toy_run):
    from examples.distill import distill

    other = train_decoder(toy_cache("other.h5", animals=["ant", "bee", "elk"]), epochs=1, **QUICK)
    with pytest.raises(SatError, match="different vocabularies"):
        distill([Run.open(toy_run), Run.open(other)], Path("student"), epochs=1)
    assert not Path("student").exists()


def test_distilling_refuses_a_cache_that_has_changed():
    from examples.distill import distill

    run = train_decoder(toy_cache("mine.h5"), epochs=1, **QUICK)
    toy_cache("mine.h5", photos=70, overwrite=True)
    with pytest.raises(SatError, match="trained on other examples"):
        distill([Run.open(run)], Path("student"), epochs=1)


def test_an_interrupted_distillation_leaves_no_run_to_resume(toy_run, monkeypatch):
    from examples import distill

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(distill, "announce", interrupt)  # after the first checkpoint
    with pytest.raises(KeyboardInterrupt):
        distill.distill([Run.open(toy_run)], Path("students/first"), epochs=2)
    assert list(Path("students").iterdir()) == []
