"""The `sat-caption` command."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import cloup

from show_attend_tell.evaluate.commands.flags import decoder_option
from show_attend_tell.shared.command import (
    PATH,
    command,
    device_option,
    expand_wildcards,
    flags_of,
    given,
)
from show_attend_tell.shared.messages import SatError, first_few, note, shell_command
from show_attend_tell.shared.options import from_keywords
from show_attend_tell.shared.settings import Captioning

if TYPE_CHECKING:
    from show_attend_tell.shared.store.encoding import Encoding


@command(
    example="sat-caption image.jpg --attention-maps maps",
    usual="""run format json attention-maps maps beam prefix alternatives sentence given together
        decoder device""",
)
@click.argument(
    "images",
    metavar="IMAGE_OR_FOLDER...",
    type=PATH,
    nargs=-1,
    required=True,
    callback=expand_wildcards,
)
@cloup.option_group(
    "Output",
    cloup.option(
        "--format",
        "output_format",
        type=click.Choice(["text", "json", "csv", "coco", "sidecar"]),
        help="coco is for COCO's evaluation server. sidecar also writes NAME.txt beside each "
        "image.  [default: text]",
    ),
    cloup.option("--json", "as_json", is_flag=True, help="Short for --format json."),
    cloup.option("--overwrite", is_flag=True, help="Let --format sidecar replace existing files."),
    cloup.option(
        "--attention-maps",
        type=PATH,
        metavar="DIR",
        help="Save a picture with an attention map for each word, as DIR/NAME.attention.png.",
    ),
    cloup.option(
        "--maps",
        type=click.Choice(["evidence", "attention"]),
        help="Which maps to draw. attention is the model's attention weights. evidence weights "
        "them by how much each location supports the word.  "
        "[default: evidence]",
    ),
    cloup.option(
        "--maps-format",
        type=click.Choice(["png", "pdf", "svg"]),
        help="File format for --attention-maps.  [default: png]",
    ),
)
@flags_of(Captioning)
@click.option(
    "--given",
    "given_text",
    metavar="TEXT",
    help="Score this caption and compute its attention maps, instead of generating one.",
)
@click.option(
    "--together",
    is_flag=True,
    help="Write one caption for all the named images, or one for each named folder.",
)
@click.option(
    "--run",
    type=PATH,
    multiple=True,
    help="The model: a run folder, hf:OWNER/NAME or pretrained. Repeat it for an ensemble.  "
    "[default: general]",
)
@click.option("--weights", type=PATH, help="Load the run's encoder weights from this local file.")
@decoder_option
@device_option
def main(
    images: tuple[Path, ...],
    output_format: str | None,
    as_json: bool,
    overwrite: bool,
    attention_maps: Path | None,
    maps: str | None,
    maps_format: str | None,
    given_text: str | None,
    together: bool,
    **flags: Any,
) -> None:
    """Caption images, and print one line for each."""
    _check_flags(click.get_current_context().params)
    output_format = "json" if as_json else output_format or "text"
    model = {name: flags.pop(name) for name in ("run", "weights", "decoder", "device")}
    decoding = from_keywords(Captioning, given(flags))

    # These modules do not import torch, which is slow, so a wrong path is reported at once.
    from show_attend_tell.evaluate.captioning import printing
    from show_attend_tell.evaluate.captioning.finding import check_model_files, find_examples
    from show_attend_tell.evaluate.captioning.sidecars import Sidecars

    check_model_files(model["run"], model["weights"])
    examples, sidecars, pictures = find_examples(images, together), None, None
    if output_format == "coco":
        printing.check_coco_names(examples)
    if output_format == "sidecar":
        sidecars = Sidecars([example.paths[0] for example in examples], overwrite)
        if not (examples := [each for each in examples if each.paths[0] in sidecars.to_write]):
            return

    from show_attend_tell.evaluate.captioning.batch import caption_files
    from show_attend_tell.evaluate.captioning.captioner import Captioner

    captioner, done = Captioner(**model, **vars(decoding)), 0
    if attention_maps is not None:
        from show_attend_tell.evaluate.captioning.picture_folder import PictureFolder

        pictures = PictureFolder(
            attention_maps, maps_format or "png", maps or "evidence", captioner
        )

    def captioned() -> printing.Captioned:
        nonlocal done
        for example, caption in caption_files(captioner, examples, given_text):
            if caption.unknown and not done:
                note(
                    "The model reads these words of your text as unknown, because they are "
                    f"not in the vocabulary: {first_few(caption.unknown, 10)}."
                )
            if sidecars:
                sidecars.write(example.paths[0], (t for t, _ in printing.scored_texts(caption)))
            if pictures:
                pictures.write(example, caption)
            yield example, caption
            done += 1

    with_scores = given_text is not None or decoding.alternatives > 0
    printers = {"json": printing.print_json, "csv": printing.print_csv, "coco": printing.print_coco}
    print_text = functools.partial(printing.print_text, with_scores=with_scores)
    printers.get(output_format, print_text)(captioned())

    unit = "examples" if together else "images"
    if done:
        how = f"decoding: {captioner.decoding_name}" if given_text is None else "with --given"
        note(f"{unit.capitalize()} captioned: {done:,} ({how}).")
    if pictures and pictures.written:
        kind = next(iter(pictures.written.values()))
        note(f"Maps of {kind} are in {first_few(pictures.written)}.")
    if sidecars and sidecars.written:
        folder = images[0] if images[0].is_dir() else images[0].parent
        note(f"The captions are in {first_few(sidecars.written)}.")
        _suggest_extracting(folder, captioner.encoding)
    elif done and not together:
        _suggest_serving(model["run"])
    if done < len(examples):
        raise SatError(
            f"{len(examples) - done:,} of {len(examples):,} {unit} could not be read. "
            "The lines above say why."
        )


def _check_flags(flags: dict[str, Any]) -> None:
    """Refuse a flag that would have no effect, or that contradicts another."""
    output_format = flags["output_format"]
    if flags["as_json"] and output_format not in (None, "json"):
        raise click.UsageError(f"Give --json or --format {output_format}, not both.")
    if flags["overwrite"] and output_format != "sidecar":
        raise click.UsageError("--overwrite has no effect without --format sidecar.")
    if flags["together"] and output_format in ("coco", "sidecar"):
        raise click.UsageError(
            f"--format {output_format} needs one image for each caption. Remove --together."
        )
    if output_format == "coco" and flags["alternatives"]:
        raise click.UsageError("--format coco has one caption per image. Remove --alternatives.")
    for name in ("maps", "maps-format"):
        if flags[name.replace("-", "_")] and flags["attention_maps"] is None:
            raise click.UsageError(f"--{name} has no effect without --attention-maps DIR.")
    for name in ("prefix", "alternatives", "sample"):
        if flags["given_text"] is not None and flags[name]:
            raise click.UsageError(f"With --given, no caption is generated. Remove --{name}.")


def _suggest_extracting(folder: Path, encoding: "Encoding") -> None:
    extract = shell_command("sat-extract", "--images", folder, *encoding.flags)
    note(f"Correct the captions in those text files. To train on them, first run: {extract}")


def _suggest_serving(runs: Sequence[Path]) -> None:
    serve = shell_command("sat-serve", *(part for run in runs for part in ("--run", run)))
    note(f"To explore each word's attention map and correct captions in a browser, run: {serve}")
