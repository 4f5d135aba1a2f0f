"""Imports and builds a custom decoder."""

import hashlib
import importlib
import inspect
import sys
from pathlib import Path

from torch import nn

from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.settings import Settings
from show_attend_tell.shared.text.tokenizer import Special, Tokenizer

_METHODS = ("start", "embed", "step", "logits")


def build_custom_decoder(settings: Settings, tokenizer: Tokenizer, channels: int) -> nn.Module:
    decoder_class = import_decoder(settings.decoder)
    signature, options = inspect.signature(decoder_class), dict(settings.decoder_options)
    parameters = enumerate(signature.parameters.values())
    option_names = [
        each.name for index, each in parameters if index > 2 or each.kind is each.KEYWORD_ONLY
    ]
    if "vocabulary" in option_names:
        options["vocabulary"] = tokenizer.spellings()
    try:
        signature.bind(settings, len(tokenizer), channels, **options)
    except TypeError as error:
        known = ", ".join(name for name in option_names if name != "vocabulary") or "none"
        raise SatError(
            f"{settings.decoder} cannot be built as Class(settings, words, channels, **options): "
            f"{error}. Its options, for --decoder-option, are: {known}."
        ) from None
    return decoder_class(settings, len(tokenizer), channels, **options)


def custom_tokenizer(settings: Settings) -> Tokenizer | None:
    """Return the custom decoder's `tokenizer`, or None if it has none."""
    if not settings.decoder:
        return None
    tokenizer = getattr(import_decoder(settings.decoder), "tokenizer", None)
    if not isinstance(tokenizer, Tokenizer):
        return None
    if len(set(tokenizer.special)) != len(Special._fields):
        raise SatError(
            f"{settings.decoder}.tokenizer.special must be four different ids: pad, start, end "
            "and unknown. Choose tokens that occur in no caption."
        )
    return tokenizer


def code_digest(name: str) -> str:
    """Return a hash of the files that define a custom decoder and its custom base classes."""
    digest = hashlib.sha256()
    for kind in import_decoder(name).__mro__:
        file = getattr(sys.modules.get(kind.__module__), "__file__", None)
        if file and kind.__module__.partition(".")[0] not in (
            "torch",
            "typing",
            "show_attend_tell",
        ):
            digest.update(b"\n".join(Path(file).read_bytes().splitlines()))
    return digest.hexdigest()


def import_decoder(name: str) -> type[nn.Module]:
    """Import the class that is named as module:Class, and check that it is a decoder."""
    module, _, attribute = name.partition(":")
    # Search the current folder too, but last, so that the user's files cannot shadow a library.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        kind = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError, TypeError, SyntaxError) as error:
        raise SatError(
            f"Cannot import the decoder {name!r}: {error}. "
            "Write it as module:Class, with the module in this folder or on PYTHONPATH."
        ) from None
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise SatError(
            f"{name} must be a torch.nn.Module with these methods: {', '.join(_METHODS)}."
        )
    if missing := [method for method in _METHODS if not hasattr(kind, method)]:
        raise SatError(f"{name} has no method {missing[0]}. A decoder needs {', '.join(_METHODS)}.")
    return kind
