"""Which runs a command asks for, and every setting of each: the one place where that is decided.

Nothing here reads a file. What it must know of the data and the decoder comes in as `Facts`.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.settings import SIZES, Settings
from show_attend_tell.shared.store.run import RUNS, Run, stage_folder
from show_attend_tell.train.defaults import Facts, defaults
from show_attend_tell.train.recipe import Recipe, Values, combinations, overridden, paths_of

# What a run takes from the one that it starts from, unless told otherwise.
_SHAPE = ("architecture", "attention", "gate", "location_gate", "deep_output", *SIZES)
_TEXT = ("min_count", "max_words", "restval")
_DEFAULT_CACHE = Path("feats.h5")

Survey = Callable[[tuple[Path, ...], Values], Facts]  # from caches, and the settings asked for


@dataclass(frozen=True)
class Training:
    """One run. Each stage starts from the one before, and the last one's folder holds them all."""

    folder: Path | None  # None for a new one under runs/
    features: tuple[Path, ...]
    stages: tuple[Settings, ...]
    init_from: Path | None = None
    resume: bool = False

    @property
    def folders(self) -> list[Path | None]:
        """Of the stages."""
        if self.folder is None:
            return [None]
        return [*(stage_folder(self.folder, n) for n in range(1, len(self.stages))), self.folder]


@dataclass(frozen=True)
class Plan:
    trainings: list[Training]
    sweep: Path | None = None  # the folder that holds them, if they are a sweep


def make_plan(
    recipe: Recipe, flags: Values, out: Path | None, source: Run | None, survey: Survey
) -> Plan:
    """`flags` are settings and `features`. Under each, as in a recipe, a list is a sweep."""
    if recipe.fine_tunes and source is None:
        raise SatError(f"{recipe.path} fine-tunes a trained run. Name it with --init-from.")
    trainings: dict[str, Training] = {}
    for name, values in combinations(overridden(recipe.settings, flags)).items():
        features = paths_of(values.pop("features", None)) or (_DEFAULT_CACHE,)
        firm = {key: values[key] for key in {*flags, *recipe.swept} - {"features"}}
        before, stages = source.settings if source else None, []
        for stage in recipe.stages or [{}]:
            facts = survey(features, values | stage | firm)
            stages.append(before := resolve(facts, before, values | stage, firm))
        training = Training(out, features, tuple(stages), source.folder if source else None)
        # Combinations that differ only in settings without effect are one experiment.
        if training not in trainings.values():
            trainings[name] = training

    every_stage = [stage for training in trainings.values() for stage in training.stages]
    refuse_idle(flags, every_stage)
    if source is None and not flags.keys() & {"architecture", "attention", "objective", "decoder"}:
        for written in recipe.settings, *recipe.stages:
            refuse_idle(written, every_stage)

    first = next(iter(trainings.values()))
    if "" in trainings and not recipe.stages:
        return Plan([first])
    top = out or RUNS / (recipe.path.stem if recipe.path else _name_for(first))
    placed = [replace(training, folder=top / name) for name, training in trainings.items()]
    return Plan(placed, sweep=None if "" in trainings else top)


def resolve(facts: Facts, source: Settings | None, recipe: Values, flags: Values) -> Settings:
    """One stage's settings. Later ones win: defaults, the source run, the recipe, the flags."""
    if source is not None:  # its weights decide the sizes
        recipe = {name: value for name, value in recipe.items() if name not in SIZES}
    asked = _with_its_architecture(recipe | flags, facts.decoder_base)
    if source is not None:
        asked = _inherited(source, asked)
    settings = Settings(**defaults(facts, asked, fine_tuning=source is not None) | asked)
    if settings.objective == "self-critical" and source is None:
        raise SatError("Self-critical training improves a trained run. Name it with --init-from.")
    if settings.decoder and facts.decoder_base != "lstm" and settings.attention != "soft":
        raise SatError(
            f"attention does not apply to {settings.decoder}, which is no subclass of "
            "LSTMDecoder. Leave it out."
        )
    # A sweep or a stage may have been given what only the others can use.
    idle = {name: getattr(Settings(), name) for name in asked if not settings.applies(name)}
    return replace(settings, **idle)


def _with_its_architecture(asked: Values, decoder_base: str | None) -> Values:
    """A subclass of the Transformer trains as that does."""
    if decoder_base == "transformer":
        return asked | {"architecture": "transformer"}
    if asked.get("decoder") and asked.get("architecture") == "transformer":
        raise SatError(
            f"architecture does not apply to {asked['decoder']}, which is no subclass of "
            "TransformerDecoder. Leave it out."
        )
    return {"architecture": "lstm"} | asked if asked.get("decoder") else asked


def _inherited(source: Settings, asked: Values) -> Values:
    names = [*_TEXT]
    if source.tokenizer == "chars":
        names.append("tokenizer")
    if source.avoid_repeats:
        names.append("avoid_repeats")
    if asked.get("architecture", source.architecture) == source.architecture:
        names += _SHAPE
    taken = {name: getattr(source, name) for name in names} | asked
    if asked.get("decoder"):
        taken["decoder_options"] = source.decoder_options | asked.get("decoder_options", {})
    return taken


def refuse_idle(asked: Values, stages: list[Settings]) -> None:
    """A setting that has no effect on any stage is a slip, unless it only turns something off."""
    for name, value in asked.items():
        if name == "features" or any(stage.applies(name) for stage in stages):
            continue
        if value != getattr(Settings(), name) and not _is_zero(value):
            raise SatError(
                f"{name} does not apply to this training: it needs {Settings.needs(name)}. "
                "Leave it out."
            )


def _is_zero(value: Any) -> bool:
    return not isinstance(value, bool) and value == 0


def _name_for(training: Training) -> str:
    """The same for the same command, so that it finds its unfinished runs."""
    settings = replace(training.stages[-1], seed=0)
    digest = hashlib.sha256(repr((settings, training.features, training.init_from)).encode())
    return f"{settings.model_name.rpartition(':')[2]}-{digest.hexdigest()[:6]}"
