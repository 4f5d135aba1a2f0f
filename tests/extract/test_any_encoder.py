"""Encoders of timm and transformers by name, with small seeded models in local folders."""

import json
import shutil
from pathlib import Path

import huggingface_hub.utils
import numpy as np
import pytest
import timm
import torch
import transformers as hf
from PIL import Image
from support import QUICK, make_images

from show_attend_tell import Captioner, SatError, extract_features, train_decoder
from show_attend_tell.extract.catalog import ENCODERS
from show_attend_tell.extract.encoder import Encoder
from show_attend_tell.extract.networks import from_timm, weights
from show_attend_tell.shared.store.hub import download
from show_attend_tell.shared.store.run import Run
from show_attend_tell.shared.store.run_files import PRETRAINED

CPU = torch.device("cpu")
IMAGE = Image.fromarray(np.random.default_rng(0).integers(256, size=(9, 12, 3), dtype=np.uint8))
IMAGE = IMAGE.resize((120, 90), Image.Resampling.BOX)
SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
VISION = SMALL | {"image_size": 48, "patch_size": 16}
SIZE = {"size": {"height": 48, "width": 48}}
TOWERS = {"vision_config": VISION, "text_config": SMALL}
WORDS = SMALL | {"vocab_size": 8, "pad_token_id": 0, "bos_token_id": 1, "sep_token_id": 2}
BLIP = {"vision_config": VISION | {"initializer_range": 0.1}, "text_config": WORDS}
BLIP_2 = BLIP | {
    "qformer_config": WORDS,
    "text_config": WORDS | {"model_type": "opt", "ffn_dim": 8},
}
STAGES = {"embedding_size": 4, "hidden_sizes": [4, 8, 8], "depths": [1, 1, 1]}

# The model, its processor, and how many tokens come before the patches.
KINDS = {
    "vit": lambda: (hf.ViTForImageClassification(hf.ViTConfig(**VISION)), hf.ViTImageProcessor, 1),
    "siglip": lambda: (hf.SiglipModel(hf.SiglipConfig(**TOWERS)), hf.SiglipImageProcessor, 0),
    "clip": lambda: (hf.CLIPModel(hf.CLIPConfig(**TOWERS)), hf.ViTImageProcessor, 1),
    "blip": lambda: (
        hf.BlipForConditionalGeneration(hf.BlipConfig(**BLIP)),
        hf.BlipImageProcessor,
        1,
    ),
    "blip-2": lambda: (hf.Blip2Model(hf.Blip2Config(**BLIP_2)), hf.BlipImageProcessor, 1),
    "registers": lambda: (
        hf.Dinov2WithRegistersModel(hf.Dinov2WithRegistersConfig(**VISION)),
        hf.ViTImageProcessor,
        5,
    ),
    "resnet": lambda: (hf.ResNetModel(hf.ResNetConfig(**STAGES)), hf.ViTImageProcessor, None),
}


def saved(kind, folder="model"):
    torch.manual_seed(0)
    model, processor, extra = KINDS[kind]()
    processor = processor(**SIZE, image_mean=[0.3, 0.5, 0.7])
    model.save_pretrained(folder, max_shard_size=20_000 if kind == "blip-2" else "1GB")
    processor.save_pretrained(folder)
    return getattr(model, "vision_model", model.base_model).eval(), processor, extra


def normalised(encoder, image):
    mean, deviation = map(torch.tensor, (encoder.encoding.mean, encoder.encoding.deviation))
    return ((encoder.prepare(image) / 255 - mean) / deviation).permute(2, 0, 1)[None]


