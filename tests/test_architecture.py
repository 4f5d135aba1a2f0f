"""The rules of `docs/architecture.md`."""

import ast
import configparser
import graphlib
from collections import Counter

import pytest
from support import ROOT, run_command

ENCODING = ("extract.catalog", "extract.encoder", "extract.resizing", "extract.features")
MAY_IMPORT = {
    "shared": (),
    "data": ("shared",),
    "extract": ("shared", "data"),
    "train": ("shared",),
    "evaluate": ("shared", "data", *ENCODING),
}


def sources(folder):
    return [
        path
        for package in sorted((ROOT / folder).glob("**/__init__.py"))
        for path in sorted(package.parent.glob("*.py"))
    ]


def own_imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            parent = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in (parent + alias.name for alias in node.names):
                if name.startswith("show_attend_tell") and not name.endswith("__version__"):
                    yield name.removeprefix("show_attend_tell.")


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_run_one_way(folder):
    allowed = tuple(f"{name}." for name in (folder, *MAY_IMPORT[folder]))
    found = [(path.name, name) for path in sources(folder) for name in own_imports(path)]
    assert found
    assert [pair for pair in found if not pair[1].startswith(allowed)] == []


def test_no_imports_run_in_a_circle():
    """Those inside functions and for type checking count too."""
    paths = [path for folder in MAY_IMPORT for path in sources(folder)]
    modules = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in paths}
    graph = {
        module: {name if name in modules else name.rpartition(".")[0] for name in own_imports(path)}
        for module, path in modules.items()
    }
    order = list(graphlib.TopologicalSorter(graph).static_order())  # raises on a circle
    assert order.index("shared.store.run") < order.index("evaluate.evaluation")


def test_no_folder_holds_more_than_14_modules():
    sizes = Counter(path.parent for folder in MAY_IMPORT for path in sources(folder))
    assert max(sizes.values()) <= 14, sizes.most_common(1)


def test_training_loads_no_image_library(toy):
    script = (
        "import sys, show_attend_tell as s;"
        "s.train_decoder(sys.argv[1], epochs=1, hidden_size=4);"
        "print({'PIL', 'torchvision', 'timm', 'matplotlib', 'pycocoevalcap'} & sys.modules.keys())"
    )
    assert run_command("python", "-c", script, toy).stdout == "set()\n"


def test_every_package_is_listed_for_the_wheel():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    folders = {path.parent.relative_to(ROOT).parts for name in MAY_IMPORT for path in sources(name)}
    wanted = {".".join(["show_attend_tell", *parts]) for parts in [(), *folders]}
    assert set(setup["options"]["packages"].split()) == wanted
