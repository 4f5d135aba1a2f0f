"""Scores a caption against the image itself, like CLIPScore (Hessel et al., 2021) with SigLIP."""

import functools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from show_attend_tell.evaluate.scores.english import is_english
from show_attend_tell.evaluate.scores.images import ScoredImages
from show_attend_tell.evaluate.scores.metrics import Metric, MetricInput
from show_attend_tell.extract.catalog import ENCODERS
from show_attend_tell.extract.resizing import resize_image
from show_attend_tell.shared.messages import SatError, note, progress
from show_attend_tell.shared.runtime.device import choose_device
from show_attend_tell.shared.store.hub import download

_PUBLISHED = ENCODERS["siglip"]
_FILES = ("config.json", "tokenizer.json", "model.safetensors")
_BATCH = 32


class SigLIP(Metric):
    """A metric: 100 times the cosine similarity of SigLIP's caption and image embeddings.

    CLIPScore clips the cosine at 0. This metric does not, because SigLIP's cosines are often
    negative, and clipping would create ties.
    """

    name, label = "siglip", "SigLIP"

    def __init__(self, folder: str | None = None, device: str | None = None) -> None:
        """Load the model from `folder`, or by default from the Hugging Face hub."""
        if folder is not None and (absent := [f for f in _FILES if not Path(folder, f).is_file()]):
            raise SatError(f"{folder} has no {absent[0]}. Copy it from {_PUBLISHED.repository}.")
        self._folder, self._device = folder, choose_device(device)
        # The last image embeddings, reused when several models are scored on the same images.
        self._embeddings: tuple[object, Tensor] | None = None

    def statistics(self, captioned: MetricInput) -> ArrayLike | None:
        if not is_english([text for texts in captioned.references for text in texts]):
            note("The SigLIP score is missing, because its model reads only English.")
            return None
        note("The SigLIP score favours captioners that were trained on SigLIP features.")
        images = captioned.photos
        if any(len(example.images) > 1 for example in images.examples):
            raise SatError(
                "The SigLIP score compares a caption with one image, and these examples have "
                "several. Drop --metric siglip."
            )
        # Each call gets its own copy of `images`, but the copies share one `load` function, so that
        # function tells whether the stored embeddings belong to these images.
        if self._embeddings is None or self._embeddings[0] is not images.load:
            self._embeddings = images.load, self._image_embeddings(images)
        texts = self._embed("captions", captioned.captions, self._from_texts)
        return (100 * (self._embeddings[1] * texts).sum(1)).numpy()

    def signature(self, photos: ScoredImages) -> str:
        uses_cache = _has_siglip_features(photos)
        cropped = uses_cache and photos.cache and photos.cache.encoding.resize == "crop"
        return "siglip-crop" if cropped else "siglip"

    def _image_embeddings(self, images: ScoredImages) -> Tensor:
        def from_features(rows: Sequence[int]) -> Any:
            assert images.cache is not None
            grids = images.cache.read_finite(rows)
            return self._model.vision_model.head(torch.from_numpy(grids).to(self._device).float())

        def from_files(indices: Sequence[int]) -> Any:
            size, method, mean, deviation = _PUBLISHED.preprocessing
            resized = [resize_image(images.open(index), "whole", size, method) for index in indices]
            squares = torch.from_numpy(np.stack(resized))
            scaled = (squares / 255 - torch.tensor(mean)) / torch.tensor(deviation)
            output = self._model.vision_model(scaled.permute(0, 3, 1, 2).to(self._device))
            return output.pooler_output

        if _has_siglip_features(images):
            return self._embed("images", images.rows, from_features)
        return self._embed("images", range(len(images.names)), from_files)

    def _from_texts(self, texts: Sequence[str]) -> Any:
        ids = [each.ids for each in self._tokenizer.encode_batch(list(texts))]
        return self._model.text_model(torch.tensor(ids, device=self._device)).pooler_output

    @torch.no_grad()
    def _embed(
        self, unit: str, items: Sequence[Any], embed: Callable[[Sequence[Any]], Tensor]
    ) -> Tensor:
        """Return a unit vector for each item. Duplicates are embedded only once."""
        indices = {item: index for index, item in enumerate(dict.fromkeys(items))}
        distinct, parts = list(indices), []
        with progress("SigLIP", len(distinct), unit) as bar:
            for start in range(0, len(distinct), _BATCH):
                parts.append(F.normalize(embed(distinct[start : start + _BATCH])).cpu())
                bar.update(len(parts[-1]))
        return torch.cat(parts)[[indices[item] for item in items]]

    @functools.cached_property
    def _model(self) -> Any:
        note("Loading SigLIP.")
        from safetensors.torch import load_file
        from transformers import SiglipConfig, SiglipModel

        stored = json.loads(self._file("config.json").read_bytes())
        # Unset these unused token ids, which transformers would otherwise warn about.
        text = stored["text_config"] | {
            "bos_token_id": None,
            "eos_token_id": None,
        }
        config = SiglipConfig(text_config=text, vision_config=stored["vision_config"])
        with torch.device("meta"):  # build the model without initializing its weights
            model: Any = SiglipModel(config)
        model.load_state_dict(load_file(self._file("model.safetensors")), assign=True)
        # The weights file lacks the position id buffers, so create them here.
        for tower in model.text_model, model.vision_model:
            count = tower.embeddings.position_ids.numel()
            tower.embeddings.position_ids = torch.arange(count)[None]
        return model.eval().to(self._device)

    @functools.cached_property
    def _tokenizer(self) -> Any:
        """SigLIP's tokenizer, set to pad each text to full length, as in the model's training."""
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(self._file("tokenizer.json")))
        length = self._model.config.text_config.max_position_embeddings
        tokenizer.enable_truncation(length)
        tokenizer.enable_padding(pad_id=tokenizer.token_to_id("</s>"), length=length)
        return tokenizer

    def _file(self, name: str) -> Path:
        if self._folder is not None:
            return Path(self._folder, name)
        then = f"give a folder with {', '.join(_FILES)} as --metric siglip=FOLDER"
        return download(_PUBLISHED.repository, name, _PUBLISHED.revision, then=then)[0]


def _has_siglip_features(images: ScoredImages) -> bool:
    """Return whether the cached features can go straight into SigLIP's pooling head."""
    if images.cache is None:
        return False
    encoding = images.cache.encoding
    published = encoding.encoder == "siglip" and encoding.weights_file is None
    unchanged = encoding.resize != "pad" and encoding.layer is None
    return published and unchanged and (encoding.shape[:2], encoding.size) == ((14, 14), (224, 224))
