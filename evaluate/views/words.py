"""Finding a caption's words in its text, so that pages and pictures show them as written."""

from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from show_attend_tell.shared.model.search.decoding import Caption


class WrittenWords(NamedTuple):
    """A caption's text, cut into its words and the gaps around them.

    The model may have read "Hi, Rose!" as the words "hi" and "rose". Here they are "Hi" and
    "Rose", and the gaps are "", ", " and "!".
    """

    words: list[str]
    gaps: list[str]  # the text before each word, and then the text after the last
    unknown: list[int]  # the indices of user-supplied words that are not in the vocabulary

    @classmethod
    def of(cls, caption: Caption) -> "WrittenWords":
        """Find each of the model's words in the caption's final text, by aligning characters."""
        text = caption.text
        letters = [letter.casefold() for word in caption.words for letter in word]
        written = [letter.casefold() for letter in text]
        position_in_text = {
            edit.src_start + offset: edit.dest_start + offset
            for edit in Levenshtein.opcodes(letters, written)
            if edit.tag in ("equal", "replace")
            for offset in range(edit.src_end - edit.src_start)
            if edit.tag == "equal" or not text[edit.dest_start + offset].isspace()
        }
        words, gaps, start, end = [], [], 0, 0
        for word in caption.words:
            found = [position_in_text.get(at) for at in range(start, start + len(word))]
            positions = [position for position in found if position is not None]
            first, last = (positions[0], positions[-1] + 1) if positions else (end, end)
            gaps.append(text[end:first])
            words.append(text[first:last])
            start, end = start + len(word), last
        unknown = [index for index, word in enumerate(caption.words) if word in caption.unknown]
        return cls(words, [*gaps, text[end:]], unknown)
