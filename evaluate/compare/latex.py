"""Any text as LaTeX that pdfLaTeX sets without a package."""

import re

_COMMANDS = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_COMMANDS |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
_COMMANDS |= {mark: "\\" + mark for mark in "&%$#_{}"} | {"[": "{[}", "]": "{]}", "*": "{*}"}
_COMMANDS |= {'"': r"\texttt{\char34}", "`": r"\textasciigrave{}"}
# Printable ASCII, and the Latin letters that the default fonts have or can build.
_SETTABLE = re.compile(r"[ -~À-ÏÑ-Ýß-ïñ-ýÿ-ăĆ-ďĒ-ėĚ-ģİıŁ-ňŌ-ťŪ-űŴ-ž]")


def escaped(text: str) -> str:
    """A character that would stop the compiler is written as its code point."""

    def one(character: str) -> str:
        plain = character if _SETTABLE.match(character) else f"{{[U+{ord(character):04X}]}}"
        return _COMMANDS.get(character, plain)

    return re.sub("-(?=-)", "-{}", "".join(map(one, " ".join(text.split()))))