def assert_encodes_as(encoder, expected):
    found = encoder.encode(encoder.prepare(IMAGE)[None]).flatten(1, 2)
    assert found.shape == expected.shape
    assert (found - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize("kind", KINDS)
@torch.no_grad()
def test_a_folder_gives_what_its_model_and_processor_give(kind):
    model, processor, extra = saved(kind)
    encoder = Encoder("hf:model", CPU, resize="whole", precision="float32")
    pixels, expected = normalised(encoder, IMAGE), processor(IMAGE, return_tensors="pt")
    torch.testing.assert_close(pixels, expected["pixel_values"], atol=2.1 / 255 / 0.5, rtol=0)
    output = model(pixels).last_hidden_state
    assert_encodes_as(encoder, output.flatten(2).mT if extra is None else output[:, extra:])
    assert encoder.encoding == Encoder("hf:./model", CPU, resize="whole").encoding


@pytest.mark.parametrize("name", ["siglip", "siglip2"])
def test_siglip_gets_the_pixels_of_its_published_processor(name):
    row = ENCODERS[name]
    processor = hf.AutoImageProcessor.from_pretrained(row.repository, revision=row.revision)
    interpolation = Image.Resampling(processor.resample).name.lower()
    expected = ((224, 224), interpolation, tuple(processor.image_mean), tuple(processor.image_std))
    assert row.preprocessing == expected


@pytest.mark.parametrize(
    ("name", "as_tokens"),
    [
        ("test_vit.r160_in1k", lambda x: x[:, 1:]),
        ("test_nfnet.r160_in1k", lambda x: x.flatten(2).mT),
        ("test_mambaout", lambda x: x.flatten(1, 2)),
    ],
)
@torch.no_grad()
def test_a_timm_model_gives_what_timm_gives(name, as_tokens):
    torch.manual_seed(0)
    model = timm.create_model(name).eval()
    torch.save(model.state_dict(), "weights.pth")
    encoder = Encoder(f"timm:{name}", CPU, weights=Path("weights.pth"), precision="float32")
    config, encoding = timm.data.resolve_model_data_config(model), encoder.encoding
    assert (encoding.size, encoding.interpolation) == (
        config["input_size"][1:],
        config["interpolation"],
    )
    assert (encoding.mean, encoding.deviation) == (config["mean"], config["std"])
    assert_encodes_as(encoder, as_tokens(model.forward_features(normalised(encoder, IMAGE))))


@pytest.mark.parametrize("kind", ["vit", "siglip", "clip", "blip", "registers", "resnet"])
@torch.no_grad()
def test_a_folder_gives_an_earlier_layer_at_another_size(kind):
    model, _, extra = saved(kind)
    encoder = Encoder("hf:model", CPU, size=(32, 80), layer=1, precision="float32")
    options = {} if kind in ("registers", "resnet") else {"interpolate_pos_encoding": True}
    output = model(normalised(encoder, IMAGE), output_hidden_states=True, **options)
    layer = output.hidden_states[1]
    assert encoder.encoding.shape[:2] == ((8, 20) if kind == "resnet" else (2, 5))
    assert_encodes_as(encoder, layer.flatten(2).mT if extra is None else layer[:, extra:])


def test_a_layer_that_the_folders_model_lacks_is_refused():
    saved("vit")
    with pytest.raises(SatError, match="--layer must be from 1 to 1 for hf:model"):
        Encoder("hf:model", CPU, layer=2)


@pytest.mark.parametrize("name", ["test_vit", "test_resnet", "test_convnext", "test_mambaout"])
@torch.no_grad()
def test_a_timm_model_gives_an_earlier_layer_at_another_size(name):
    torch.manual_seed(0)
    model = timm.create_model(name).eval()
    torch.save(model.state_dict(), "weights.pth")
    options = {"weights": Path("weights.pth"), "precision": "float32"}
    encoder = Encoder(f"timm:{name}", CPU, size=(32, 96), layer=1, **options)
    if name == "test_vit":
        model.set_input_size((32, 96))
    _, layers = model.forward_intermediates(normalised(encoder, IMAGE))
    assert encoder.encoding.shape[:2] == layers[1].shape[2:]
    assert_encodes_as(encoder, layers[1].flatten(2).mT)
    rebuilt = Encoder(f"timm:{name}", CPU, recorded=encoder.encoding, **options)
    assert_encodes_as(rebuilt, layers[1].flatten(2).mT)


def test_a_model_with_a_fixed_size_refuses_another():
    torch.save(timm.create_model("mixer_s32_224").state_dict(), "weights.pth")
    with pytest.raises(SatError, match="cannot encode images of 64x64.*--size 224x224"):
        Encoder("timm:mixer_s32_224", CPU, weights=Path("weights.pth"), size=(64, 64))


def run_on(encoder):
    cache = extract_features(**make_images(Path("photos"), 3), encoder=encoder)
    return train_decoder(cache, epochs=1, **QUICK)


def test_a_run_asks_the_hub_for_the_revision_that_it_was_trained_on(monkeypatch):
    asked = []
    monkeypatch.setattr(
        weights, "download", lambda *a, **k: asked.append(a[2]) or download(*a, **k)
    )
    run = run_on("timm:resnet18")
    encoding = Run.open(run).encoding
    assert (encoding.encoder, encoding.shape) == ("timm:resnet18.a1_in1k", (7, 7, 512))
    assert Captioner(run).caption(IMAGE).attention.shape[1:] == (7, 7)
    assert asked == [None, encoding.revision]
    assert len(encoding.revision) == 40


def test_a_run_finds_its_folder_or_is_told_where_it_went():
    saved("vit")
    run = run_on("hf:model")
    text = Captioner(run).caption(IMAGE).text
    shutil.move("model", "elsewhere")
    with pytest.raises(SatError, match="no folder model.*--weights"):
        Captioner(run)
    assert Captioner(run, weights="elsewhere").caption(IMAGE).text == text


def test_the_released_encoding_has_not_changed():
    assert Encoder("dinov2-small", CPU, resize="whole").encoding == Run.open(PRETRAINED).encoding


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "bert"}, "not an image encoder: it is a bert model"),
        ({"model_type": "x", "auto_map": {"AutoModel": "x.X"}}, "needs to run code"),
        ({"model_type": "vit_mae"}, "output is not a grid"),
        ({"architecture": "resnet18"}, "write timm:NAME"),
        ({"model_type": "vit", **VISION, "num_hidden_layers": 2}, "The weights of hf:model lack"),
        ({"model_type": "vit", **VISION, "hidden_size": 10**6}, "lack most of the model"),
        ({"model_type": "dinov2", "num_hidden_layers": 10**9}, "the limit is 1024"),
    ],
)
def test_a_folder_that_is_no_encoder_gets_one_message(config, message):
    saved("vit")
    Path("model/config.json").write_text(json.dumps(config))
    Path("model/x.py").write_text("open('ran', 'w')")
    with pytest.raises(SatError, match=message):
        Encoder("hf:model", CPU)
    assert not Path("ran").exists()


