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
# These need another font encoding, so characters that look like them are used.
_LOOKALIKES = str.maketrans("«»‹›„‚\u2011", "≪≫⟨⟩“‘-")


def for_spreadsheet(cell: str, guard: str = "'") -> str:
    """Put `guard` before a cell that a spreadsheet would run as a formula."""
    return guard + cell if re.match(r"\s*[=+\-@＝＋－＠]|[\t\r\n]", cell) else cell


def for_markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))


def for_latex(text: str) -> str:
    """Escape text for LaTeX. A character that pdfLaTeX lacks becomes its code, such as [U+72D7]."""
    from pylatexenc.latexencode import unicode_to_latex

    plain = unicodedata.normalize("NFC", " ".join(text.split())).translate(_LOOKALIKES)
    supported = _UNSUPPORTED.sub(lambda found: f"[U+{ord(found[0]):04X}]", plain)
    # Braces stop [ and * from being read as arguments of the \\ before them, and -- as a dash.
    braced = re.sub(r"[\[\]*]|(?<!\\)`|-(?=-)", r"{\g<0>}", unicode_to_latex(supported))
    return braced.replace("|", r"\textbar{}")
