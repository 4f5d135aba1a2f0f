"""Escapes users' text, so that spreadsheets, Markdown and LaTeX show it instead of running it."""

import re
import unicodedata

# Matches any character that pdfLaTeX cannot typeset without extra packages.
_UNSUPPORTED = re.compile(
    "[^ -~"
    "À-ÏÑ-Ýß-ïñ-ýÿ-ăĆ-ďĒ-ėĚ-ĭİ-ňŌ-űŴ-žΑ-ΡΣ-ώ"  # letters
    "¡-ª¬®-·¹º¼-¿‐‒-―‖‘’“”†-•…‰′″€№™℃ℓ"  # punctuation and signs
    "⁰⁴-ⁿ₀-₎←-↙⇐-⇕∀∂∃∆-∉∏∑−∓∗-√∝∞∧-∫∼≃≅≈≠≡≤≥≪≫⊂⊃⊆⊇⊕⊗⊥⋅⟨⟩"  # mathematics
    "]"
)
# These quotation marks and the non-breaking hyphen are not in LaTeX's default font encoding, so
# they are replaced with similar characters.
_LOOKALIKES = str.maketrans("«»‹›„‚\u2011", "≪≫⟨⟩“‘-")


def for_spreadsheet(cell: str, guard: str = "'") -> str:
    """Prefix the cell with `guard` if a spreadsheet would otherwise run it as a formula."""
    return guard + cell if re.match(r"\s*[=+\-@＝＋－＠]|[\t\r\n]", cell) else cell


def for_markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))


def for_latex(text: str) -> str:
    """Escape text for LaTeX. A character that pdfLaTeX lacks becomes its code, such as [U+72D7]."""
    from pylatexenc.latexencode import unicode_to_latex

    plain = unicodedata.normalize("NFC", " ".join(text.split())).translate(_LOOKALIKES)
    supported = _UNSUPPORTED.sub(lambda found: f"[U+{ord(found[0]):04X}]", plain)
    # Add braces so that LaTeX does not read [ or * as an argument of a preceding line break (\\),
    # and does not join -- into a dash.
    braced = re.sub(r"[\[\]*]|(?<!\\)`|-(?=-)", r"{\g<0>}", unicode_to_latex(supported))
    return braced.replace("|", r"\textbar{}")
