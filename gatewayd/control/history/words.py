"""What counts as a word, in a message and in a query. Pure.

FTS5's `ascii` tokenizer splits at ASCII punctuation and folds ASCII's case. Everything beyond ASCII is done here, so
that an excerpt is found by the same rule as its message.
"""

import re
import time
import unicodedata
from bisect import bisect_right
from itertools import accumulate

EXCERPT_CHARACTERS = 200
_LEAD_CHARACTERS = 60
_SLICE = 4096

# Thai, Lao, Myanmar, Khmer, Hangul, kana and Han. Their words are not set apart, so each character is one.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff]"
)
# Accents, Hebrew and Arabic points, variation selectors, and the soft hyphen.
_IGNORED = re.compile(
    "[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u064b-\u065f\u1ab0-\u1aff\u1dc0-\u1dff\ufe00-\ufe0f\u00ad]"
)
_WITHOUT_STROKE = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ħ": "h", "\u0131": "i", "æ": "ae", "œ": "oe"})
_HALF_WIDTH_KANA = re.compile("[\uff66-\uff9f]+")
_SEPARATORS = r"\x00-/:-@\[-`{-\x7f"  # a class that reaches beyond ASCII takes milliseconds to compile
_WORD = re.compile(f"[^{_SEPARATORS}]+")
_PHRASE = re.compile(r'["“”„]([^"“”„]*)["“”„]?|([^\s"“”„]+)')


class _Folded(dict[int, str]):
    def __missing__(self, code: int) -> str:
        character = chr(code)
        if _UNSPACED.match(character) or unicodedata.category(character) == "So":
            folded = f" {''.join(map(_if_in_a_word, unicodedata.normalize('NFKC', character)))} "
        else:
            plain = _IGNORED.sub("", unicodedata.normalize("NFKD", character).casefold()).translate(_WITHOUT_STROKE)
            folded = "".join(map(_if_in_a_word, plain))
        if len(self) < 65_536:
            self[code] = folded.lower()
        return folded.lower()


def _if_in_a_word(character: str) -> str:
    category = unicodedata.category(character)
    return character if category[0] in "LMN" or category == "So" else " "


_FOLDED = _Folded()


def for_index(text: str) -> str:
    return text if text.isascii() else "".join(_folded_slices(_composed(text)))


def phrases_of(query: str) -> list[str]:
    """What is in quotes, and each of the rest, as its words. So `a_b` and `src/a.py` are phrases too."""
    phrases = (" ".join(_WORD.findall(for_index(quoted or bare).lower())) for quoted, bare in _PHRASE.findall(query))
    return list(dict.fromkeys(filter(None, phrases)))


def excerpt_of(text: str, phrase: str) -> str | None:
    """One line, from a little before the phrase. None if it is not there."""
    text = _composed(text)
    slices = [text] if text.isascii() else _folded_slices(text)
    folded = "".join(slices).lower()
    words = f"[{_SEPARATORS}]+".join(phrase.split())
    first = len(phrase.split()[0])
    pattern = f"{words[:first]}(?<![^{_SEPARATORS}].{{{first}}}){words[first:]}(?![^{_SEPARATORS}])"
    if (found := re.search(pattern, folded)) is None:
        return None
    start = max(0, (found.start() if text.isascii() else _unfolded(text, slices, found.start())) - _LEAD_CHARACTERS)
    end = start + EXCERPT_CHARACTERS
    return f"{'…' * (start > 0)}{' '.join(text[start:end].split())}{'…' * (end < len(text))}"


def _composed(text: str) -> str:
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", _HALF_WIDTH_KANA.sub(lambda kana: unicodedata.normalize("NFKC", kana[0]), text))


def _folded_slices(text: str) -> list[str]:
    slices = []
    for start in range(0, len(text), _SLICE):
        if start:
            time.sleep(0)  # in a thread, this lets the event loop have its turn
        slices.append(text[start : start + _SLICE].translate(_FOLDED))
    return slices


def _unfolded(text: str, slices: list[str], position: int) -> int:
    """Where a position in the folded text comes from."""
    starts = [0, *accumulate(map(len, slices))]
    index = bisect_right(starts, position) - 1
    lengths = map(len, map(_FOLDED.__getitem__, map(ord, text[index * _SLICE : (index + 1) * _SLICE])))
    return index * _SLICE + bisect_right(list(accumulate(lengths)), position - starts[index])
