"""Deciding which runs a command trains, and every setting of each.

A new run's settings start from the defaults, and a resumed run's from its folder. The flags are
applied on top of either. `run_folder.py` then checks the result against what is on disk.
"""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from show_attend_tell.shared.messages import SatError, note, shell_command
from show_attend_tell.shared.settings import SIZES, Settings
from show_attend_tell.shared.store.run import Run, require_trusted
from show_attend_tell.shared.store.run_files import RUNS, SWEEP, earlier_stages, runs_by_age
from show_attend_tell.train.defaults import Facts, defaults
from show_attend_tell.train.folder.stored_plan import Plan, Training, read_plan
from show_attend_tell.train.recipe import Recipe, Values, combinations, overridden, paths_of

# Settings that a fine-tuned run inherits from its source run, unless a flag or recipe sets them.
_SHAPE = ("architecture", "attention", "gate", "location_gate", "deep_output", *SIZES)
_TEXT = ("min_count", "max_words", "restval", "score_as")
_MODEL_KIND = {"architecture", "attention", "objective", "decoder"}
_DEFAULT_CACHE = Path("feats.h5")

# A function that takes cache paths and settings, and returns the facts that the defaults depend on.
Survey = Callable[[tuple[Path, ...], Values], Facts]


def make_plan(
    recipe: Recipe,
    flags: Values,
    survey: Survey | None,
    out: Path | None,
    init_from: Path | None,
    resume: bool,
) -> Plan:
    """Decide which runs a command trains, and their settings.

    `flags` holds settings and `features`. A list of values means a sweep, with one run per value.
    `survey` inspects the data to choose the defaults that depend on it. If it is None, the plan is
    a draft without those defaults, which needs no torch and still reveals mistakes in the flags or
    the recipe.
    """
    requested = combinations(overridden(recipe.settings, flags))
    is_sweep = "" not in requested
    if recipe.path and (is_sweep or recipe.stages):
        out = out or RUNS / recipe.path.stem
    if resume:
        stored = _stored_plan(out or _newest_folder(is_sweep), requested)
        # The run to resume may have been started with another recipe. Apply this recipe's settings
        # too, so that a mismatch is reported. Sweeps and recipes with stages skip this check.
        written = {} if is_sweep or recipe.stages else _without_sizes(recipe.settings)
        given = overridden(written, flags)
        plan = Plan([_resumed(run, given, init_from) for run in stored.trainings], stored.sweep)
    else:
        runs = _new_runs(recipe, flags, requested, init_from, survey)
        out = out or (RUNS / _sweep_name(next(iter(runs.values()))) if is_sweep else None)
        trainings = [replace(run, folder=out and out / name) for name, run in runs.items()]
        plan = Plan(trainings, out if is_sweep else None)

    # Do not report unused recipe settings when resuming, when fine-tuning, or when a flag changes
    # the kind of model. The recipe may have been written for another model.
    check_recipe = not (resume or init_from or flags.keys() & _MODEL_KIND)
    for values in [flags, recipe.settings, *recipe.stages] if check_recipe else [flags]:
        _require_effect(values, [stage for run in plan.trainings for stage in run.stages])
    return plan


def _new_runs(
    recipe: Recipe,
    flags: Values,
    requested: dict[str, Values],
    init_from: Path | None,
    survey: Survey | None,
) -> dict[str, Training]:
    """Return the distinct runs among the requested combinations, by folder name."""
    if recipe.fine_tunes and init_from is None:
        raise SatError(
            f"The recipe {recipe.path} fine-tunes a trained run. Pass that run's folder with "
            "--init-from."
        )
    source = Run.open(init_from).settings if init_from else None
    runs: dict[str, Training] = {}
    for name, values in requested.items():
        features = paths_of(values.pop("features", None)) or (_DEFAULT_CACHE,)
        forced = {key: values[key] for key in {*flags, *recipe.swept} - {"features"}}
        previous, stages = source, []
        for stage in recipe.stages or [{}]:
            facts = survey(features, values | stage | forced) if survey else None
            stages.append(previous := resolve(facts, previous, values | stage, forced))
        # Train only one run for combinations that differ only in settings that have no effect.
        if (run := Training(None, features, tuple(stages), init_from)) not in runs.values():
            runs[name] = run
    return runs


def _newest_folder(is_sweep: bool) -> Path:
    """Return the folder of the most recently trained run or, if `is_sweep`, of its sweep."""
    if not (folders := runs_by_age()):
        return RUNS
    folder = folders[0]
    if folder in earlier_stages(folder.parent):
        folder = folder.parent
    if is_sweep and (folder.parent / SWEEP).exists():
        folder = folder.parent
    note(f"Using the newest run, {folder}.")
    return folder


