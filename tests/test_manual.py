"""The manual's links lead somewhere, and its commands and programs run as they are printed."""

import importlib
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from support import COMMANDS, ROOT

from show_attend_tell.train import defaults

MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES = [*MANUAL, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *ROOT.glob("shared/*/README.md")]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def commands(script):
    """Each of our commands in a script, with its arguments."""
    for line in script.replace("\\\n", " ").splitlines():
        if found := re.match(r"(?:torchrun .*)?(sat-[a-z]+)\b([^>|]*)", line):
            yield importlib.import_module(COMMANDS[found[1]]).main, shlex.split(found[2], True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_and_flags_exist(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
    for language, script in blocks(page):
        for main, arguments in commands(script) if language == "sh" else ():
            main.make_context("sat", arguments)  # raises for a flag or a value that it lacks


@pytest.mark.parametrize("name", ["experiments", "decoders", "scores"])
def test_a_pages_commands_and_programs_run(name, toy, monkeypatch, without_java):
    shutil.copy(toy, "feats.h5")
    shutil.copytree(ROOT / "examples", "examples")
    monkeypatch.setattr(defaults, "_MAX_EPOCHS", 1)
    monkeypatch.setattr(sys, "path", [str(Path.cwd()), *sys.path])
    ran = 0
    for language, text in blocks(ROOT / f"docs/{name}.md"):
        if file := re.match(r"# (\w+\.\w+)\n", text):
            Path(file[1]).write_text(text, "utf-8")
        elif language == "python":
            exec(text, {})
        elif language == "sh" and not text.startswith("torchrun"):
            for main, arguments in commands(text):
                result = CliRunner().invoke(main, arguments, catch_exceptions=False)
                assert result.exit_code == 0, result.stderr
                ran += 1
    assert ran
    for module in ("normed", "examples", "examples.gru"):
        sys.modules.pop(module, None)


def test_the_examples_of_regions_and_frames_run(capsys):
    page = blocks(ROOT / "docs/other-images.md")
    exec("".join(text for language, text in page if language == "python"), {})
    assert capsys.readouterr().out.endswith(", 1, 4)\n")
