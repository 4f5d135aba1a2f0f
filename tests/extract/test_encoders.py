"""The built-in encoders against their libraries, and custom modules."""

import urllib.error
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
from support import Patches, make_images, run_command
from torchvision import transforms

from show_attend_tell import SatError, extract_features
from show_attend_tell.data.images import load_image
from show_attend_tell.data.sets.shapes import paint, scene
from show_attend_tell.extract.catalog import ENCODERS
from show_attend_tell.extract.encoder import Encoder
from show_attend_tell.extract.networks.named import named_network
from show_attend_tell.extract.networks.weights import Origin, hash_weights
from show_attend_tell.extract.networks.winograd import Winograd, use_winograd

CPU = torch.device("cpu")
NORMALISED = transforms.Compose(
    [transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
)


@pytest.fixture(scope="module")
def vgg19_file(tmp_path_factory):
    file = tmp_path_factory.mktemp("weights") / "vgg19.pth"
    layers = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["E"])
    torch.save(layers.state_dict(prefix="features."), file)
    return file


def relative_error(found, expected):
    return np.linalg.norm(np.float32(found) - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(("name", "last_relu"), [("vgg19", 35), ("vgg16", 29)])
def test_vgg_features_equal_torchvisions_last_convolution(name, last_relu):
    torch.manual_seed(0)
    with torch.device("meta"):
        network = torchvision.models.get_model(name)
    layers = network.features.to_empty(device="cpu")
    for parameter in layers.parameters():
        deviation = (2 / parameter[0].numel()) ** 0.5 if parameter.ndim > 1 else 0.1
        torch.nn.init.normal_(parameter, std=deviation)
    torch.save(
        layers.state_dict(prefix="features.") | {"classifier.0.bias": torch.ones(9)}, "vgg.pth"
    )
    images = make_images(Path("photos"), 3) | {"resize": "crop"}
    crop = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224), NORMALISED])
    with torch.no_grad():
        batch = torch.stack([crop(load_image(path)) for path in sorted(Path("photos").iterdir())])
        expected = layers[: last_relu + 1](batch).permute(0, 2, 3, 1).numpy()

    for precision, tolerance in ("float32", 1e-3), ("auto", 0.03):
        cache = extract_features(
            **images, encoder=name, weights="vgg.pth", precision=precision, out=f"{precision}.h5"
        )
        with h5py.File(cache) as file:
            assert (file["features"].shape, file["features"].dtype) == (
                (3, 14, 14, 512),
                np.float16,
            )
            assert relative_error(file["features"][:], expected) < tolerance
    fast = Encoder(name, CPU, weights=Path("vgg.pth"), precision="float32").module
    assert any(isinstance(layer, Winograd) for layer in fast.modules())


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 7, 10), (20, 14, 14)])
@torch.no_grad()
def test_winograd_equals_the_direct_convolution(shape):
    torch.manual_seed(0)
    layer, maps = torch.nn.Conv2d(5, 6, 3, padding=1), torch.randn(shape[0], 5, *shape[1:])
    torch.testing.assert_close(Winograd(layer)(maps), layer(maps), atol=1e-4, rtol=0)


def published(name, pixels):
    if name == "dinov2-small":
        from transformers import AutoModel

        tokens = AutoModel.from_pretrained("facebook/dinov2-small")(pixels).last_hidden_state
        return tokens[:, 1:].unflatten(1, (14, 14))
    import timm

    stage = {"output_stride": 16, "out_indices": [4 if name == "resnet18" else 3]}
    network = timm.create_model(f"{name}.a1_in1k", pretrained=True, features_only=True, **stage)
    return network.eval()(pixels)[0].permute(0, 2, 3, 1)


