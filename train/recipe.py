"""Recipes: settings in a TOML file, where a list of values means one run for each."""

import itertools
import math
import os
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from show_attend_tell.shared.files import StrPath, read_text
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.options import check_count, check_values
from show_attend_tell.shared.settings import SIZES, Settings

SHIPPED = {path.stem: path for path in sorted(Path(__file__).with_name("recipes").glob("*.toml"))}
MAX_RUNS = 1000
_OPTIONS = "decoder_options"

Values = dict[str, Any]  # settings by name
Features = StrPath | Sequence[StrPath] | None


@dataclass(frozen=True)
class Recipe:
    """The contents of a recipe file. Without `--config`, a command uses an empty one."""

    path: Path | None = None
    settings: Values = field(default_factory=dict)
    stages: list[Values] = field(default_factory=list)  # each stage's settings; empty if no stages
    fine_tunes: bool = False  # whether the recipe requires --init-from

    @property
    def swept(self) -> list[str]:
        """The names of the settings that list several values."""
        return [name for name, value in self.settings.items() if isinstance(value, list)]


def read_recipe(recipe: Path) -> Recipe:
    """Read and check a TOML recipe, or the shipped recipe of that name."""
    path = recipe if recipe.is_file() else SHIPPED.get(str(recipe).removesuffix(".toml"))
    if path is None:
        raise SatError(
            f"There is no recipe {recipe}. Give the path of a TOML file, or the name of a shipped "
            f"recipe: {', '.join(SHIPPED)}."
        )
    text = read_text(path)
    try:
        written = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        advice = " Write paths with forward slashes, also on Windows." if "\\" in text else ""
        raise SatError(f"{path} is not valid TOML: {error}.{advice}") from None
    values = _with_setting_names(written, path)
    if not isinstance(fine_tunes := values.pop("fine_tunes", False), bool):
        raise SatError(f"{path}: fine_tunes must be true or false.")
    stages = values.pop("stages", [])
    if not isinstance(stages, list) or not all(isinstance(stage, dict) for stage in stages):
        raise SatError(f"{path}: write each stage as a table, under [[stages]].")
    stages = [_with_setting_names(stage, path) for stage in stages]
    try:
        for stage in stages:
            _check_stage(stage, values)
        for combination in combinations(values).values():
            if not all(isinstance(each, str) for each in _as_list(combination.pop("features", ""))):
                raise SatError("features must be a cache's path, or a list of paths.")
            # Check each value alone and not their combination, since flags may still override some.
            check_values(Settings, combination)
    except SatError as error:
        raise SatError(f"{path}: {error}") from None
    return Recipe(recipe, values, stages, fine_tunes)


def _with_setting_names(written: Values, path: Path) -> Values:
    """Rewrite keys that are spelled like flags, such as hidden-size, as setting names."""
    values = {key.lower().replace("-", "_"): value for key, value in written.items()}
    if len(values) < len(written):
        raise SatError(
            f"{path} has one setting twice, in two spellings (such as hidden-size and "
            "hidden_size). Keep one."
        )
    return values


def _check_stage(stage: Values, common: Values) -> None:
    """Refuse settings that cannot differ between the stages of one run."""
    for name, value in stage.items():
        if name in ("features", "architecture", "decoder", _OPTIONS, *SIZES):
            raise SatError(
                f"Set {name} above the first [[stages]] table of the recipe, because it must be "
                "the same in all stages."
            )
        if isinstance(value, list):
            raise SatError(
                f"A stage cannot list several values. Set {name} above the first [[stages]], for "
                "all stages, or move this stage to a separate recipe and start it with --init-from."
            )
        if isinstance(common.get(name), list):
            raise SatError(
                f"{name} is swept by a list (one run per value), so a stage cannot set it. Remove "
                "either the list or the stage's value."
            )
    check_values(Settings, stage)


def overridden(settings: Values, given: Values) -> Values:
    """Apply flags on top of a recipe's settings. A custom decoder's options merge key by key."""
    both = settings | given
    if isinstance(given.get(_OPTIONS), dict):
        # A list given with --decoder-option is one value, so make it a tuple to keep it from
        # starting a sweep.
        fixed = {k: tuple(v) if isinstance(v, list) else v for k, v in given[_OPTIONS].items()}
        both[_OPTIONS] = settings.get(_OPTIONS, {}) | fixed
    return both


def with_seeds(recipe: Recipe, flags: Values, seeds: int | None) -> Values:
    """Return the flags with `--seeds` applied: a sweep over that many seeds, from `seed` upward."""
    if seeds is None:
        return dict(flags)
    count = check_count("seeds", seeds, MAX_RUNS)
    first = flags.get("seed", recipe.settings.get("seed", 0))
    if isinstance(first, list):
        raise SatError(
            f"Both seed = {first} and --seeds {count} choose the seeds. Leave out --seeds to train "
            "the listed ones, or add --seed N to count upward from N."
        )
    first = check_values(Settings, {"seed": first})["seed"]
    return flags | {"seed": list(range(first, first + count))}


def paths_of(features: Features) -> tuple[Path, ...]:
    """Turn the `features` argument, which is one path or several, into a tuple of paths."""
    several = [features] if isinstance(features, str | os.PathLike) else features or []
    return tuple(Path(each) for each in several if each)


def combinations(values: Values) -> dict[str, Values]:
    """Return the settings of each run of a sweep, keyed by the run's folder name.

    There is one run for each combination of the listed values. If no setting is a list, there is a
    single run, whose key is "".
    """
    options = values.get(_OPTIONS, {})
    if not isinstance(options, dict):
        raise SatError(
            f"{_OPTIONS} must be a table. To try several values of an option, give that "
            "option a list inside the table."
        )
    listed, listed_options = (
        {name: value for name, value in each.items() if isinstance(value, list)}
        for each in (values, options)
    )
    names, lists = [*listed, *listed_options], [*listed.values(), *listed_options.values()]
    if not 0 < math.prod(map(len, lists)) <= MAX_RUNS:
        raise SatError(
            f"The lists of {', '.join(names)} must make from 1 to {MAX_RUNS:,} runs. Each "
            "combination of their values is one run. Shorten the lists, or fill any empty one."
        )
    runs: dict[str, Values] = {}
    for picked in itertools.product(*lists):
        run = values | dict(zip(listed, picked, strict=False))
        if options:
            run[_OPTIONS] = options | dict(zip(listed_options, picked[len(listed) :], strict=True))
        name = _folder_name(names, picked)
        if runs.setdefault(name, run) != run:
            raise SatError(
                f"Two runs would share the folder {name}. Folders are named after the values "
                "that the recipe lists, so rename one of the two values."
            )
    return runs


def _folder_name(names: list[str], values: tuple[Any, ...]) -> str:
    texts = ("+".join(map(str, _as_list(value))) for value in values)
    name = ",".join(f"{setting}={text}" for setting, text in zip(names, texts, strict=True))
    return "".join(c if c.isalnum() or c in "=,._-+" else "-" for c in name)


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]
