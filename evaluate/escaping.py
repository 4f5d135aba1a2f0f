"""Users' text, made to stay text in a spreadsheet, in Markdown and in LaTeX."""

import re

# Printable ASCII, and the letters that LaTeX's default fonts have or can build.
_UNSETTABLE = re.compile(r"[^ -~±×–—α-ωÀ-ÏÑ-Ýß-ïñ-ýÿ-ăĆ-ďĒ-ėĚ-ģİıŁ-ňŌ-ťŪ-űŴ-ž]")


def for_spreadsheet(cell: str, guard: str = "'") -> str:
    """With `guard` in front, if a spreadsheet would run it as a formula."""
    return guard + cell if re.match(r"\s*[=+\-@＝＋－＠]|[\t\r\n]", cell) else cell


def for_markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))


def for_latex(text: str) -> str:
    """A character that would stop the compiler is written as its code point."""
    from pylatexenc.latexencode import unicode_to_latex

    settable = _UNSETTABLE.sub(lambda found: f"[U+{ord(found[0]):04X}]", " ".join(text.split()))
    # After a row's end, [ and * would be read as its arguments, and -- is a dash anywhere.
    braced = re.sub(r"[\[\]*]|(?<!\\)`|-(?=-)", r"{\g<0>}", unicode_to_latex(settable))
    return braced.replace("|", r"\textbar{}")
