"""Large inputs, on Linux: `scale.py captions`, `scale.py parquet` or `scale.py cache FOLDER`.

Each measurement runs in a process of its own, whose peak resident memory is reported. The
caches need 14 GB in their folder.
"""

import contextlib
import io
import itertools
import json
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

import workload

COCO_IMAGES, FLICKR8K_IMAGES = 123_287, 8000


def memory(kind="VmHWM"):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(kind)) / 1024


def in_new_process(work, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(work, arguments)


def write_captions(folder, images):
    texts = [text.capitalize() + "." for text in workload.captions(5 * images, words=28_000)]
    names = [f"COCO_train2014_{number:012}.jpg" for number in range(images)]
    coco = {
        "images": [
            {"id": n, "file_name": name, "width": 640, "height": 480}
            for n, name in enumerate(names)
        ],
        "annotations": [
            {"id": n, "image_id": n // 5, "caption": text} for n, text in enumerate(texts)
        ],
    }
    sentences = [{"raw": text, "tokens": text.split(), "sentid": n} for n, text in enumerate(texts)]
    karpathy = [
        {"filename": name, "sentences": sentences[5 * n : 5 * n + 5]}
        for n, name in enumerate(names)
    ]
    (folder / "coco.json").write_text(json.dumps(coco))
    (folder / "karpathy.json").write_text(json.dumps({"images": karpathy}))
    rows = (f"{names[n // 5]},{text}\n" for n, text in enumerate(texts))
    (folder / "table.csv").write_text("image,caption\n" + "".join(rows))


def read_and_count(path):
    from show_attend_tell.data.formats.captions import read_captions
    from show_attend_tell.shared.text.tokenizer import commonest_words
    from show_attend_tell.shared.text.words import tokenize

    start = time.perf_counter()
    commonest_words(tokenize(text) for record in read_captions(path) for text in record.captions)
    return time.perf_counter() - start, memory()


def captions():
    for images in (COCO_IMAGES // 10, COCO_IMAGES):
        with tempfile.TemporaryDirectory() as folder:
            in_new_process(write_captions, Path(folder), images)
            for path in sorted(Path(folder).iterdir()):
                seconds, peak = in_new_process(read_and_count, path)
                print(
                    f"{images:>8,} images, {path.name:<14}{seconds:6.1f} s {peak:6,.0f} MB",
                    flush=True,
                )


def write_parquet(path, images, image_bytes=10_000):
    """Write one row group, which is pyarrow's default and the hardest to read in parts."""
    import pyarrow as pa
    import pyarrow.parquet as pq
    from PIL import Image

    Image.new("RGB", (8, 8)).save(jpeg := io.BytesIO(), "JPEG")
    # Noise after a JPEG's end makes each image different and incompressible.
    files = [
        {"bytes": jpeg.getvalue() + os.urandom(image_bytes - jpeg.tell()), "path": f"{number}.jpg"}
        for number in range(images)
    ]
    texts = [
        [f"A dog runs by house {number} on day {day}." for day in range(5)]
        for number in range(images)
    ]
    pq.write_table(pa.table({"image": files, "text": texts}), path)


def read_parquet(path):
    """Time `sat-extract` without its encoder: read captions, and check and decode each image."""
    from show_attend_tell.data.collect import collect
    from show_attend_tell.data.image_files import ImageFiles
    from show_attend_tell.data.images import load_image
    from show_attend_tell.extract.image_scan import scan_examples

    start = time.process_time()
    collection = collect(captions=path)
    scan_examples(collection, old=None, skip_bad=False)
    files = ImageFiles(collection.image_root)
    for example in collection.examples:
        load_image(*files.fetch(example.images[0]))
    return time.process_time() - start, memory()


def parquet():
    for images in (FLICKR8K_IMAGES, 10 * FLICKR8K_IMAGES):
        with tempfile.TemporaryDirectory() as folder:
            in_new_process(write_parquet, path := Path(folder, "train.parquet"), images)
            seconds, peak = in_new_process(read_parquet, path)
            print(
                f"{images:>7,} images, {path.stat().st_size / 1e6:4,.0f} MB on disk:"
                f"{seconds:6.1f} processor seconds {peak:6,.0f} MB",
                flush=True,
            )


def first_steps(features, cold, steps=60):
    """Time the first steps of `train_decoder` with default settings."""
    from contenders import captions_of

    from show_attend_tell import train_decoder
    from show_attend_tell.train.inputs.batches import Batches

    epoch, measured = Batches.epoch, []

    def timed_epoch(self, seed):
        with features.open("rb") as file:
            if cold:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while not cold and file.read(1 << 22):
                pass
        batches = epoch(self, seed)
        yield from itertools.islice(batches, 5)
        start, captions = time.perf_counter(), 0
        for batch in itertools.islice(batches, steps):
            captions += captions_of(batch)
            yield batch
        measured.extend([1000 * (time.perf_counter() - start) / captions, memory()])
        raise KeyboardInterrupt

    Batches.epoch = timed_epoch
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(KeyboardInterrupt):
        train_decoder(features, out=folder)
    return measured


def cache(folder):
    paths = {times: Path(folder, f"times-{times}.h5") for times in (1, 10)}
    for times, path in paths.items():
        if not path.exists():
            workload.make_cache(path, times * FLICKR8K_IMAGES - 2000, 1000, channels=384)
    for cold, (times, path) in itertools.product((False, True), paths.items()):
        milliseconds, peak = in_new_process(first_steps, path, cold)
        source = "cold disk" if cold else "page cache"
        print(
            f"{times:>2}× Flickr8k, {source:<11}{milliseconds:6.2f} ms a caption {peak:6,.0f} MB",
            flush=True,
        )


if __name__ == "__main__":
    {"captions": captions, "parquet": parquet, "cache": cache}[sys.argv[1]](*sys.argv[2:])
