"""Caption images without torch: python caption_onnx.py DIR IMAGE...

DIR was written by `sat-export --onnx`. This script needs only onnxruntime, numpy and Pillow.
In Python, `Captioner(DIR)` also captions an example of several images, or an array of features.
"""

import json
import math
import os
import sys
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # turn off usage reports
import onnxruntime

# The tokens that --text as-written adds. A case marker follows the word that it applies to.
JOINER, NO_ENDING = "<+>", "<no-ending>"
CASES = {"<lower>": str.lower, "<capital>": str.capitalize, "<upper>": str.upper, "<as-is>": str}
MARKERS = {NO_ENDING, *CASES}


class Captioner:
    def __init__(self, folder):
        folder = Path(folder, "onnx")
        self.settings = json.loads((folder / "captioner.json").read_bytes())
        self.start = onnxruntime.InferenceSession(folder / "start.onnx")
        self.step = onnxruntime.InferenceSession(folder / "step.onnx")
        encoder = folder / "encoder.onnx"
        self.encoder = onnxruntime.InferenceSession(encoder) if encoder.exists() else None

    def caption(self, *paths):
        """Return one caption for these images, and each word's attention map."""
        if self.encoder is None:
            raise ValueError("This model was trained on arrays. Call caption_features instead.")
        pixels, masks = zip(*(self.resize(read_image(path)) for path in paths), strict=True)
        grids = run(self.encoder, {"photos": np.stack(pixels)})["grids"]
        mask = np.stack(masks) if self.settings["resize"] == "pad" else None
        return self.caption_features(grids, mask)

    def caption_features(self, features, mask=None):
        """Do the same for one example's features, whose last axis is the channels."""
        grids = np.float32(np.float16(features))  # rounded as they were for training
        inputs = {"grids": grids.reshape(1, -1, grids.shape[-1])}
        if mask is not None:
            inputs["mask"] = mask.reshape(1, -1)
        ids, attention = self.search(run(self.start, inputs))
        rows, columns = self.settings["grid"]
        parts = inputs["grids"].shape[1] // (rows * columns)
        shape = (rows, columns) if parts == 1 else (parts, rows, columns)
        shape = (1, parts) if rows * columns == 1 else shape
        maps = np.reshape(attention, (-1, *shape))[: len(ids)]
        if "tokens" in self.settings and len(maps):
            maps = maps[[self.settings["tokens"][index] not in MARKERS for index in ids]]
        return self.text(ids), maps

    def resize(self, image):
        """Return the encoder's (height, width, 3) input, and the mask of the grid's cells."""
        settings = self.settings
        height, width = np.broadcast_to(settings["pixels"], 2).tolist()
        method = Image.Resampling[settings["interpolation"].upper()]
        size, box = (width, height), None
        if settings["resize"] == "pad":
            scale = min(width / image.width, height / image.height)
            size = tuple(max(1, round(side * scale)) for side in image.size)
        elif settings["resize"] == "crop":
            box = central_crop(image.size, size)
        pixels = Image.new("RGB", (width, height), "white")
        pixels.paste(image.resize(size, method, box))
        rows, columns = settings["grid"]
        mask = np.zeros((rows, columns), bool)
        mask[: math.ceil(size[1] * rows / height), : math.ceil(size[0] * columns / width)] = True
        return np.asarray(pixels), mask

    def text(self, ids):
        """Return the caption that has these ids."""
        settings = self.settings
        if "vocabulary" in settings:
            return "".join(settings["vocabulary"][index] for index in ids).strip()
        tokens = [settings["tokens"][index] for index in ids]
        text, joined = "", True
        for token, following in zip(tokens, [*tokens[1:], ""], strict=False):
            if token in MARKERS:
                continue
            word = token.removeprefix(JOINER).removesuffix(JOINER)
            if word[:1].isalnum() and following in CASES:
                word = CASES[following](word)
            elif word[:1].isalnum() and settings["capitalized"] and not text:
                word = word[0].upper() + word[1:]
            text += word if joined or token.startswith(JOINER) else f" {word}"
            joined = token.endswith(JOINER)
        return text + settings["ending"] if text and tokens[-1] != NO_ENDING else text

    def search(self, inputs):
        """Return the best caption's ids and attention. The beam narrows as each caption ends."""
        settings, finished = self.settings, []
        beams, scores = [([], [])], np.zeros(1, np.float32)  # each beam's ids, and its attention
        inputs["words"] = np.array([[settings["start"]]], np.int64)
        for length in range(1, settings["max_steps"] + 1):
            outputs = run(self.step, inputs)
            totals = scores[:, None] + outputs["log_p"][0]
            for beam, (ids, _) in enumerate(beams):
                totals[beam, ids] -= [settings["repeat_costs"][index] for index in ids]
            best = np.argsort(-totals, axis=None)[: settings["beam"] - len(finished)]
            unfinished = []
            for beam, word in zip(*np.unravel_index(best, totals.shape), strict=True):
                ids, maps = beams[beam]
                if "attention" in outputs:
                    maps = [*maps, outputs["attention"][0, beam]]
                if totals[beam, word] == -np.inf:
                    break
                if word == settings["end"]:
                    score = totals[beam, word] / length ** settings["length_penalty"]
                    finished.append((score, (ids, maps)))
                else:
                    unfinished.append((beam, word, ([*ids, word], maps)))
            if not unfinished:
                break
            parents, words, beams = map(list, zip(*unfinished, strict=True))
            scores, inputs["words"] = totals[parents, words], np.array([words], np.int64)
            for name, state in outputs.items():
                if name.startswith("next_"):
                    inputs[name.removeprefix("next_")] = state[:, parents]
        return max(finished, key=lambda each: each[0])[1] if finished else beams[0]


def read_image(path):
    """Return an image upright, in RGB, and over white where it is transparent."""
    image = Image.open(path)
    tags = getattr(image, "tag_v2", {})  # a TIFF's
    is_deep = image.mode[0] in "IF" or ";16B" in str(image.tile)
    is_deep |= max(tags.get(ExifTags.Base.BitsPerSample, [8])) > 8
    if is_deep or ExifTags.Base.ExtraSamples in tags:
        raise ValueError(
            f"{path} has more than 8 bits or extra bands, which this script cannot scale as the "
            "model's training did. Use sat-caption, or save the image as an 8-bit PNG."
        )
    image = ImageOps.exif_transpose(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def central_crop(image_size, size):
    """Return the box that is the central 224 of 256 pixels, in proportion for other sizes."""
    axes = list(zip(image_size, size, strict=True))
    tight_side, tight_pixels = max(axes, key=lambda axis: axis[1] / axis[0])
    spans = []
    for side, pixels in axes:
        scaled = int(round(tight_pixels * 256 / 224) * side / tight_side)
        start = round((scaled - pixels) / 2)
        spans.append((start * side / scaled, (start + pixels) * side / scaled))
    (left, right), (top, bottom) = spans
    return left, top, right, bottom


def run(session, inputs):
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    sys.stdout.reconfigure(encoding="utf-8")
    captioner = Captioner(sys.argv[1])
    for path in sys.argv[2:]:
        try:
            print(path, captioner.caption(path)[0], sep="\t")
        except (OSError, ValueError) as error:
            sys.exit(str(error))
