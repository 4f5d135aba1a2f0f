"""VGG-19 from JPEG to HDF5, ours and as a plain loop. Each call includes loading the weights."""

import h5py
import numpy as np
import torch
from PIL import Image
from torchvision import transforms
from torchvision.models import vgg

from show_attend_tell import extract_features


def contenders(folder, device, images):
    (folder / "images").mkdir()
    paths = [folder / f"images/{number}.jpg" for number in range(images)]
    for number, path in enumerate(paths):
        coarse = np.random.default_rng(number).integers(256, size=(94, 125, 3), dtype=np.uint8)
        Image.fromarray(coarse).resize((500, 375)).save(path, quality=90)  # Flickr's usual size
    (folder / "captions.csv").write_text(
        "image,caption\n" + "".join(f"{p.name},an image\n" for p in paths)
    )
    torch.save(vgg.make_layers(vgg.cfgs["E"]).state_dict(prefix="features."), folder / "vgg.pth")

    @torch.no_grad()
    def plain():
        network = vgg.make_layers(vgg.cfgs["E"])[:-1].to(device).eval()
        weights = torch.load(folder / "vgg.pth")
        network.load_state_dict({k.removeprefix("features."): v for k, v in weights.items()})
        prepare = transforms.Compose(
            [
                transforms.Resize(256),
                transforms.CenterCrop(224),
                transforms.ToTensor(),
                transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
            ]
        )
        with h5py.File(folder / "plain.h5", "w") as file:
            features = file.create_dataset("features", (images, 14, 14, 512), "f2")
            for start in range(0, images, 16):
                batch = [
                    prepare(Image.open(path).convert("RGB")) for path in paths[start : start + 16]
                ]
                grids = network(torch.stack(batch).to(device)).permute(0, 2, 3, 1)
                features[start : start + 16] = grids.half().cpu().numpy()
        return images

    def ours():
        extract_features(
            images=folder / "images",
            captions=folder / "captions.csv",
            encoder="vgg19",
            resize="crop",
            weights=folder / "vgg.pth",
            out=folder / "ours.h5",
        ).unlink()
        return images

    return plain, ours