def test_a_model_cannot_name_files_outside_its_folder_or_ask_for_a_vast_image():
    saved("vit")
    Path("model/model.safetensors").rename("outside.safetensors")
    index = {"weight_map": {"a": "../outside.safetensors"}}
    Path("model/model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(SatError, match="names weights outside"):
        Encoder("hf:model", CPU)
    hf.ViTImageProcessor(size={"height": 10**6, "width": 10**6}).save_pretrained("model")
    with pytest.raises(SatError, match="the limit is 4096"):
        Encoder("hf:model", CPU)


def test_the_hubs_progress_bars_stay_as_they_were():
    saved("vit")
    Encoder("hf:model", CPU)
    assert not huggingface_hub.utils.are_progress_bars_disabled()
    assert hf.logging.is_progress_bar_enabled()


def test_a_processor_that_does_more_than_scale_is_refused():
    saved("vit")
    hf.ViTImageProcessor(**SIZE, do_rescale=False).save_pretrained("model")
    with pytest.raises(SatError, match="does more to an image than resize"):
        Encoder("hf:model", CPU)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("vgg", "no encoder 'vgg'. Choose from vgg19, .* or hf:FOLDER"),
        ("timm:resnet18.a1_in1q", "timm has no weights called"),
        ("timm:nothing", "timm has no weights called 'nothing'"),
        ("hf:./nowhere", "no folder ./nowhere"),
    ],
)
def test_a_name_that_does_not_exist_gets_one_message(name, message):
    with pytest.raises(SatError, match=message):
        Encoder(name, CPU)


def test_a_timm_model_that_ends_in_its_class_token_is_refused():
    with torch.device("meta"), pytest.raises(SatError, match="does not output one grid"):
        from_timm._Features(timm.create_model("pit_ti_224"))(torch.zeros(1, 3, 224, 224))
