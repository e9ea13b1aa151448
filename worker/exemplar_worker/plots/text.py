"""Measures, wraps and formats text for the installed fonts."""

import textwrap
from functools import cache

from matplotlib.font_manager import findfont, fontManager, get_font

_DEFAULT_FAMILY = "DejaVu Sans"
# A letter from each of the common scripts that Matplotlib's own font lacks.
_OTHER_SCRIPTS = "中あ한कকਕકକகకಕകකกកကሀ"
_MAX_CHARACTERS = 300
_ELLIPSIS = "\u2026"


@cache
def find_font_files() -> dict[str, str]:
    """Return font paths by family: Matplotlib's default, and installed fonts that add a script."""
    files: dict[str, str] = {_DEFAULT_FAMILY: findfont(_DEFAULT_FAMILY)}
    missing = set(_OTHER_SCRIPTS)
    for entry in sorted(fontManager.ttflist, key=lambda font: ("Sans" not in font.name, font.name)):
        # Last Resort has a placeholder for every character.
        if entry.weight == 400 and entry.style == "normal" and "Last Resort" not in entry.name:
            font = get_font(entry.fname)
            if covered := {letter for letter in missing if font.get_char_index(ord(letter))}:
                files[entry.name], missing = entry.fname, missing - covered
    return files


@cache
def _get_advance_width(character: str) -> float | None:
    """Return the glyph's advance width in ems, or None if no font has `character`."""
    for file in find_font_files().values():
        font = get_font(file)
        if font.get_char_index(ord(character)):
            font.set_size(100, 72)
            return font.load_char(ord(character)).linearHoriAdvance / 65536 / 100 or 0.0
    return None


def can_draw(text: str) -> bool:
    """Return whether every letter of `text` has a glyph in an installed font."""
    letters = [letter for letter in text[:_MAX_CHARACTERS] if letter.isalpha()]
    return all(_get_advance_width(letter) is not None for letter in letters)


def measure_width(line: str) -> float:
    """Return the width of `line` in ems."""
    return sum(1.15 if (ems := _get_advance_width(letter)) is None else ems for letter in line)


def fit_text(text: object, max_ems: float, max_lines: int = 1) -> str:
    """Wrap `text` to `max_ems`, truncating with an ellipsis after `max_lines`."""
    line = " ".join(str(text)[:_MAX_CHARACTERS].split())
    if measure_width(line) <= max_ems:
        return line
    for length in range(int(max_ems * len(line) / measure_width(line)) + 2, 1, -1):
        lines = textwrap.wrap(line, length)
        if len(lines) > max_lines:
            rest = line
            for full_line in lines[: max_lines - 1]:
                rest = rest.removeprefix(full_line).lstrip()
            lines[max_lines - 1 :] = [rest[: length - 1].rstrip() + _ELLIPSIS]
        if max(map(measure_width, lines)) <= max_ems:
            return "\n".join(lines)
    return _ELLIPSIS


def format_amount(value: float) -> str:
    """Format a weight or count compactly, with the suffix k, M or bn."""
    for unit, suffix in (1e9, "bn"), (1e6, "M"), (1e3, "k"):
        if max(unit, 1e4) <= float(f"{value:.3g}") < 1e12:
            return f"{value / unit:.3g}{suffix}"
    return f"{value:,.0f}" if 100 <= value < 1e4 else f"{value:.3g}"


def format_tick(value: float, _position: float) -> str:
    """Format an axis tick in full, without a separate offset or exponent."""
    return f"{value + 0:,.12g}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
