import csv
import shutil
import subprocess
from pathlib import Path

import pytest

from show_attend_tell.evaluate.compare.tables import format_comparison
from show_attend_tell.evaluate.escaping import for_latex, for_spreadsheet
from show_attend_tell.evaluate.scores.scoring import METRICS


def row(name, mean=10, p=None, seeds=(0,), trained_on=0, **settings):
    deviation = 1 if len(seeds) > 1 else None
    score = {"mean": mean, "deviation": deviation, "low": 0, "high": 99, "p": p, "p_photos": 0.002}
    return {
        "name": name,
        "label": None,
        "runs": [name],
        "seeds": list(seeds),
        "unfinished": False,
        "settings": settings,
        "scores": dict.fromkeys(METRICS, score) | {"meteor": dict.fromkeys(score)},
        "signature": name,
        "trained_on": trained_on,
    }


def table(form, *rows, **more):
    comparison = {"split": "train", "images": 9, "left_out": 0, "labels": METRICS, "skipped": {}}
    return format_comparison(comparison | {"columns": None, "rows": rows} | more, form)


def headings(markdown):
    return [cell.strip() for cell in markdown.splitlines()[0].split("|")[1:-1]]


def test_few_columns_by_default_and_the_rest_are_named():
    rows = [row(f"sweep/gate={n}", gate=n, a=n, b=n, c=n, d=n) for n in (0, 1)]
    printed = table("markdown", *rows)
    assert headings(printed) == ["run", "A", "B", "C", "BLEU-4", "CIDEr", "Exact", "Edit"]
    assert "also differ in d:" in printed
    assert headings(table("markdown", *rows, columns=["cider", "d"])) == ["run", "CIDEr", "D"]
    assert {"seeds", "gate", "d", "bleu1_p_photos"} < {*table("csv", *rows).split(",")}


def test_tables_show_p_but_never_p_photos():
    lone = table("markdown", row("a"), row("b"))
    assert "0.002" not in lone
    assert "sat-train --seeds 3" in lone
    seeded = [row("a", seeds=(0, 1)), *(row("b", p=p, seeds=(0, 1)) for p in (1 / 1001, 0.0421))]
    printed = table("markdown", *seeded)
    assert (printed.count("p<0.001"), printed.count("p=0.042")) == (4, 4)
    assert "--seeds" not in printed


def test_names_stay_text_in_each_format():
    named = row("=1+1,[a]_50%&b", options={"layers": 2})
    (line,) = csv.DictReader(table("csv", named).splitlines())
    assert (line["run"], line["meteor"], line["options"]) == ("'=1+1,[a]_50%&b", "", "layers=2")
    assert r"| =1+1,\[a\]\_50%\&b |" in table("markdown", named)
    assert r"=1+1,{[}a{]}\_50\%\&b & layers=2 &" in table("latex", named)


@pytest.mark.parametrize("cell", ["=1", "+1", "-1", "@a", "\tx", "\rx", "  =1", "\n=1", "＝1"])
def test_a_formula_is_guarded(cell):
    assert (for_spreadsheet(cell), for_spreadsheet("a" + cell)) == ("'" + cell, "a" + cell)


def test_latex_is_booktabs_with_the_best_fair_value_bold():
    rows = (
        row("é狗--"),
        row("runs/b", 20.01, trained_on=None),
        row("c", 20.04),
        row("d", 30, trained_on=5),
    )
    lines = table("latex", *rows).splitlines()
    assert [line for line in lines if "rule" in line] == [r"\toprule", r"\midrule", r"\bottomrule"]
    assert [line[0] for line in lines if r"\textbf{20.0}" in line] == ["b", "c"]
    assert sum(r"\textbf" in line for line in lines) == 2
    assert any(line.startswith(r"\'e{[}U+72D7{]}{-}- & 0 & 10.0 &") for line in lines)


@pytest.mark.parametrize("character", "’‘“”≥≤µ°±×→≈…€«»Δ½²")
def test_latex_typesets_typographic_quotes_and_symbols(character):
    assert (for_latex(character).isascii(), "U+" in for_latex(character)) == (True, False)


def test_settings_are_named_and_rounded_for_people_but_not_in_csv():
    rows = [
        row("a", learning_rate=0.0009333333333333333, gate=True),
        row("b", learning_rate=0.99995, gate=False),
    ]
    printed = table("markdown", *rows)
    assert headings(printed)[1:3] == ["Learning rate", "Gate"]
    assert ("| 0.000933 " in printed, "| 0.99995 " in printed, "| no " in printed) == (True,) * 3
    assert ",0.0009333333333333333," in table("csv", *rows)


def test_what_the_signatures_share_is_printed_once():
    rows = [row(name) | {"signature": f"data:own|model:{name}|beam:3"} for name in "ab"]
    assert table("latex", *rows).splitlines()[-3:] == [
        "% All rows: data:own|beam:3",
        "% a: model:a",
        "% b: model:b",
    ]


def test_a_single_seed_is_named_after_its_run():
    assert "\nsoft (seed 0) &" in table("latex", row("runs/soft/seed=0"), row("runs/hard"))


def test_latex_names_a_folder_only_to_tell_rows_apart():
    def names(*rows):
        return [
            line.split(" &")[0] for line in table("latex", *rows).splitlines() if "10.0" in line
        ]

    labelled = row("w/o gate") | {"label": "w/o gate"}
    assert names(row("runs/soft"), row("old/hard"), labelled) == ["soft", "hard", "w/o gate"]
    assert names(row("runs/soft"), row("old/soft")) == ["runs/soft", "old/soft"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdfLaTeX")
def test_latex_compiles_whatever_the_names():
    every = "".join(
        map(chr, [*range(32, 0x460), *range(0x2010, 0x2300), 0x27E8, 0x27E9, 0x72D7, 0x1F415])
    )
    rows = [row(mark + every[at : at + 60]) for at in range(0, len(every), 60) for mark in "[*"]
    printed = table("latex", row("a\nb", p=1e-4, seeds=(0, 1)), *rows)
    Path("paper.tex").write_text(
        f"\\documentclass{{article}}\\usepackage{{booktabs}}\\begin{{document}}\n{printed}\n"
        "\\end{document}",
        encoding="utf-8",
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-1000:]


@pytest.mark.parametrize("form", ["markdown", "csv", "latex"])
def test_training_images_get_a_column(form):
    assert "trained" not in table(form, row("a"), row("b", trained_on=None))
    assert "567" in table(form, row("a"), row("b", trained_on=567))
