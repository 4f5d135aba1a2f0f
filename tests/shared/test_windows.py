"""What Windows needs: commands that can be pasted, UTF-8 output, and files that are open."""

import os
import shutil
import subprocess
import sys
from pathlib import Path, PureWindowsPath
from unittest import mock

import click
import pytest
from support import QUICK, run_command

from show_attend_tell import SatError, train_decoder, train_recipe
from show_attend_tell.shared import files, messages
from show_attend_tell.shared.command import PATH, command, expand_wildcards
from show_attend_tell.shared.messages import shell_command
from show_attend_tell.shared.store.run import Run


@pytest.fixture
def hold_open(monkeypatch):
    """Returns a function that makes replacing a file fail a number of times, as Windows does."""

    def hold(name, times=10**6):
        refusals, replace = iter(range(times)), Path.replace

        def refusing(source, target):
            if target.name == name and next(refusals, None) is not None:
                raise PermissionError(13, "Access is denied", str(source))
            return replace(source, target)

        monkeypatch.setattr(Path, "replace", refusing)

    monkeypatch.setattr(files, "_RETRY_SECONDS", (0, 0, 0))
    return hold


def test_a_file_that_is_briefly_open_is_replaced(hold_open):
    hold_open("report.html", times=2)
    files.write_bytes(Path("report.html"), b"new")
    assert Path("report.html").read_bytes() == b"new"


def test_a_file_that_stays_open_is_named_and_left_as_it_was(hold_open):
    Path("report.html").write_bytes(b"old")
    hold_open("report.html")
    with pytest.raises(SatError, match="^Cannot replace report.html: it is open in another"):
        files.write_bytes(Path("report.html"), b"new")
    assert [(path.name, path.read_bytes()) for path in Path().iterdir()] == [
        ("report.html", b"old")
    ]


def test_an_open_log_ends_no_training_and_the_same_command_restores_it(toy, hold_open, capsys):
    hold_open("metrics.jsonl", times=8)  # both epochs' attempts
    run = train_decoder(toy, out="run", epochs=2, **QUICK)
    assert capsys.readouterr().err.count("metrics.jsonl was not updated") == 2
    train_decoder(toy, out="run", epochs=2, **QUICK)
    assert [record["epoch"] for record in Run.open(run).history()] == [1, 2]


@pytest.mark.parametrize(
    ("argument", "written"),
    [
        (PureWindowsPath(r"C:\runs\soft"), "C:/runs/soft"),
        (PureWindowsPath(r"My runs\it's R&D"), '"My runs/it\'s R&D"'),
        ("gate=True,seed=0", '"gate=True,seed=0"'),  # PowerShell reads a bare comma as a list
        ("$(calc)", '"`$(calc)"'),
    ],
)
def test_suggested_commands_have_no_posix_quotes_on_windows(monkeypatch, argument, written):
    monkeypatch.setattr(messages, "sys", mock.Mock(platform="win32"))
    assert shell_command("sat-evaluate", "--run", argument) == f"sat-evaluate --run {written}"


@pytest.mark.skipif(sys.platform == "win32", reason="needs sh")
def test_sh_reads_any_argument_back_as_it_was():
    texts = [
        "",
        "a b",
        "it's",
        '"',
        "$HOME",
        "`echo x`",
        "a\\",
        "*",
        "~",
        "#",
        "a;b",
        "é!",
        "{a,b}",
    ]
    line = shell_command("printf", "%s\\n", *texts)
    assert (
        subprocess.check_output([shutil.which("sh"), "-c", line], text=True).splitlines() == texts
    )


def test_only_path_arguments_expand_wildcards(monkeypatch):
    received = []

    @command(example="", usual="")
    @click.argument("paths", nargs=-1, type=PATH, callback=expand_wildcards)
    @click.option("--origin")
    def main(paths, origin):
        received.extend([*map(str, paths), origin])

    for name in ("a.jpg", "b.jpg", "[a].jpg"):
        Path(name).touch()
    monkeypatch.setattr(sys, "argv", ["sat", "?.jpg", "[a].jpg", "*.png", "--origin", "*"])
    monkeypatch.setattr(click.core, "os", mock.Mock(wraps=os, environ=os.environ))
    click.core.os.name = "nt"
    main.main(standalone_mode=False)
    assert received == ["a.jpg", "b.jpg", "[a].jpg", "*.png", "*"]


def test_redirected_errors_are_utf8_whatever_the_code_page():
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = run_command("sat-train", "--features", "é犬.h5", env=environment, encoding="utf-8")
    assert "no cache at é犬.h5" in done.stderr


@pytest.mark.parametrize("path", [r"caches\feats.h5", r"C:\Users\me\vgg.h5"])
def test_a_backslash_in_a_recipe_gets_the_advice_to_use_forward_slashes(path):
    Path("mine.toml").write_text(f'features = "{path}"')
    with pytest.raises(SatError, match="forward slashes"):
        train_recipe("mine.toml")
