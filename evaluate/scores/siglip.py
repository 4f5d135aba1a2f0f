"""A caption against the image itself, as in CLIPScore (Hessel et al., 2021), but with SigLIP."""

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
    """100 times the cosine between the caption's embedding and the image's.

    CLIPScore cuts the cosine off at 0. SigLIP's is often below, so that would only make ties.
    """

    name, label = "siglip", "SigLIP"

    def __init__(self, folder: str | None = None, device: str | None = None) -> None:
        """`folder` holds a copy of the published model's files."""
        if folder is not None and (absent := [f for f in _FILES if not Path(folder, f).is_file()]):
            raise SatError(f"{folder} has no {absent[0]}, which {_PUBLISHED.repository} has.")
        self._folder, self._device = folder, choose_device(device)
        self._seen: tuple[ScoredImages, Tensor] | None = None  # shared by a comparison's rows

    def statistics(self, captioned: MetricInput) -> ArrayLike | None:
        if not is_english([text for own in captioned.references for text in own]):
            note("The SigLIP score is missing, as its model reads only English.")
            return None
        note("The SigLIP score favours captioners that were trained on SigLIP's own grids.")
        if self._seen is None or self._seen[0] is not captioned.photos:
            self._seen = captioned.photos, self._image_embeddings(captioned.photos)
        texts = self._embedded("captions", captioned.captions, self._of_texts)
        return (100 * (self._seen[1] * texts).sum(1)).numpy()

    def signature(self, photos: ScoredImages) -> str:
        cropped = _has_grids(photos) and photos.cache and photos.cache.encoding.resize == "crop"
        return "siglip-crop" if cropped else "siglip"

    def _image_embeddings(self, photos: ScoredImages) -> Tensor:
        def of_grids(rows: Sequence[int]) -> Any:
            assert photos.cache is not None
            grids = photos.cache.read_finite(rows)
            return self._model.vision_model.head(torch.from_numpy(grids).to(self._device).float())

        def of_files(places: Sequence[int]) -> Any:
            size, method, mean, deviation = _PUBLISHED.preprocessing
            resized = [resize_image(photos.open(p), "whole", size, method) for p in places]
            squares = torch.from_numpy(np.stack(resized))
            scaled = (squares / 255 - torch.tensor(mean)) / torch.tensor(deviation)
            seen = self._model.vision_model(scaled.permute(0, 3, 1, 2).to(self._device))
            return seen.pooler_output

        if _has_grids(photos):
            return self._embedded("photos", photos.rows, of_grids)
        return self._embedded("photos", range(len(photos.names)), of_files)

    def _of_texts(self, texts: Sequence[str]) -> Any:
        ids = [each.ids for each in self._tokenizer.encode_batch(list(texts))]
        return self._model.text_model(torch.tensor(ids, device=self._device)).pooler_output

    @torch.no_grad()
    def _embedded(
        self, unit: str, items: Sequence[Any], embed: Callable[[Sequence[Any]], Tensor]
    ) -> Tensor:
        """Unit vectors. An item that comes twice is embedded once."""
        places = {item: place for place, item in enumerate(dict.fromkeys(items))}
        distinct, parts = list(places), []
        with progress("SigLIP", len(distinct), unit) as bar:
            for start in range(0, len(distinct), _BATCH):
                parts.append(F.normalize(embed(distinct[start : start + _BATCH])).cpu())
                bar.update(len(parts[-1]))
        return torch.cat(parts)[[places[item] for item in items]]

    @functools.cached_property
    def _model(self) -> Any:
        note("Loading SigLIP.")
        from safetensors.torch import load_file
        from transformers import SiglipConfig, SiglipModel

        stored = json.loads(self._file("config.json").read_bytes())
        text = stored["text_config"] | {"bos_token_id": None, "eos_token_id": None}  # or it warns
        config = SiglipConfig(text_config=text, vision_config=stored["vision_config"])
        with torch.device("meta"):  # or it would first draw 200 million weights
            model: Any = SiglipModel(config)
        model.load_state_dict(load_file(self._file("model.safetensors")), assign=True)
        for tower in model.text_model, model.vision_model:  # the file does not hold these
            count = tower.embeddings.position_ids.numel()
            tower.embeddings.position_ids = torch.arange(count)[None]
        return model.eval().to(self._device)

    @functools.cached_property
    def _tokenizer(self) -> Any:
        """It lowers the case and drops punctuation. The model was trained on padded text."""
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


def _has_grids(photos: ScoredImages) -> bool:
    """Whether their cache holds what the published model's pooling head takes."""
    if photos.cache is None:
        return False
    encoding = photos.cache.encoding
    published = encoding.encoder == "siglip" and encoding.weights_file is None
    published = published and encoding.layer is None and encoding.resize != "pad"
    return published and encoding.shape[:2] == (14, 14) and encoding.size == (224, 224)
