"""Finding a known data set's files under one folder, in any of its usual layouts."""

import posixpath
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from show_attend_tell.data.formats.captions import read_captions
from show_attend_tell.data.names import files_under
from show_attend_tell.data.splits import split_lists
from show_attend_tell.shared.examples import Example
from show_attend_tell.shared.messages import SatError

DATASETS = ("flickr8k", "flickr30k", "coco", "shapes")

# The names of each data set's caption files, in order of preference. The files in _WITH_SPLITS also
# give the train/val/test splits.
_CAPTIONS = {
    "flickr8k": ("Flickr8k.token.txt", "captions.txt"),
    "flickr30k": ("results_20130124.token", "results.csv", "captions.txt"),
    "coco": (),
}
_WITH_SPLITS = {
    "flickr8k": ("dataset_flickr8k.json",),
    "flickr30k": ("dataset_flickr30k.json", "flickr_annotations_30k.csv"),
    "coco": ("dataset_coco.json",),
}
COCO_PARTS = {year: (f"train{year}", f"val{year}") for year in ("2014", "2017")}
# Flickr8k has captions for this name but no such image, so the entry is skipped.
_FLICKR8K_STRAY = "2258277193_586949ec62.jpg.1"


@dataclass(frozen=True)
class Layout:
    """The files of a known data set that were found under its root folder."""

    dataset: str
    root: Path
    image_folders: list[str]  # relative to the data set's root folder
    captions: list[Path]
    splits: Path | None

    @classmethod
    def find(cls, dataset: str, root: Path) -> "Layout":
        nearest: dict[str, Path] = {}
        image_counts: Counter[str] = Counter()
        for file in files_under(root):
            name = posixpath.basename(file).lower()
            if name.endswith(".jpg"):
                image_counts[posixpath.dirname(file)] += 1
            else:
                nearest.setdefault(name, root / file)

        def present(*names: str) -> list[Path]:
            return [nearest[name.lower()] for name in names if name.lower() in nearest]

        with_splits = present(*_WITH_SPLITS[dataset])
        if dataset == "coco":
            parts = _coco_folders(image_counts)
            folders = list(parts.values())
            captions = present(*(f"captions_{part}.json" for part in parts))
            captions = with_splits if with_splits and len(captions) < 2 else captions
            return cls(dataset, root, folders, captions, next(iter(with_splits), None))
        lists = [path.parent for path in present("Flickr_8k.trainImages.txt", "train.txt")]
        lists = [folder for folder in lists if len(split_lists(folder)) >= 3]
        splits = lists + with_splits if dataset == "flickr8k" else with_splits + lists
        folders = [folder for folder, _ in image_counts.most_common(1)]
        captions = (present(*_CAPTIONS[dataset]) + with_splits)[:1]
        return cls(dataset, root, folders, captions, next(iter(splits), None))

    def read(self) -> tuple[Path, list[Example]]:
        """Return the folder that holds all the images, and the data set's examples."""
        if not (self.image_folders and self.captions):
            raise SatError(self._missing_files_message())
        examples = [example for path in self.captions for example in read_captions(path)]
        if self.dataset != "coco":
            examples = [example for example in examples if example.id != _FLICKR8K_STRAY]
            return self.root / self.image_folders[0], examples
        common = posixpath.commonpath(self.image_folders)
        paths = [posixpath.relpath(folder, common or ".") for folder in self.image_folders]
        # Match COCO images by id, because Karpathy's split file lists the 2014 file names, and the
        # 2017 release renamed the images.
        by_id = {
            name.removesuffix(".jpg")[-12:].lstrip("0"): posixpath.normpath(f"{path}/{name}")
            for path in paths
            for name in files_under(self.root / common / path)
        }
        for example in examples:
            example.rename_images([by_id.get(str(example.coco_id), example.id)])
        return self.root / common, examples

    def _missing_files_message(self) -> str:
        coco = self.dataset == "coco"
        names = ["captions_{train,val}{2014,2017}.json"] if coco else _CAPTIONS[self.dataset]
        folders = "train2014/ and val2014/, or 2017's" if coco else "a folder of .jpg files"
        absent = [] if self.image_folders else [f"images ({folders})"]
        if not self.captions:
            absent.append(f"captions ({' or '.join([*names, *_WITH_SPLITS[self.dataset]])})")
        return (
            f"Found no {self.dataset} {' and no '.join(absent)} in or below {self.root.resolve()}. "
            "Add --download to download them, or name their folder with --root. "
            "To try the tool without any data, use --dataset shapes."
        )


def _coco_folders(image_counts: Counter[str]) -> dict[str, str]:
    """Map COCO's image sets, such as train2014 and val2014, to the folders that hold them.

    Uses the 2014 or the 2017 release, whichever has more of its folders present.
    """
    named = {posixpath.basename(folder).lower(): folder for folder in reversed(image_counts)}
    releases = ({p: named[p] for p in parts if p in named} for parts in COCO_PARTS.values())
    return max(releases, key=len)