@pytest.mark.parametrize(
    ("name", "channels"), [("resnet18", 512), ("resnet50", 1024), ("dinov2-small", 384)]
)
@torch.no_grad()
def test_the_other_encoders_equal_their_libraries_own(name, channels):
    encoder, image = Encoder(name, CPU, resize="whole", precision="float32"), paint(scene("a"))
    pixels = NORMALISED(transforms.Resize(encoder.encoding.size)(image))[None]
    found = encoder.encode(encoder.prepare(image)[None])
    assert found.shape[1:] == encoder.encoding.shape == (14, 14, channels)
    assert relative_error(found.numpy(), published(name, pixels).numpy()) < 1e-3


def test_weights_that_cannot_be_had_are_an_error(monkeypatch):
    def offline(*_, **__):
        raise urllib.error.URLError("no network")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    for name in ("vgg19", "hf:some/model", "timm:resnet10t"):
        with pytest.raises(SatError, match="not be downloaded .*no network.*/resolve/.*--weights"):
            Encoder(name, CPU)


def test_the_same_tensors_give_the_same_encoding_from_any_source(vgg19_file, monkeypatch):
    snapshot = Path("c0ffee/model.safetensors")
    snapshot.parent.mkdir()
    safetensors.torch.save_file(torch.load(vgg19_file) | {"head.fc.bias": torch.ones(3)}, snapshot)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: snapshot)
    from_hub = Encoder("vgg19", CPU).encoding
    given = Encoder("vgg19", CPU, weights=vgg19_file).encoding
    assert from_hub == given
    assert (from_hub.revision, given.revision) == ("c0ffee", None)


@pytest.mark.parametrize("name", ["dinov2-small", "siglip"])
@torch.no_grad()
def test_the_vision_transformers_equal_those_of_transformers_at_any_size(name):
    import transformers as hf

    torch.manual_seed(0)
    if name == "siglip":
        config = hf.SiglipVisionConfig(num_hidden_layers=1, vision_use_head=False)
        reference, options = hf.SiglipVisionModel(config), {"interpolate_pos_encoding": True}
    else:
        sizes = {"hidden_size": 384, "num_attention_heads": 6, "image_size": 518}
        reference, options = hf.Dinov2Model(hf.Dinov2Config(num_hidden_layers=1, **sizes)), {}
    for parameter in reference.eval().parameters():
        parameter.add_(torch.randn_like(parameter), alpha=0.05)
    reference.save_pretrained("published")
    torch.save(reference.state_dict(), "in-memory.pth")
    side = ENCODERS[name].preprocessing.size[0] // 14
    for file, rows, columns in ("published/model.safetensors", 14, 14), ("in-memory.pth", 2, 5):
        images = torch.randn(1, 3, rows * side, columns * side)
        expected = reference(images, **options).last_hidden_state[:, -rows * columns :]
        module = named_network(name, Origin(Path(file)), layer=1).module
        assert hash_weights(module) == hash_weights(reference)
        torch.testing.assert_close(module(images), expected, atol=1e-5, rtol=0)


@torch.no_grad()
def test_an_earlier_layer_of_vgg_and_of_resnet_equals_their_librarys(vgg19_file):
    import timm

    vgg = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["E"])
    vgg.load_state_dict({k.removeprefix("features."): v for k, v in torch.load(vgg19_file).items()})
    resnet = timm.create_model("resnet18.a1_in1k", True, features_only=True, out_indices=[2]).eval()
    image = paint(scene("a"))
    pixels = NORMALISED(transforms.Resize((32, 80))(image))[None]
    cases = ("vgg19", vgg19_file, vgg[:9](pixels)), ("resnet18", None, resnet(pixels)[0])
    for name, weights, expected in cases:
        encoder = Encoder(name, CPU, weights=weights, size=(32, 80), layer=2, precision="float32")
        found = encoder.encode(encoder.prepare(image)[None]).numpy()
        assert relative_error(found, expected.permute(0, 2, 3, 1).numpy()) < 1e-3


