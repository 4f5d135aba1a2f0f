"""The decoders in the docs, run as they are printed there."""

import re
import sys
from pathlib import Path

import pytest
from support import QUICK, ROOT

from show_attend_tell import SatError, evaluate_run, train_decoder

pytestmark = pytest.mark.usefixtures("without_java")


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())


def save_example(module):
    page = (ROOT / "docs/decoders.md").read_text(encoding="utf-8")
    (code,) = re.findall(rf"```python\n(# {module}\.py\n.*?)```", page, re.DOTALL)
    assert len(code.splitlines()) < 40
    Path(f"{module}.py").write_text(code, encoding="utf-8")


@pytest.mark.parametrize("decoder", ["gru:GRUDecoder", "dot_product:DotProductDecoder"])
def test_it_trains_and_is_imported_only_when_asked(toy, decoder):
    module = decoder.partition(":")[0]
    save_example(module)
    run = train_decoder(toy, decoder=decoder, epochs=15, patience=15, dropout=0, **QUICK)
    del sys.modules[module]

    for load in (
        lambda: evaluate_run(run),
        lambda: evaluate_run(run, decoder="another:Class"),
        lambda: train_decoder(out=run, resume=True, epochs=20),
        lambda: train_decoder(toy, init_from=run),
    ):
        with pytest.raises(SatError, match=f"add --decoder {decoder}"):
            load()
    assert module not in sys.modules
    assert evaluate_run(run, decoder=decoder)["bleu2"] > 70
    train_decoder(toy, decoder=decoder, init_from=run, objective="self-critical", epochs=1)


@pytest.mark.parametrize(
    ("decoder", "message"),
    [
        ("nowhere:Class", "Cannot import"),
        ("json", "module:Class"),
        ("json:loads", "torch.nn.Module"),
    ],
)
def test_a_wrong_name_is_explained(toy, decoder, message):
    with pytest.raises(SatError, match=message):
        train_decoder(toy, decoder=decoder)
