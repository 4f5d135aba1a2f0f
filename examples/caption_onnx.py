"""Caption images without torch: python caption_onnx.py DIR PHOTO...

DIR was written by `sat-export --onnx`. This needs only onnxruntime, numpy and Pillow.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports to its makers
import onnxruntime


class Captioner:
    def __init__(self, folder):
        folder = Path(folder, "onnx")
        self.about = json.loads((folder / "captioner.json").read_bytes())
        self.encoder, self.start, self.step = (
            onnxruntime.InferenceSession(folder / f"{name}.onnx")
            for name in ("encoder", "start", "step")
        )

    def caption(self, path):
        """The text, and each token's attention as (tokens, rows, columns), if there is any."""
        grids = run(self.encoder, {"photos": self.pixels(path)[None]})
        ids, attention = self.search(run(self.start, grids))
        text = " ".join("".join(self.about["vocabulary"][index] for index in ids).split())
        return text, np.reshape(attention, (-1, *self.about["grid"]))[: len(ids)]

    def pixels(self, path):
        """The image upright, over white, and scaled to a square: (pixels, pixels, 3) bytes."""
        photo = ImageOps.exif_transpose(Image.open(path))
        if photo.mode.startswith("I"):  # 16-bit grey, which convert() would clip to white
            photo = Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
        if photo.has_transparency_data:
            white = Image.new("RGBA", photo.size, "white")
            photo = Image.alpha_composite(white, photo.convert("RGBA"))
        pixels = self.about["pixels"]

        def span(side):
            """All of a side, or what is left of it in the central 224 of 256."""
            if self.about["resize"] == "whole":
                return 0, side
            scaled = int(round(pixels * 256 / 224) * side / min(photo.size))
            start = round((scaled - pixels) / 2)
            return start * side / scaled, (start + pixels) * side / scaled

        (left, right), (top, bottom) = span(photo.width), span(photo.height)
        method = Image.Resampling[self.about["interpolation"].upper()]
        square = photo.convert("RGB").resize((pixels, pixels), method, (left, top, right, bottom))
        return np.asarray(square)

    def search(self, inputs):
        """Beam search. The beam narrows by one as each caption ends."""
        about, finished = self.about, []
        beams, scores = [([], [])], np.zeros(1, np.float32)  # each beam's ids, and its attention
        inputs["words"] = np.array([[about["start"]]], np.int64)
        for length in range(1, about["max_steps"] + 1):
            outputs = run(self.step, inputs)
            totals = scores[:, None] + outputs["log_p"][0]
            for beam, (ids, _) in enumerate(beams):
                totals[beam, ids] -= [about["repeat_costs"][index] for index in ids]
            best = np.argsort(-totals, axis=None)[: about["beam"] - len(finished)]
            going = []
            for beam, word in zip(*np.unravel_index(best, totals.shape), strict=True):
                ids, maps = beams[beam]
                if "attention" in outputs:
                    maps = [*maps, outputs["attention"][0, beam]]
                if totals[beam, word] == -np.inf:
                    break
                if word == about["end"]:
                    score = totals[beam, word] / length ** about["length_penalty"]
                    finished.append((score, (ids, maps)))
                else:
                    going.append((beam, word, ([*ids, word], maps)))
            if not going:
                break
            parents, words, beams = map(list, zip(*going, strict=True))
            scores, inputs["words"] = totals[parents, words], np.array([words], np.int64)
            for name, state in outputs.items():
                if name.startswith("next_"):
                    inputs[name.removeprefix("next_")] = state[:, parents]
        return max(finished, key=lambda each: each[0])[1] if finished else beams[0]


def run(session, inputs):
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    sys.stdout.reconfigure(encoding="utf-8")
    captioner = Captioner(sys.argv[1])
    for path in sys.argv[2:]:
        print(path, captioner.caption(path)[0], sep="\t")