def test_a_named_encoder_whose_weights_are_here_needs_no_slow_library_and_no_network():
    Encoder("dinov2-small", CPU)
    script = (
        "import socket, sys, torch; socket.socket.connect = socket.getaddrinfo = None;"
        "from show_attend_tell.extract.encoder import Encoder;"
        "Encoder('dinov2-small', torch.device('cpu'));"
        "print({'transformers', 'timm', 'torchvision', 'torch._dynamo'} & sys.modules.keys())"
    )
    done = run_command("python", "-c", script)
    assert (done.stdout, done.stderr) == ("set()\n", "")


def test_a_recorded_grid_is_confirmed_by_the_first_images():
    true = Encoder("resnet18", CPU, grid=7).encoding
    encoder = Encoder("resnet18", CPU, recorded=replace(true, shape=(7, 7, 9)))
    with pytest.raises(SatError, match=r"gave a grid of \(7, 7, 512\), not \(7, 7, 9\)"):
        encoder.encode(encoder.prepare(paint(scene("a")))[None])


def test_tf32_is_off_while_encoding_and_restored_afterwards():
    convolutions, seen = torch.backends.cudnn.conv, []

    class Watching(Patches):
        def forward(self, images):
            seen.append(convolutions.fp32_precision)
            return super().forward(images)

    Encoder(Watching(), CPU, precision="float32")
    assert (seen, convolutions.fp32_precision) == (["ieee"], "tf32")


def test_winograd_takes_only_plain_convolutions():
    class Standardised(torch.nn.Conv2d):
        pass

    kinds = [torch.nn.Conv2d, Standardised, partial(torch.nn.Conv2d, padding_mode="reflect")]
    network = torch.nn.Sequential(*(kind(128, 2, 3, padding=1) for kind in kinds))
    use_winograd(network)
    assert [type(layer) for layer in network] == [Winograd, Standardised, torch.nn.Conv2d]


def test_a_module_that_returns_a_class_token_is_refused():
    class WithClassToken(Patches):
        def forward(self, images):
            return torch.nn.functional.pad(super().forward(images).flatten(2), (1, 0)).mT

    with pytest.raises(SatError, match=r"197 tokens.*class token"):
        Encoder(WithClassToken(), CPU)


def test_a_module_takes_no_weights_file():
    with pytest.raises(SatError, match="weights= is for an encoder given by name"):
        Encoder(Patches(), CPU, weights=Path("w.pth"))


@pytest.mark.parametrize("name", ["vgg16", "resnet18", "dinov2-small"])
def test_another_networks_weights_are_refused(name, vgg19_file):
    with pytest.raises(SatError, match=f"does not hold {name} weights"):
        Encoder(name, CPU, weights=vgg19_file)


def test_a_pickled_object_is_not_loaded():
    torch.save(Patches(), "module.pth")
    with pytest.raises(SatError, match="not a state dict"):
        Encoder("vgg19", CPU, weights=Path("module.pth"))


def test_grid_pools_and_tokens_are_arranged():
    class Tokens(Patches):
        def forward(self, images):
            return super().forward(images).flatten(2).mT

    pixels = Encoder(Patches(), CPU).prepare(paint(scene("a")))[None]
    full = Encoder(Patches(), CPU).encode(pixels)
    assert torch.equal(Encoder(Tokens(), CPU).encode(pixels), full)
    pooled = full.float().view(1, 7, 2, 7, 2, 8).mean((2, 4))
    torch.testing.assert_close(
        Encoder(Patches(), CPU, grid=7).encode(pixels).float(), pooled, atol=2e-3, rtol=0
    )
    with pytest.raises(SatError, match="--grid must be from 1 to 14"):
        Encoder(Patches(), CPU, grid=15)


def test_a_link_to_the_weights_keeps_its_suffix(vgg19_file):
    """As in Hugging Face's cache, where the file itself is named by its hash."""
    Path("vgg.pth").symlink_to(vgg19_file)
    assert (
        Path(Encoder("vgg19", CPU, weights=Path("vgg.pth")).encoding.weights_file).name == "vgg.pth"
    )
