"""Text normalization that removes case, accents, punctuation and word order."""

import re
import unicodedata
from collections.abc import Iterable
from functools import partial

# Letters that Unicode does not split into a plain letter and an accent.
_ASCII_EQUIVALENTS = dict(zip("łøđðħıŧæœþ", [*"loddhit", "ae", "oe", "th"], strict=True))
# The accents of Latin, Greek and Cyrillic. In other scripts, marks are part of the spelling.
_ACCENTS = range(0x300, 0x370)
_APOSTROPHES = "'`\u00b4\u2018\u2019\u02bc"
# After a lone letter it is a sharp, which tells C# from C. Elsewhere it is punctuation.
_NUMBER_SIGN = re.compile(r"#(?<!\s[^\W\d]#)")
_BETWEEN_INITIALS = re.compile(r"(?<=\s[^\W\d]) +(?=[^\W\d]\s)")
_NUMBER_PUNCTUATION = "-.,:/"
# Matches such a character unless it belongs to a number.
_PUNCTUATION_OUTSIDE_NUMBERS = re.compile(
    r"""[-.,:/]
    (?! (?<=\d.) \d                    # a separator, as in 1.5 and 10-12
      | (?<=[^\w-]-) [$€£¥]? \.? \d    # a sign, as in -2 and -$.5
      | (?<=[^\w.]\.) \d               # a leading decimal point, as in .5
    )""",
    re.VERBOSE,
)


def _fold_character(letter: str, kept_punctuation: str) -> str:
    category = unicodedata.category(letter)
    if "-" in kept_punctuation and (category == "Pd" or letter == "\N{MINUS SIGN}"):
        return "-"
    if ord(letter) in _ACCENTS or category == "Cf":
        return ""
    is_separator = (category[0] in "PZ" or category == "Cc") and letter not in kept_punctuation
    return " " if is_separator else _ASCII_EQUIVALENTS.get(letter, letter)


class _TranslationTable(dict[int, str]):
    def __init__(self, kept_punctuation: str) -> None:
        self._fold_letter = partial(_fold_character, kept_punctuation=kept_punctuation)

    def __missing__(self, code: int) -> str:
        letters = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", chr(code)).casefold())
        self[code] = "" if chr(code) in _APOSTROPHES else "".join(map(self._fold_letter, letters))
        return self[code]


def normalize_texts(texts: Iterable[str], keeps_numbers: bool = True) -> list[str]:
    """Return each text as sorted words separated by single spaces. Initials merge: "B. V." is "bv".

    With `keeps_numbers`, a number is one word with its sign and separators.
    """
    table = _TranslationTable("#" + _NUMBER_PUNCTUATION * keeps_numbers)
    lines = "".join([f"\n{text.translate(table)}" for text in texts])
    lines = _PUNCTUATION_OUTSIDE_NUMBERS.sub(" ", lines)
    lines = _BETWEEN_INITIALS.sub("", _NUMBER_SIGN.sub(" ", lines) + "\n")
    return [" ".join(sorted(line.split())) for line in lines.split("\n")[1:-1]]
