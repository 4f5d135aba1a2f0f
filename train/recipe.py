"""Recipes: settings in a TOML file, where a list of values means one run for each."""

import itertools
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.options import from_keywords
from show_attend_tell.shared.settings import Settings
from show_attend_tell.shared.text_file import read_text

SHIPPED = {path.stem: path for path in sorted(Path(__file__).with_name("recipes").glob("*.toml"))}
MAX_RUNS = 1000


class Recipe(NamedTuple):
    settings: dict[str, Any]
    fine_tunes: bool  # it makes sense only with --init-from


def read_recipe(recipe: Path) -> Recipe:
    """The recipe in a file, or the shipped one of that name."""
    path = recipe if recipe.is_file() else SHIPPED.get(str(recipe).removesuffix(".toml"))
    if path is None:
        raise SatError(f"There is no recipe {recipe}. Give a TOML file or: {', '.join(SHIPPED)}.")
    try:
        written = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SatError(f"{path} is not valid TOML: {error}.") from None
    values = {}
    for key, value in written.items():
        name = {"seeds": "seed"}.get(key.lower(), key.lower().replace("-", "_"))
        if name in values:
            raise SatError(f"{path} sets {name} twice. Keep one.")
        values[name] = value
    if not isinstance(fine_tunes := values.pop("fine_tunes", False), bool):
        raise SatError(f"{path}: fine_tunes must be true or false.")
    try:
        for combination in combinations(values).values():
            from_keywords(Settings, combination)
    except SatError as error:
        raise SatError(f"{path}: {error}") from None
    return Recipe(values, fine_tunes)


def combinations(values: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each run's settings, under a folder name that says what varies ("" if nothing does)."""
    listed = {name: value for name, value in values.items() if isinstance(value, list)}
    chosen = list(itertools.islice(itertools.product(*listed.values()), MAX_RUNS + 1))
    if not 0 < len(chosen) <= MAX_RUNS:
        raise SatError(f"The lists of {', '.join(listed)} must make from 1 to {MAX_RUNS:,} runs.")
    varied = [dict(zip(listed, each, strict=True)) for each in chosen]
    return {_folder_name(each): values | each for each in varied}


def _folder_name(varied: dict[str, Any]) -> str:
    name = ",".join(f"{setting}={value}" for setting, value in varied.items())
    return "".join(c if c.isalnum() or c in "=,._-" else "-" for c in name)