def _stored_plan(out: Path, requested: dict[str, Values]) -> Plan:
    """Read the plan in a folder, and check that it has the requested runs and is safe to load."""
    plan = read_plan(out)
    if not plan.trainings:
        raise SatError(
            f"There is no run to resume in {out}. Check --out, or leave out --resume to start a "
            "new run."
        )
    if len(requested) > len(plan.trainings):
        raise SatError(
            f"{out} has {len(plan.trainings)} of these {len(requested)} runs, and --resume cannot "
            "start new ones. To add the others, give the sweep's full command without --resume. "
            "To finish "
            f"the existing ones, run: {shell_command('sat-train', '--resume', '--out', out)}"
        )
    trusted = [values.get("decoder", "") for values in requested.values()]
    for run in plan.trainings:
        for stage in run.stages:
            require_trusted(run.folder, stage.decoder, trusted)
    return plan


def _resumed(run: Training, given: Values, init_from: Path | None) -> Training:
    """Apply the command's flags to the unfinished stages of a run that is being resumed.

    `--decoder` does not change the stored decoder. It only gives permission to import its code.
    """
    given = {k: v for k, v in given.items() if k != "decoder" and not isinstance(v, list)}
    features = paths_of(given.pop("features", None))
    started, stages = run.started_stages(), list(run.stages)
    for n in range(max(0, len(started) - 1), len(stages)):
        stages[n] = replace(stages[n], **{k: v for k, v in given.items() if stages[n].applies(k)})
    features = features or (tuple(started[-1].features_paths()) if started else run.features)
    init_from = init_from or (None if started else run.init_from)
    return Training(run.folder, features, tuple(stages), init_from, resume=True)


def resolve(
    facts: Facts | None, source: Settings | None, recipe: Values, flags: Values
) -> Settings:
    """Return the settings of one training stage.

    Flags override the recipe, which overrides the settings inherited from the run being fine-tuned
    (`source`), which override the defaults.
    """
    if source is not None:  # when fine-tuning, the existing weights determine the layer sizes
        recipe = _without_sizes(recipe)
    asked = recipe | flags
    base = facts.decoder_base if facts else asked.get("architecture", "lstm")
    asked = _with_its_architecture(asked, base)
    if source is not None:
        asked = _inherited(source, asked)
    from_data = defaults(facts, asked, fine_tuning=source is not None) if facts else {}
    settings = Settings(**from_data | asked)
    if settings.objective == "self-critical" and source is None:
        raise SatError(
            "Self-critical training improves a trained run. Pass that run's folder with "
            "--init-from."
        )
    if settings.decoder and base != "lstm" and settings.attention != "soft":
        raise SatError(
            f"The setting attention does not apply to {settings.decoder}, because that decoder "
            "is not a subclass of LSTMDecoder. Remove the setting."
        )
    # Reset settings that have no effect on this stage to their defaults. They may be meant for
    # other stages, or for other runs of the sweep.
    unused = {name: getattr(Settings(), name) for name in asked if not settings.applies(name)}
    return replace(settings, **unused)


def _without_sizes(values: Values) -> Values:
    return {name: value for name, value in values.items() if name not in SIZES}


def _with_its_architecture(asked: Values, decoder_base: str | None) -> Values:
    """Set `architecture` for a custom decoder, according to the class that it inherits from."""
    if decoder_base == "transformer":
        return asked | {"architecture": "transformer"}
    if asked.get("decoder") and asked.get("architecture") == "transformer":
        raise SatError(
            f"The setting architecture does not apply to {asked['decoder']}, because that decoder "
            "is not a subclass of TransformerDecoder. Remove the setting."
        )
    return {"architecture": "lstm"} | asked if asked.get("decoder") else asked


def _inherited(source: Settings, asked: Values) -> Values:
    """Return the requested settings, plus those inherited from the run being fine-tuned."""
    names = [*_TEXT]
    if source.tokenizer == "chars":
        names.append("tokenizer")
    if asked.get("objective") == "self-critical":
        # Keep the text style (case and punctuation), because the CIDEr reward cannot teach a new
        # one.
        names.append("text")
    if source.positions != "none":
        names.append("positions")
    if source.avoid_repeats:
        names.append("avoid_repeats")
    if asked.get("architecture", source.architecture) == source.architecture:
        names += _SHAPE
    taken = {name: getattr(source, name) for name in names} | asked
    if asked.get("decoder"):
        taken["decoder_options"] = source.decoder_options | asked.get("decoder_options", {})
    return taken


def _require_effect(asked: Values, stages: list[Settings]) -> None:
    """Refuse a setting that has no effect on any stage, unless it is zero or the default."""
    for name, value in asked.items():
        if name == "features" or any(stage.applies(name) for stage in stages):
            continue
        if value != getattr(Settings(), name) and (isinstance(value, bool) or value != 0):
            raise SatError(
                f"The setting {name} does not apply to this training: it needs "
                f"{Settings.needs(name)}. Leave it out."
            )


def _sweep_name(training: Training) -> str:
    """Name a sweep's folder after its settings, so that the same command finds it again."""
    settings = replace(training.stages[-1], seed=0)
    digest = hashlib.sha256(repr((settings, training.features, training.init_from)).encode())
    return f"{settings.model_name.rpartition(':')[2]}-{digest.hexdigest()[:6]}"
